"""The `environment` reward, which passes on what an episode's environment paid."""

from collections.abc import Sequence

from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import NOT_APPLICABLE, Grade, Reward, Traits
from rewardsmith.rewards.context import Context


class EnvironmentReward(Reward):
    """What the episode's environment paid: the sum of its steps' rewards, or its `get_reward()`."""

    type = "environment"

    @property
    def traits(self) -> Traits:
        return Traits(blames_the_completion=True)

    @property
    def reads_environment(self) -> bool:
        return True

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        grades = []
        for episode in episodes:
            payment = episode.payment
            if payment is None:
                grades.append(NOT_APPLICABLE)
            else:
                grades.append(Grade(payment.amount, payment.why, failure="error" if payment.amount is None else None))
        return grades
