"""Decide whether completions reach their golds. Numbers and words are settled here; the rest goes to the workers."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.final import MAX_CANDIDATES
from rewardsmith.answers.gold import Gold, UnusableGoldError, read_gold
from rewardsmith.answers.notation import tidy, without_text_commands
from rewardsmith.answers.numbers import Number, numbers_equal, read_number, read_number_word
from rewardsmith.answers.prose import REACH, FinalAnswer, read_claim
from rewardsmith.answers.words import split_option, words_equal
from rewardsmith.answers.workers import Question, WorkersDownError, shared_pool

# What leads up to the result of "3 + 4 = 7". After a comma or an "or", the 7 may be one of several, and
# "x^2 + 3x = 0" is a problem, not a result.
_WORKING = re.compile(r"(?!.*[a-z].*[-+].*=\s*0$)(?:(?!\bor\b|\band\b|,(?!\d{3})|;).)*(?:=|\\approx)\s*")
_SEVERAL_PARTS = re.compile(r"[,;]|\\pm|\b(?:or|and)\b")


@dataclass(frozen=True)
class Verdict:
    correct: bool | None
    """None when we could not grade, through no fault of the completion."""
    why: str


@dataclass(frozen=True)
class _Pending:
    """A comparison for the workers: right if each of `values` equals the gold, or if `listed` does."""

    gold: str
    values: tuple[str, ...]
    listed: str


def match_answers(completions: Sequence[Completion], golds: Sequence[object], seconds: float) -> list[Verdict]:
    """Whether a row is gradable never depends on its completion, so that no completion can earn a null."""
    read = [_gold_or_verdict(stored) for stored in golds]
    symbolic = [gold.latex for gold in read if isinstance(gold, Gold) and not gold.number and not gold.words]
    try:
        readable = _ask([(latex, None) for latex in symbolic], seconds)
        steps = [_without_workers(*pair, readable) for pair in zip(completions, read, strict=True)]
        pending = [step for step in steps if isinstance(step, _Pending)]
        found = _ask([(step.gold, value) for step in pending for value in (*step.values, step.listed)], seconds)
    except WorkersDownError as error:
        # The whole batch: if only answers that need a worker went ungraded, writing such an answer would pay.
        return [Verdict(None, str(error))] * len(completions)
    return [step if isinstance(step, Verdict) else _from_workers(step, found, seconds) for step in steps]


def match_number(completion: Completion, gold: Gold, equal: Callable[[Number, Number], bool]) -> Verdict:
    """Without the workers: an answer that would take algebra to become a number is wrong."""
    step = _without_workers(completion, gold, {}, equal)
    return step if isinstance(step, Verdict) else compared(step.listed == step.gold, step.listed, step.gold)


def _gold_or_verdict(stored: object) -> Gold | Verdict:
    try:
        return read_gold(stored)
    except UnusableGoldError as error:
        return Verdict(None, str(error))


def _without_workers(
    completion: Completion,
    gold: Gold | Verdict,
    readable: Mapping[Question, bool | None],
    equal: Callable[[Number, Number], bool] = numbers_equal,
) -> Verdict | _Pending:
    if isinstance(gold, Verdict):
        return gold
    if not readable.get((gold.latex, None), True):
        return Verdict(None, f"the gold {shown(gold.latex)} cannot be read as mathematics")
    answer = completion.final_answer or FinalAnswer("", ())
    if gold.words and 0 < len(answer.text) <= REACH:
        correct = words_equal(gold.words, answer.text)
        if correct or not gold.latex:
            return compared(correct, answer.text, gold.words)
    if gold.number and not answer.values and (spelled := _number_in_words(answer.text)):
        return compared(equal(gold.number, spelled), answer.text, gold.latex)
    if not answer.values or not gold.latex:
        return Verdict(False, "no final answer" if completion.finished else "cut off before a final answer")
    if not (values := _tidied(answer.values)):
        return Verdict(False, "the final answer is too long to be one value")

    if gold.number:
        if "," in gold.latex and re.fullmatch(r"[^,]+(?:, [^,]+)+", listed := ", ".join(values)):
            return _Pending(gold.latex.replace(",", ", "), (listed,), listed)  # The gold 30,150 was a list after all.
        numbers = [_number_in(value, gold) for value in values]
        wrong = [number for number in numbers if number and not equal(gold.number, number)]
        if wrong or all(numbers):
            return compared(not wrong, ", ".join(values), gold.latex)
    parts = (_SEVERAL_PARTS.search(gold.latex) and len(values) == 1 and _tidied(answer.boxes)) or values
    return _Pending(gold.latex, values, (" or " if re.search(r"[<>]|\\[lg]e\b", parts[0]) else ", ").join(parts))


def _tidied(values: Sequence[str]) -> tuple[str, ...]:
    """The distinct values in plain LaTeX, or none if they are too many or too long."""
    distinct = dict.fromkeys(values)
    if len(distinct) > MAX_CANDIDATES or sum(map(len, distinct)) > REACH:
        return ()
    return tuple(dict.fromkeys(split_option(tidy(value))[1] for value in distinct))


def _number_in(latex: str, gold: Gold) -> Number | None:
    """The one number that a value comes to, where that takes no algebra."""
    if number := read_number(latex):
        return number
    if latex.startswith("\\text") and len(claimed := read_claim(without_text_commands(latex)).values) == 1:
        latex = tidy(claimed[0])
    if "\\approx" in latex and re.search("/|frac", gold.latex):
        return None  # An exact gold is compared with the exact side.
    working = _WORKING.match(latex)
    return read_number(latex[working.end() if working else 0 :])


def stated_number(completion: Completion) -> Number | None:
    """The final answer, if it is one number."""
    answer = completion.final_answer or FinalAnswer("", ())
    numbers = [_number_in(value, Gold()) for value in _tidied(answer.values)] or [_number_in_words(answer.text)]
    first = numbers[0]
    return first if first and all(number and numbers_equal(first, number) for number in numbers) else None


def _number_in_words(sentence: str) -> Number | None:
    """Read "three", or "There are three apples"."""
    return read_number_word(re.sub(r"^[A-Za-z]+ (?:is|are|has|have) (?!one\b)|\.$", "", sentence))


def _from_workers(step: _Pending, found: dict[Question, bool | None], seconds: float) -> Verdict:
    each = [found[step.gold, value] for value in step.values]
    if None in each:
        return Verdict(False, f"answer {shown(step.listed)} could not be evaluated within {seconds:g} s")
    if all(each):
        return compared(True, step.values[0], step.gold)
    return compared(bool(found[step.gold, step.listed]), step.listed, step.gold)


def _ask(questions: list[Question], seconds: float) -> dict[Question, bool | None]:
    distinct = list(dict.fromkeys(questions))
    return dict(zip(distinct, shared_pool().ask(distinct, seconds), strict=True)) if distinct else {}


def compared(correct: bool, answer: str, gold: str) -> Verdict:
    return Verdict(correct, f"answer {shown(answer)} {'equals' if correct else 'does not equal'} gold {shown(gold)}")


def shown(text: str) -> str:
    text = without_text_commands(text[:200]) if "\\" in text else text
    return text if len(text) <= 80 else text[:77] + "..."
