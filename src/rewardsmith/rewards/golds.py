"""The options shared by rewards that read a gold."""

from collections.abc import Sequence

from pydantic import PositiveFloat

from rewardsmith.answers.matching import Verdict, match_answers
from rewardsmith.rewards.base import Need, Reward, Sample


class GoldReward(Reward):
    reads = "`answer`, else `solution`"

    column: str | None = None
    """The column that holds the gold. Default: `answer`, else `solution`."""

    def needs(self) -> list[Need]:
        return [(self.column,) if self.column else ("answer", "solution")]

    def gold(self, sample: Sample) -> object:
        cells = (sample.row.get(column) for column in self.needs()[0])
        return next((cell for cell in cells if cell is not None and str(cell).strip()), None)


class MathReward(GoldReward):
    timeout_s: PositiveFloat = 5.0
    """CPU seconds for one symbolic comparison. An answer that needs more is wrong."""

    def verdicts(self, samples: Sequence[Sample]) -> list[Verdict]:
        completions = [sample.completion for sample in samples]
        return match_answers(completions, [self.gold(sample) for sample in samples], self.timeout_s)
