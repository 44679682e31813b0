"""What a judge says of one response, and how that is read from its reply."""

import re
from dataclasses import dataclass
from typing import Literal, Protocol

from rewardsmith.judges.questions import Question

Outcome = Literal["yes", "no", "unreadable", "too long", "refused", "outage"]
"""Every outcome except an outage is attributed to the completion."""

_VERDICT_LINE = re.compile(r"(?:^|[.!] )[\W_]*(?:final )?verdict[*_ ]*:[\W_]*(yes|no)[\W_]*$", re.IGNORECASE)
_LONGEST_REASON = 300


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    why: str
    prompt_tokens: int = 0
    reply_tokens: int = 0

    @property
    def is_decided(self) -> bool:
        return self.outcome in ("yes", "no")


class Judge(Protocol):
    def ask(self, questions: list[Question], keep: "Keeper") -> None:
        """Hand each question's verdict to `keep` as soon as it is known, so that an interruption loses none."""


class Keeper(Protocol):
    """A callback that stores one question's verdict."""

    def __call__(self, question: Question, verdict: Verdict, /) -> None: ...


def read_reply(reply: str) -> Verdict:
    """Read the verdict from a reply's last line. Earlier lines may be reasoning, or may quote the response."""
    after_reasoning = reply.rpartition("</think>")[2].strip().strip("`").strip()
    earlier, _, last_line = after_reasoning.rpartition("\n")
    last_line = last_line[-_LONGEST_REASON:]
    found = _VERDICT_LINE.search(last_line)
    if not found or "<think>" in after_reasoning:
        return Verdict("unreadable", f"the judge's reply has no verdict. It ends: {reply[-80:]!r}")
    reason = " ".join(f"{earlier} {last_line[: found.start()]}".split())
    if len(reason) > _LONGEST_REASON:
        reason = "..." + reason[-_LONGEST_REASON:]
    return Verdict("yes" if found[1].lower() == "yes" else "no", reason)
