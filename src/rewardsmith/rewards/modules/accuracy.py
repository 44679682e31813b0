"""The `accuracy` reward, which compares the final answer with the gold."""

from collections.abc import Sequence

from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import Grade, Traits
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.golds import MathReward


class Accuracy(MathReward):
    """1 when the final answer equals the gold, as a number, a formula, a choice, a date or text, else 0.

    Columns: `answer`, else `solution`.
    """

    type = "accuracy"

    @property
    def traits(self) -> Traits:
        return Traits(role="correctness")

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        grades = []
        for verdict in self.verdicts(episodes):
            score = None if verdict.correct is None else float(verdict.correct)
            grades.append(Grade(score, verdict.why))
        return grades
