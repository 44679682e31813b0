from collections.abc import Sequence

from rewardsmith.rewards.base import Context, Grade, Sample
from rewardsmith.rewards.golds import MathReward


class Accuracy(MathReward):
    """1 when the final answer equals the gold, as a number, a formula, a choice, a date or text, else 0."""

    type = "accuracy"
    role = "correctness"

    def grade(self, samples: Sequence[Sample], context: Context) -> list[Grade]:
        return [
            Grade(None if verdict.correct is None else float(verdict.correct), verdict.why)
            for verdict in self.verdicts(samples)
        ]
