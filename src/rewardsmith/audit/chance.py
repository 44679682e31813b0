"""Tell whether a reward ranks right answers above wrong ones more often than chance would."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

FEWEST_PAIRS = 6
"""With fewer, even a perfect judge could be luck."""
_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Pairs:
    """In how many pairs the right answer scored above the wrong one, the same, and below it."""

    above: int
    level: int
    below: int

    @classmethod
    def of(cls, scores: Iterable[tuple[float | None, float | None]]) -> Self:
        """Count pairs of a right and a wrong answer's score. One with an ungraded answer is left out."""
        gaps = [right - wrong for right, wrong in scores if right is not None and wrong is not None]
        return cls(sum(gap > 0 for gap in gaps), gaps.count(0), sum(gap < 0 for gap in gaps))

    @property
    def count(self) -> int:
        return self.above + self.level + self.below

    @property
    def beats_chance(self) -> bool:
        """The sign test must be significant, and the right answer must lead in at least half of all pairs."""
        untied = self.above + self.below
        as_good_by_luck = sum(math.comb(untied, wins) for wins in range(self.above, untied + 1)) / 2**untied
        return as_good_by_luck < _SIGNIFICANCE and 2 * self.above >= self.count

    def __str__(self) -> str:
        return f"above in {self.above} of {self.count} pairs, level in {self.level} and below in {self.below}"
