"""The options shared by rewards that read a gold."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import PositiveFloat

from rewardsmith.answers.gold import spellings
from rewardsmith.answers.matching import Verdict, match_answers
from rewardsmith.rewards.base import Need, Reward, Sample


class GoldReward(Reward):
    reads = "`answer`, else `solution`"

    column: str | None = None
    """The column that holds the gold. Default: `answer`, else `solution`."""

    def needs(self) -> list[Need]:
        return [(self.column,) if self.column else ("answer", "solution")]

    def gold(self, row: Mapping[str, Any]) -> object:
        cells = (row.get(column) for column in self.needs()[0])
        return next((cell for cell in cells if cell is not None and str(cell).strip()), None)

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        return spellings(self.gold(row))


class MathReward(GoldReward):
    timeout_s: PositiveFloat = 5.0
    """CPU seconds for one symbolic comparison. An answer that needs more is wrong."""

    @property
    def lane(self) -> str:
        return "math workers"

    def verdicts(self, samples: Sequence[Sample]) -> list[Verdict]:
        completions = [sample.completion for sample in samples]
        return match_answers(completions, [self.gold(sample.row) for sample in samples], self.timeout_s)
