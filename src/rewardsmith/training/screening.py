"""Screen rows on all ranks together: a sample at start-up, and every other row when it is drawn."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from rewardsmith.data.problems import ProblemRef, Problems
from rewardsmith.preflight.rows import screen_with_retry
from rewardsmith.probes.gradable_rows import Screening, screen, screened_entries
from rewardsmith.recipe.load import Recipe
from rewardsmith.training.ranks import ProcessGroup

_ROUNDS = 12
"""A row is replaced at most this many times. If its replacements keep failing, grading itself is down."""


def screen_together(recipe: Recipe, problems: Sequence[ProblemRef]) -> Screening:
    """Screen a share of the problems on each rank, and join what the ranks found."""
    ranks = ProcessGroup()
    local = screen(recipe, problems[ranks.index :: ranks.count])
    return _joined(ranks.gather([local]))


def _screen_during_training(recipe: Recipe, problems: Sequence[ProblemRef]) -> Screening:
    ranks = ProcessGroup()
    with ranks.grading():
        local = screen(recipe, problems[ranks.index :: ranks.count])
    return _joined(ranks.gather([local]))


def _joined(screenings: Sequence[Screening]) -> Screening:
    seen = set().union(*(screening.seen for screening in screenings))
    expected = set().union(*(screening.expected for screening in screenings))
    left_out = sorted(pair for screening in screenings for pair in screening.left_out.items())
    return Screening(seen, dict(left_out), expected)


@dataclass(frozen=True)
class DrawnRows:
    """Replaces the drawn problems that cannot be graded, each by another of its source.

    The replacements depend only on the rows, the seed and the step. So a run trains on the same rows on any machine,
    and a resumed run on those of an uninterrupted one.
    """

    recipe: Recipe
    problems: Problems
    known_to_be_gradable: frozenset[str]
    note_left_out: Callable[[Mapping[str, str]], None]

    def gradable(self, indices: Sequence[int], seed: str) -> list[int]:
        """Every rank must call this, with the same arguments."""
        chosen = list(indices)
        if not screened_entries(self.recipe):
            return chosen
        spares = [self._spares_for(index, f"{seed}/{position}/{index}") for position, index in enumerate(indices)]
        pending = list(range(len(chosen)))
        left_out: dict[str, str] = {}
        for _ in range(_ROUNDS):
            faults = self._faults([chosen[position] for position in pending])
            left_out |= faults
            pending = [position for position in pending if self.problems[chosen[position]].id in faults]
            if not pending:
                break
            for position in pending:
                chosen[position] = next(spares[position])
        if len(pending) == len(indices):
            return list(indices)  # They will be ungraded, and a guard will say why.
        self.note_left_out(left_out)
        return chosen

    def _faults(self, indices: Sequence[int]) -> dict[str, str]:
        problems = [self.problems[index] for index in dict.fromkeys(indices)]
        unknown = [problem for problem in problems if problem.id not in self.known_to_be_gradable]
        if not unknown:
            return {}
        return screen_with_retry(self.recipe, unknown, _screen_during_training).left_out

    def _spares_for(self, index: int, seed: str) -> Iterator[int]:
        chance = random.Random(seed)
        tables = self.problems.table_numbers
        (same_source,) = (tables == tables[index]).nonzero()
        while True:
            yield int(same_source[chance.randrange(len(same_source))])
