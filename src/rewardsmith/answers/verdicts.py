"""A verdict says whether an answer is right, and gives the reason that a user reads."""

from typing import NamedTuple

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.notation import without_text_commands


class Verdict(NamedTuple):
    correct: bool | None
    """None when we could not grade, through no fault of the completion."""
    why: str
    credit: float = 0.0
    """The partial credit for a wrong answer, from 0 to 1."""


def compared(correct: bool, answer: str, gold: str) -> Verdict:
    return Verdict(correct, f"answer {clip(answer)} {'equals' if correct else 'does not equal'} gold {clip(gold)}")


def unanswered(completion: Completion, wanted: str = "final answer") -> Verdict:
    return Verdict(False, f"no {wanted}" if completion.finished else "cut off before a final answer")


def restated(answer: str) -> Verdict:
    return Verdict(False, f"answer {clip(answer)} only restates the question")


def clip(text: str) -> str:
    """Shorten a text to 80 characters, for quoting in a reason."""
    text = without_text_commands(text[:200]) if "\\" in text else text
    return text if len(text) <= 80 else text[:77] + "..."
