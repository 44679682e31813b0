"""Dynamic sampling, as in DAPO: refill a batch with groups that differ in correctness.

Every rank has every score, and the spare problems depend only on the seed and the step. So all ranks choose alike,
and a resumed run chooses as an uninterrupted one would.
"""

import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice

from rewardsmith.rollouts.records import Group


def fill_batch(
    first: Sequence[int],
    spare: Iterator[int],
    roll_out: Callable[[Sequence[int]], list[Group]],
    is_useful: Callable[[Group], bool],
    rounds: int,
    unit: int,
) -> tuple[list[Group], list[Group]]:
    """Return as many groups as `first` has problems, and the groups that were discarded.

    Each round plays a multiple of `unit` problems. If too few groups are useful when the rounds are over, the earliest
    of the others make up the number.
    """
    useful: list[Group] = []
    others: list[Group] = []
    problems = list(first)
    for _ in range(rounds):
        for group in roll_out(problems):
            if is_useful(group):
                useful.append(group)
            else:
                others.append(group)

        missing = max(len(first) - len(useful), 0)
        problems_per_useful_group = (len(useful) + len(others)) / max(len(useful), 1)
        wanted = math.ceil(missing * problems_per_useful_group / unit) * unit
        problems = list(islice(spare, min(wanted, len(first))))
        problems = problems[: len(problems) // unit * unit]  # The spare problems may have run out.
        if not problems:
            break
    groups = useful + others
    return groups[: len(first)], groups[len(first) :]


def spare_problems(count: int, taken: Collection[int], seed: str) -> Iterator[int]:
    """Yield the indices below `count` that are not taken, in a random order, each once."""
    chance = random.Random(seed)
    used = set(taken)
    while len(used) < count:
        index = chance.randrange(count)
        if index not in used:
            used.add(index)
            yield index
