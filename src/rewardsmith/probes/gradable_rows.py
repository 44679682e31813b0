"""Find the rows that a reward cannot grade, by grading each row's own right answer."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rewardsmith.data.problems import ProblemRef
from rewardsmith.episodes import Episode, Problem, Turn
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.base import RowFault
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.entries import RewardEntry

T = TypeVar("T")

_FIRST_CHUNK = 8
_LARGEST_CHUNK = 256
_QUICK_CHUNK_S = 0.4

_FaultByGold = dict[tuple[str, ...], str | None]
"""For the cells of each gold that a reward has been tried on, why it cannot be graded. None means that it can."""


@dataclass(frozen=True)
class Screening:
    """Which problems were tried, and which of those cannot be graded."""

    seen: set[str]
    """The ids of the problems that there was time for."""
    left_out: dict[str, str]
    """The reason for each problem that cannot be graded, by its id."""
    expected: set[str] = field(default_factory=set)
    """Those of them that are no sign of a faulty recipe or data set."""


def screened_entries(recipe: Recipe) -> list[RewardEntry]:
    """Return the built-in rewards that read a column. Only real completions show what a user's function accepts."""
    entries = recipe.signal.entries.values()
    return [entry for entry in entries if entry.reward.columns.required and entry.traits.is_built_in]


def screen(recipe: Recipe, problems: Sequence[ProblemRef], seconds: float = math.inf) -> Screening:
    """Try the built-in rewards on as many of the problems as there is time for."""
    entries = screened_entries(recipe)
    if not entries:
        return Screening({problem.id for problem in problems}, {})
    # Correctness rewards go first, so that the others need not grade the rows which they reject.
    entries.sort(key=lambda entry: entry.role == "shaping")
    context = recipe.context()
    known: dict[str, _FaultByGold] = {entry.name: {} for entry in entries}
    seen: set[str] = set()
    left_out: dict[str, str] = {}
    expected: set[str] = set()
    for chunk in chunks_until(problems, seconds):
        loaded = [problem.load() for problem in chunk]
        for entry in entries:
            wanted = [problem for problem in loaded if entry.applies_to(problem.task) and problem.id not in left_out]
            faults = _faults(entry, wanted, context, known[entry.name])
            for problem, fault in zip(wanted, faults, strict=True):
                if fault:
                    left_out[problem.id] = f"{entry.name}: {fault.why}"
                if fault and fault.is_expected:
                    expected.add(problem.id)
        seen.update(problem.id for problem in loaded)
    return Screening(seen, left_out, expected)


def chunks_until(items: Sequence[T], seconds: float) -> Iterator[Sequence[T]]:
    """Yield chunks of the items until the time is up. The chunks grow while the caller is quick with them."""
    deadline = time.monotonic() + seconds
    start = 0
    size = _FIRST_CHUNK
    while start < len(items):
        began = time.monotonic()
        yield items[start : start + size]
        ended = time.monotonic()
        if ended > deadline:
            return
        start += size
        if ended - began < _QUICK_CHUNK_S:
            size = min(2 * size, _LARGEST_CHUNK)


def _faults(
    entry: RewardEntry, problems: Sequence[Problem], context: Context, known: _FaultByGold
) -> list[RowFault | None]:
    """Return why each problem cannot be graded, or None. New golds are added to `known`, so each is graded once."""
    own_findings = entry.reward.row_faults(problems)
    if own_findings is not None:
        return own_findings
    episodes = [Episode.of(problem, [Turn("", token_ids=[])], "think_answer", problem.id) for problem in problems]
    keys = [_gold_cells(entry, episode.row) for episode in episodes]
    new = {key: episode for key, episode in zip(keys, episodes, strict=True) if key not in known}
    faults = _faults_of_golds(entry, list(new.values()), context)
    known.update(zip(new, faults, strict=True))
    reasons = [known[key] for key in keys]
    return [RowFault(why) if why else None for why in reasons]


def _gold_cells(entry: RewardEntry, row: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(repr(row.get(name)) for name in entry.reward.columns.names)


def _faults_of_golds(entry: RewardEntry, episodes: list[Episode], context: Context) -> list[str | None]:
    """Check that each gold is usable and, for a correctness reward, that some spelling of it passes."""
    must_pass = entry.role == "correctness"
    spellings = [_spellings(entry, episode.row) for episode in episodes]
    most_spellings = max(map(len, spellings), default=0)
    faults: list[str | None] = [None] * len(episodes)
    pending = list(range(len(episodes)))
    for attempt in range(2 * most_spellings):
        answered = []
        for index in pending:
            turn = Turn(_completion_to_try(spellings[index], attempt), token_ids=[])
            answered.append(episodes[index].with_turn(turn))

        failing = []
        for index, grade in zip(pending, entry.grade(answered, context), strict=True):
            if grade.score is None:
                faults[index] = grade.why
            elif must_pass and not entry.passes(grade):
                faults[index] = faults[index] or f"the gold fails as its own answer: {grade.why}"
                failing.append(index)
            else:
                faults[index] = None
        pending = failing
    return faults


def _spellings(entry: RewardEntry, row: Mapping[str, Any]) -> list[str]:
    """Return the answers to try on a row. An empty one is enough to make a reward read the gold."""
    if entry.role != "correctness":
        return [""]
    return entry.reward.right_answers(row) or [""]


def _completion_to_try(spellings: Sequence[str], attempt: int) -> str:
    """The first attempts give each spelling in answer tags, and the later ones give each in a box."""
    spelling = spellings[attempt % len(spellings)]
    if attempt < len(spellings):
        return f"<answer>{spelling}</answer>"
    return f"\\boxed{{{spelling}}}"
