"""Find the rows that a reward cannot grade, by grading what each shows to be right."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from rewardsmith.data.problems import ProblemRef
from rewardsmith.episodes import Episode, Turn
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.entries import RewardEntry

T = TypeVar("T")

_FIRST_CHUNK, _LARGEST_CHUNK, _CHUNK_S = 8, 4096, 0.4


@dataclass(frozen=True)
class Screening:
    seen: set[str]
    """The ids of the problems that there was time for."""
    left_out: dict[str, str]
    """Why, for the id of each that cannot be graded."""


def screen(recipe: Recipe, problems: Sequence[ProblemRef], seconds: float) -> Screening:
    """Users' functions have no say: only a model's own completions can show what those accept."""
    entries = [
        entry for entry in recipe.signal.entries.values() if entry.reward.columns.required and entry.traits.is_built_in
    ]
    if not entries:
        return Screening({problem.id for problem in problems}, {})
    # The rewards that can do the most first, so that the others are spared the rows which they reject.
    entries.sort(key=lambda entry: entry.role == "shaping")
    context = recipe.context()
    known: dict[str, dict[tuple[str, ...], str | None]] = {entry.name: {} for entry in entries}
    screening = Screening(set(), {})
    for chunk in chunks_until(problems, seconds):
        loaded = [problem.load() for problem in chunk]
        for entry in entries:
            wanted = [each for each in loaded if entry.applies_to(each.task) and each.id not in screening.left_out]
            episodes = [Episode.of(each, [Turn("", token_ids=[])], "think_answer", each.id) for each in wanted]
            for problem, fault in zip(wanted, _faults(entry, episodes, context, known[entry.name]), strict=True):
                if fault:
                    screening.left_out[problem.id] = f"{entry.name}: {fault}"
        screening.seen.update(problem.id for problem in loaded)
    return screening


def chunks_until(items: Sequence[T], seconds: float) -> Iterator[Sequence[T]]:
    """Chunks that grow while they are quick to deal with, until the time is up."""
    start, size, deadline = 0, _FIRST_CHUNK, time.monotonic() + seconds
    while start < len(items):
        began = time.monotonic()
        yield items[start : start + size]
        if (now := time.monotonic()) > deadline:
            return
        start, size = start + size, min(2 * size, _LARGEST_CHUNK) if now - began < _CHUNK_S else size


def _faults(
    entry: RewardEntry, episodes: list[Episode], context: Context, known: dict[tuple[str, ...], str | None]
) -> list[str | None]:
    """`known` remembers the golds that earlier rows had."""
    if entry.traits.runs_programs or entry.traits.is_costly:
        return _faults_of_tests(entry, episodes, context)
    keys = [_gold_cells(entry, episode.row) for episode in episodes]
    new = {key: episode for key, episode in zip(keys, episodes, strict=True) if key not in known}
    known.update(zip(new, _faults_of_golds(entry, list(new.values()), context), strict=True))
    return [known[key] for key in keys]


def _gold_cells(entry: RewardEntry, row: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(repr(row.get(name)) for name in entry.reward.columns.names)


def _faults_of_tests(entry: RewardEntry, episodes: list[Episode], context: Context) -> list[str | None]:
    """An answer with no program runs nothing, but its row's tests are read and vetted."""
    grades = entry.grade(episodes, context)
    return [grade.why if grade.score is None else None for grade in grades]


def _faults_of_golds(entry: RewardEntry, episodes: list[Episode], context: Context) -> list[str | None]:
    """A gold must be usable, and for a correctness reward, some spelling of it must be right."""
    must_pass = entry.role == "correctness"
    spellings = [(entry.reward.right_answers(episode.row) if must_pass else []) or [""] for episode in episodes]
    faults: list[str | None] = [None] * len(episodes)
    pending = list(range(len(episodes)))
    for attempt in range(2 * max(map(len, spellings), default=0)):
        texts = [_phrased(spellings[index], attempt) for index in pending]
        tried = [
            episodes[index].with_turn(Turn(text, token_ids=[])) for index, text in zip(pending, texts, strict=True)
        ]
        failing = []
        for index, grade in zip(pending, entry.grade(tried, context), strict=True):
            if grade.score is None:
                faults[index] = grade.why
            elif must_pass and not entry.passes(grade):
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
