"""Find the rows that a reward cannot grade, by grading what each shows to be right."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from rewardsmith.answers.completion import read_completion
from rewardsmith.data.problems import Problem
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.base import Context, Sample
from rewardsmith.rewards.programs import ProgramReward
from rewardsmith.rewards.terms import Term

T = TypeVar("T")

_FIRST_CHUNK, _LARGEST_CHUNK, _CHUNK_S = 8, 4096, 0.4


@dataclass(frozen=True)
class Screening:
    seen: set[str]
    """The ids of the problems that there was time for."""
    left_out: dict[str, str]
    """Why, for the id of each that cannot be graded."""


def screen(recipe: Recipe, problems: Sequence[Problem], seconds: float) -> Screening:
    """Users' functions have no say: only a model's own completions can show what those accept."""
    terms = [term for term in recipe.signal.terms.values() if term.reward.needs() and not term.reward.is_users_code]
    if not terms:
        return Screening({problem.id for problem in problems}, {})
    # The rewards that can do the most first, so that the others are spared the rows which they reject.
    terms.sort(key=lambda term: term.role == "shaping")
    context = recipe.reader().context()
    known: dict[str, dict[tuple[str, ...], str | None]] = {term.name: {} for term in terms}
    screening = Screening(set(), {})
    for chunk in within(problems, seconds):
        rows = {problem.id: problem.row() for problem in chunk}
        for term in terms:
            wanted = [each for each in chunk if term.applies_to(each.task) and each.id not in screening.left_out]
            samples = [Sample(read_completion(""), rows[each.id], "", each.prompt, [], each.id) for each in wanted]
            for problem, fault in zip(wanted, _faults(term, samples, context, known[term.name]), strict=True):
                if fault:
                    screening.left_out[problem.id] = f"{term.name}: {fault}"
        screening.seen.update(rows)
    return screening


def within(items: Sequence[T], seconds: float) -> Iterator[Sequence[T]]:
    """Chunks that grow while they are quick to deal with, until the time is up."""
    start, size, deadline = 0, _FIRST_CHUNK, time.monotonic() + seconds
    while start < len(items):
        began = time.monotonic()
        yield items[start : start + size]
        if (now := time.monotonic()) > deadline:
            return
        start, size = start + size, min(2 * size, _LARGEST_CHUNK) if now - began < _CHUNK_S else size


def _faults(
    term: Term, samples: list[Sample], context: Context, known: dict[tuple[str, ...], str | None]
) -> list[str | None]:
    """`known` remembers the golds that earlier rows had."""
    if isinstance(term.reward, ProgramReward):
        return _faults_of_tests(term, samples, context)
    keys = [_gold_cells(term, sample.row) for sample in samples]
    new = {key: sample for key, sample in zip(keys, samples, strict=True) if key not in known}
    known.update(zip(new, _faults_of_golds(term, list(new.values()), context), strict=True))
    return [known[key] for key in keys]


def _gold_cells(term: Term, row: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(repr(row.get(name)) for need in term.reward.needs() for name in need)


def _faults_of_tests(term: Term, samples: list[Sample], context: Context) -> list[str | None]:
    """An answer with no program runs nothing, but its row's tests are read and vetted."""
    grades = term.grade(samples, context)
    return [grade.why if grade.score is None else None for grade in grades]


def _faults_of_golds(term: Term, samples: list[Sample], context: Context) -> list[str | None]:
    """A gold must be usable, and for a correctness reward, some spelling of it must be right."""
    must_pass = term.role == "correctness"
    spellings = [(term.reward.right_answers(sample.row) if must_pass else []) or [""] for sample in samples]
    faults: list[str | None] = [None] * len(samples)
    pending = list(range(len(samples)))
    for attempt in range(2 * max(map(len, spellings), default=0)):
        texts = [_phrased(spellings[index], attempt) for index in pending]
        tried = [
            Sample(read_completion(text), samples[index].row, text, samples[index].prompt, [], index)
            for index, text in zip(pending, texts, strict=True)
        ]
        failing = []
        for index, grade in zip(pending, term.grade(tried, context), strict=True):
            if grade.score is None:
                faults[index] = grade.why
            elif must_pass and not term.passes(grade):
                faults[index] = faults[index] or f"the gold fails as its own answer: {grade.why}"
                failing.append(index)
            else:
                faults[index] = None
        pending = failing
    return faults


def _phrased(spellings: Sequence[str], attempt: int) -> str:
    """Each spelling in answer tags, and then each in a box."""
    spelling = spellings[attempt % len(spellings)]
    return f"<answer>{spelling}</answer>" if attempt < len(spellings) else f"\\boxed{{{spelling}}}"
