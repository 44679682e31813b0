"""Decide whether each completion's answer equals its gold. Algebra goes to the workers; the rest is settled here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.kinds import Gold, read_gold
from rewardsmith.answers.labels import match_labels
from rewardsmith.answers.literals import ASKS_FOR_A_BASE, LITERAL_KINDS, same_based
from rewardsmith.answers.phrases import match_text
from rewardsmith.answers.quantities import match_number, tidy_values
from rewardsmith.answers.restating import copied_formula, leaves_the_task_undone
from rewardsmith.answers.selection import Answer, select_answer
from rewardsmith.answers.values import find_values
from rewardsmith.answers.verdicts import Verdict, clip, compared, restated, unanswered
from rewardsmith.answers.workers import Question, WorkersDownError, ask

_LONGEST_SPELLING = 30
_SEVERAL_PARTS = re.compile(r"[,;]|\\pm|\b(?:or|and)\b")
_IN_A_BASE = re.compile(r"_|^0[xbo]")


@dataclass(frozen=True)
class _Pending:
    """A comparison for the workers: right if each of `values` equals the gold, or if one of `wholes` does."""

    gold: str
    values: tuple[str, ...]
    wholes: tuple[str, ...]
    """The values joined into one list, and perhaps the marked text as it was written."""
    resembles: str | None = None
    """A formula of the question that the answer resembles. If that equals the gold too, the answer is a copy."""

    @property
    def questions(self) -> list[Question]:
        return [(self.gold, value) for value in (*self.values, *self.wholes, self.resembles) if value is not None]


def match_answers(completions: Sequence[Completion], golds: Sequence[Gold], seconds: float) -> list[Verdict]:
    """Grade a batch. A verdict is None only because of the gold or the workers, never because of the completion."""
    outcomes = [_without_workers(completion, gold) for completion, gold in zip(completions, golds, strict=True)]
    try:
        readable = ask([(gold.text, None) for gold in golds if gold.kind == "mathematics"], seconds)
        for index, gold in enumerate(golds if readable else ()):
            # A short formula that the parser does not know is still compared, by its spelling.
            is_readable = readable.get((gold.text, None), True)
            if is_readable is None or (not is_readable and len(gold.text) > _LONGEST_SPELLING):
                outcomes[index] = Verdict(None, f"the gold {clip(gold.text)} cannot be read as mathematics")
        pending = [outcome for outcome in outcomes if isinstance(outcome, _Pending)]
        replies = ask([question for comparison in pending for question in comparison.questions], seconds)
    except WorkersDownError as error:
        # The whole batch goes ungraded. If only answers that need a worker did, writing such an answer would pay.
        return [Verdict(None, str(error))] * len(completions)
    return [_settle(outcome, replies, seconds) if isinstance(outcome, _Pending) else outcome for outcome in outcomes]


def _without_workers(completion: Completion, gold: Gold) -> Verdict | _Pending:
    """Grade a completion in this process if no algebra is needed, or else return the comparison for the workers."""
    question = gold.evidence.question
    match gold.kind:
        case "unusable":
            return Verdict(None, gold.text)
        case "number" | "mathematics":
            return _match_value(completion, gold)
        case "text":
            return match_text(completion, gold.text, question)
        case "choice" | "label":
            wanted = list(gold.text) if gold.kind == "choice" else [gold.text]
            verdict = match_labels(completion, wanted, gold.labels, question)
            if verdict is None and (option := read_gold(gold.option, gold.evidence)).kind != "unusable":
                return _without_workers(completion, option)
            return verdict or unanswered(completion, f"{gold.kind} among {', '.join(gold.labels):.60}")
    find, same = LITERAL_KINDS[gold.kind]
    values = select_answer(completion, find, question).values
    is_right = all(same(gold.text, value) for value in values)
    return compared(is_right, ", ".join(values), gold.text) if values else unanswered(completion)


def _match_value(completion: Completion, gold: Gold) -> Verdict | _Pending:
    evidence = gold.evidence
    answer = select_answer(completion, find_values, evidence.question)
    if answer.values == (gold.text,) or (answer.text and answer.text == gold.written):
        return compared(True, gold.text, gold.text)
    if not answer.values:
        return unanswered(completion)
    values = tidy_values(answer.values, completion, evidence)
    if not values:
        return Verdict(False, "the final answer is too long to be one value")
    if gold.kind == "number":
        if "," in gold.text and re.fullmatch(r"[^,]+(?:, [^,]+)+", listed := ", ".join(values)):
            return _Pending(gold.text.replace(",", ", "), (), (listed,))  # The gold 30,150 was a list after all.
        if not values[0].isdigit() and _IN_A_BASE.search(values[0]) and ASKS_FOR_A_BASE.search(evidence.question):
            return compared(all(same_based(gold.text, value) for value in values), values[0], gold.text)
        if verdict := match_number(values, gold.text, evidence):
            return verdict
    return _for_the_workers(completion, answer, values, gold)


def _for_the_workers(completion: Completion, answer: Answer, values: tuple[str, ...], gold: Gold) -> Verdict | _Pending:
    evidence = gold.evidence
    # A sum that is not even marked as the answer is a step, wherever its numbers come from.
    if all(leaves_the_task_undone(value, gold.text, evidence.question, bool(answer.text)) for value in values):
        return restated(", ".join(values))
    has_parts = _SEVERAL_PARTS.search(gold.text)
    parts = values
    if has_parts and len(values) == 1:  # Each part may stand in a box of its own.
        parts = tidy_values(answer.boxes, completion, evidence) or values
    joiner = " or " if re.search(r"[<>]|\\[lg](?:eq?|t)\b", parts[0]) else ", "
    listed = joiner.join(parts)
    if gold.is_ordered and "," in gold.text and not re.search(r"[(\[]|\\\{", gold.text):
        return _Pending(f"({gold.text})", (), (listed if listed.startswith("(") else f"({listed})",))
    claim = tidy_values([answer.text], completion, evidence) if has_parts and len(values) > 1 else ()
    return _Pending(gold.text, values, (listed, *claim), copied_formula(listed, gold.text, evidence.question))


def _settle(pending: _Pending, replies: dict[Question, bool | None], seconds: float) -> Verdict:
    """Turn the workers' replies to a pending comparison into a verdict."""
    listed = pending.wholes[0]
    verdicts = [replies[pending.gold, value] for value in pending.values or pending.wholes]
    if None in verdicts:
        return Verdict(False, f"answer {clip(listed)} could not be evaluated within {seconds:g} s")
    is_right = all(verdicts) or any(replies[pending.gold, whole] for whole in pending.wholes)
    if is_right and pending.resembles and replies[pending.gold, pending.resembles]:
        return restated(listed)
    return compared(is_right, listed, pending.gold)
