"""Dynamic sampling, as in DAPO: refill a batch with groups that differ in correctness.

Every rank has every result, and the other prompts depend only on the seed and the step. So all ranks choose alike,
and a resumed run chooses as an uninterrupted one would.
"""

import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from rewardsmith.rewards.metrics import is_flat, varies
from rewardsmith.rewards.signal import Signal
from rewardsmith.training.grader import Rollout


@dataclass(frozen=True)
class Draw:
    rollout: Rollout
    output: tuple[Any, ...]
    """What TRL's generation gave for it: the token ids and, from vLLM, their log-probabilities and candidates."""


@dataclass(frozen=True)
class DynamicSampler:
    signal: Signal
    group_size: int
    ranks: int
    rounds: int

    def fill(
        self, first: Sequence[int], spare: Iterator[int], draw: Callable[[Sequence[int]], list[Draw]]
    ) -> tuple[list[Draw], list[Draw]]:
        """Return as many groups as `first` has problems, and those that were discarded.

        If too few differ when the rounds are over, the earliest of the others make up the number.
        """
        problems, teaching, others = list(first), list[list[Draw]](), list[list[Draw]]()
        unit = self.ranks // math.gcd(self.ranks, self.group_size)  # So many groups divide evenly among the ranks.
        for _ in range(self.rounds):
            draws = draw(problems)
            for start in range(0, len(draws), self.group_size):
                group = draws[start : start + self.group_size]
                (teaching if self._teaches(group) else others).append(group)
            missing, seen = len(first) - len(teaching), len(teaching) + len(others)
            needed = min(math.ceil(missing * seen / max(len(teaching), 1) / unit) * unit, len(first))
            problems = list(islice(spare, max(needed, 0)))
            del problems[len(problems) // unit * unit :]
            if not problems:
                break
        groups = teaching + others
        return list(chain(*groups[: len(first)])), list(chain(*groups[len(first) :]))

    def _teaches(self, group: Sequence[Draw]) -> bool:
        """Partial credit counts. Where no correctness reward applies, any difference in the total does."""
        results = [each.rollout.result for each in group if each.rollout.result.reward is not None]
        names = [name for name, term in self.signal.terms.items() if term.role == "correctness"]
        scores = [[score for result in results if (score := result.parts[name]) is not None] for name in names]
        return any(map(varies, scores)) if any(scores) else not is_flat(results)


def spare_problems(count: int, taken: Collection[int], seed: str) -> Iterator[int]:
    """The other training problems in a random order, each once."""
    chance, used = random.Random(seed), set(taken)
    while len(used) < count:
        if (index := chance.randrange(count)) not in used:
            used.add(index)
            yield index
