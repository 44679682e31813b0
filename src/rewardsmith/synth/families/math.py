"""Verify answers in LaTeX, which are compared as the `accuracy` reward compares them."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.evidence import Evidence
from rewardsmith.answers.kinds import read_gold
from rewardsmith.answers.matching import match_answers
from rewardsmith.answers.selection import select_answer
from rewardsmith.answers.values import find_values
from rewardsmith.answers.verdicts import Verdict
from rewardsmith.answers.workers import WorkersDownError, ask
from rewardsmith.synth.families.numeric import number_of
from rewardsmith.synth.family import Family, with_last_changed
from rewardsmith.synth.spec import Spec

_FORMULAS = ("number", "mathematics")
# These signs of a formula do not appear in a date, a phone number or a ticket's id.
_NOTATION = re.compile(
    r"\\[a-zA-Z{]|[\^=<>]|^[(\[].*,.*[)\]]$|(?<![\w-])\d*[a-z]\)? ?[-+*/] ?[\d(]|^-?\d+[a-z]$|\w [-+] \w"
)


@dataclass(frozen=True)
class MathSpec(Spec):
    timeout_s: float
    """CPU seconds for one comparison. An answer that needs more is wrong."""

    def compare_all(
        self, completions: Sequence[Completion], golds: Sequence[object], questions: Sequence[str]
    ) -> list[Verdict | None]:
        parsed = [read_gold(gold, Evidence(question)) for gold, question in zip(golds, questions, strict=True)]
        verdicts = match_answers(completions, parsed, self.timeout_s)
        return [None if gold.kind == "unusable" else verdict for verdict, gold in zip(verdicts, parsed, strict=True)]

    def check_shape(self, completion: Completion) -> Verdict:
        """Accept an answer that could serve as a gold. Any other is still sent to the workers, as a blank."""
        values = set(select_answer(completion, find_values).values)
        formula = ""
        if len(values) == 1:
            as_gold = read_gold(values.pop())
            if as_gold.kind in _FORMULAS and " or " not in as_gold.text:
                formula = as_gold.text
        try:
            (is_readable,) = ask([(formula, None)], self.timeout_s).values()
        except WorkersDownError as error:
            return Verdict(None, str(error))
        if is_readable:
            return Verdict(True, "the answer is one formula")
        return Verdict(False, "the answer is not one formula")


class Math(Family):
    name = "math"
    phrasings = ("Simplifying gives \\boxed{{{}}}.",)
    constants = ("$0$", "$1$")

    def reads(self, gold: str) -> bool:
        return read_gold(gold).kind in _FORMULAS

    def induce(self, golds: Sequence[str]) -> MathSpec:
        return MathSpec(timeout_s=5.0)

    def answer(self, gold: str) -> str:
        return f"${read_gold(gold).text}$"

    def meaning(self, answer: str) -> Hashable:
        number = number_of(answer)
        if number:
            return number.value
        return "".join(answer.split())

    def spellings(self, answer: str) -> list[str]:
        return [answer.replace("\\frac", "\\dfrac").replace(" + ", "+").replace(", ", ",\\ ")]

    def near_misses(self, answer: str, spec: Spec) -> list[str]:
        if not re.search(r"\d", answer):
            return []
        return with_last_changed(answer)

    def malformed(self, answer: str) -> Mapping[str, str]:
        return {"a word": "The answer is banana.", "broken LaTeX": "$\\boxed{\\frac{+}{*} ^}$"}


def has_notation(gold: str) -> bool:
    """Return whether a gold is clearly a formula, and not a code or a URL that happens to parse as one."""
    parsed = read_gold(gold)
    return parsed.kind == "mathematics" and "://" not in gold and bool(_NOTATION.search(parsed.text))
