"""The forms in which an answer may be given, and which of them a recipe asks for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from rewardsmith.answers.completion import Layout, Messages
from rewardsmith.episodes import prompt_text
from rewardsmith.rewards.entries import RewardEntry

_LABEL = re.compile(r"(?:the )?(?:final )?answer(?: is:?|:)|####", re.IGNORECASE)
_CLOSING_TAG = re.compile(r"</?((?!think>)\w{1,30})>")
_MOST_ASKED = 4


@dataclass(frozen=True)
class Style:
    layout: Layout
    before: str = ""
    after: str = ""
    needs_layout: bool = False

    @property
    def is_bare(self) -> bool:
        return not (self.before or self.needs_layout)

    def mark(self, answer: str) -> str:
        return f"{self.before}{answer}{self.after}"

    def plainly(self, answer: str) -> str:
        return self.in_layout("Hm.", self.mark(answer)) if self.needs_layout else self.mark(answer)

    def in_layout(self, reasoning: str, answer: str) -> str:
        is_wrapped = self.layout == "think" or answer.startswith("<answer>")
        return f"<think>\n{reasoning}\n</think>\n" + (answer if is_wrapped else f"<answer>\n{answer}\n</answer>")


def asked_styles(prompt: str | Messages, entries: Iterable[RewardEntry], layout: Layout) -> list[Style]:
    """The bare answer first. A user's function may accept only what the prompt asks for, and is not wrong to."""
    text = prompt_text(prompt)
    marks = [("\\boxed{", "}")] * ("boxed" in text)
    marks += [(f"<{tag}>", f"</{tag}>") for tag in _CLOSING_TAG.findall(text)]
    marks += [(f"{label} ", "") for label in _LABEL.findall(text)]
    marks = [("", ""), *list(dict.fromkeys(marks))[:_MOST_ASKED]]
    in_layout = [False, True] if asks_for_layout(prompt, entries) else [False]
    return [Style(layout, *mark, needs_layout) for needs_layout in in_layout for mark in marks]


def usual_styles(layout: Layout) -> list[Style]:
    return [Style(layout, "\\boxed{", "}"), Style(layout, "#### "), Style(layout, needs_layout=True)]


def asks_for_layout(prompt: str | Messages, entries: Iterable[RewardEntry]) -> bool:
    return bool(re.search("<(?:think|answer)>", prompt_text(prompt))) or any(t.traits.pays_for_layout for t in entries)
