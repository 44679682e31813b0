"""Decide whether completions reach their golds. Numbers and words are settled here; the rest goes to the workers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.final import REACH
from rewardsmith.answers.gold import Gold, UnusableGoldError, read_gold
from rewardsmith.answers.notation import tidy
from rewardsmith.answers.numbers import numbers_equal, read_number, read_number_word
from rewardsmith.answers.words import words_equal
from rewardsmith.answers.workers import Question, WorkersDownError, shared_pool

MAX_CANDIDATES = 50


@dataclass(frozen=True)
class Verdict:
    correct: bool | None
    """None when we could not grade, through no fault of the completion."""
    why: str


@dataclass(frozen=True)
class _Pending:
    """A comparison for the workers: right if every one of `values` equals the gold, or if their list does."""

    gold: str
    values: tuple[str, ...]

    @property
    def listed(self) -> str:
        return (" or " if re.search(r"[<>]|\\[lg]e\b", self.values[0]) else ", ").join(self.values)


def match_answers(completions: Sequence[Completion], golds: Sequence[object], seconds: float) -> list[Verdict]:
    """Whether a row is gradable never depends on its completion, so that no completion can earn a null."""
    read = [_gold_or_verdict(stored) for stored in golds]
    symbolic = list({gold.text for gold in read if isinstance(gold, Gold) and not gold.number and not gold.words})
    try:
        readable = _ask([(text, None) for text in symbolic], seconds)
        steps = [_without_workers(*pair, readable) for pair in zip(completions, read, strict=True)]
        pending = [step for step in steps if isinstance(step, _Pending)]
        found = _ask([(step.gold, value) for step in pending for value in (*step.values, step.listed)], seconds)
    except WorkersDownError as error:
        # The whole batch: if only answers that need a worker went ungraded, writing such an answer would pay.
        return [Verdict(None, str(error))] * len(completions)
    return [step if isinstance(step, Verdict) else _from_workers(step, found, seconds) for step in steps]


def _gold_or_verdict(stored: object) -> Gold | Verdict:
    try:
        return read_gold(stored)
    except UnusableGoldError as error:
        return Verdict(None, str(error))


def _without_workers(
    completion: Completion, gold: Gold | Verdict, readable: dict[Question, bool | None]
) -> Verdict | _Pending:
    if isinstance(gold, Verdict):
        return gold
    if not readable.get((gold.text, None), True):
        return Verdict(None, f"the gold {_shown(gold.text)} cannot be read as mathematics")
    answer = completion.final_answer
    if answer and gold.words and len(answer.text) <= REACH:
        correct = words_equal(gold.words, answer.text)
        if correct or not re.fullmatch(r"[a-z]{1,3}", gold.text.replace(" ", "")) or not answer.values:
            return _compared(correct, answer.text, gold.text)
    if answer and gold.number and (spelled := read_number_word(answer.text)):
        return _compared(numbers_equal(gold.number, spelled), answer.text, gold.text)
    if not answer or not answer.values:
        return Verdict(False, "no final answer" if completion.finished else "cut off before a final answer")
    distinct = dict.fromkeys(answer.values)
    if len(distinct) > MAX_CANDIDATES or sum(map(len, distinct)) > REACH:
        return Verdict(False, "the final answer is too long to be one value")
    values = tuple(dict.fromkeys(map(tidy, distinct)))
    if gold.number:
        # The result of "3 + 4 = 7" is its last side. With a comma or a word before it, the 7 may be one of several.
        numbers = [
            read_number(re.sub(r"^(?:(?!\bor\b|\band\b|,(?!\d{3})|;).)*(?:=|\\approx)\s*", "", v)) for v in values
        ]
        wrong = [number for number in numbers if number and not numbers_equal(gold.number, number)]
        if wrong or all(numbers):
            return _compared(not wrong, ", ".join(values), gold.text)
    return _Pending(gold.text, values)


def _from_workers(step: _Pending, found: dict[Question, bool | None], seconds: float) -> Verdict:
    each = [found[step.gold, value] for value in step.values]
    if None in each:
        return Verdict(False, f"answer {_shown(step.listed)} could not be evaluated within {seconds:g} s")
    return _compared(all(each) or bool(found[step.gold, step.listed]), step.listed, step.gold)


def _ask(questions: list[Question], seconds: float) -> dict[Question, bool | None]:
    distinct = list(dict.fromkeys(questions))
    return dict(zip(distinct, shared_pool().ask(distinct, seconds), strict=True)) if distinct else {}


def _compared(correct: bool, answer: str, gold: str) -> Verdict:
    return Verdict(correct, f"answer {_shown(answer)} {'equals' if correct else 'does not equal'} gold {_shown(gold)}")


def _shown(text: str) -> str:
    text = re.sub(r"\\text\{([^{}]*)\}", r"\1", text[:200])
    return text if len(text) <= 80 else text[:77] + "..."
