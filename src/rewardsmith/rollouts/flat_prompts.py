"""Draw a prompt less often when its completions keep being all right, or all wrong.

Every rank has every score, and the chances depend only on the seed and the step. So all ranks choose alike.
"""

import random
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Protocol

PASS_RATE = "pass_rate"
"""The column that `filter` adds."""
_KEPT_AFTER_A_FLAT_GROUP = 0.25
_LEAST_PROBABILITY = 0.02
"""The model changes, so no prompt is given up for good."""
_FLAT_GROUPS_FROM_FILTER = 2
_MOST_TRIES = 200


class Candidate(Protocol):
    @property
    def id(self) -> str: ...

    def cell(self, name: str) -> object: ...


class FlatPrompts:
    """Records which prompts gave flat groups, whose completions are all right or all wrong."""

    def __init__(self) -> None:
        self.streaks: dict[str, int] = {}
        """For each prompt that has been played, by its id, how many of its latest groups in a row were flat."""

    def choose(self, problems: Sequence[Candidate], drawn: Sequence[int], spare: Iterator[int], seed: str) -> list[int]:
        """Return as many problems as were drawn. Each is kept with its probability, or replaced by a spare one."""
        generator = random.Random(f"{seed}/flat")
        draws: list[tuple[float, int]] = []
        kept = 0
        for index in islice(chain(drawn, spare), _MOST_TRIES * len(drawn)):
            draw = generator.random() / self._keep_probability(problems[index])
            draws.append((draw, index))
            kept += draw < 1
            if kept == len(drawn):
                break
        # If too few were kept, those that came closest make up the number.
        return [index for _, index in sorted(draws)[: len(drawn)]]

    def note(self, problem_id: str, was_flat: bool) -> None:
        """Record the outcome of a prompt's latest group."""
        self.streaks[problem_id] = self.streaks.get(problem_id, 0) + 1 if was_flat else 0

    def _keep_probability(self, problem: Candidate) -> float:
        if problem.id not in self.streaks and problem.cell(PASS_RATE) in (0, 1):
            self.streaks[problem.id] = _FLAT_GROUPS_FROM_FILTER
        return max(_KEPT_AFTER_A_FLAT_GROUP ** self.streaks.get(problem.id, 0), _LEAST_PROBABILITY)
