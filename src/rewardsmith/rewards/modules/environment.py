"""The `environment` reward, which is the score that an episode's environment gave."""

from collections.abc import Sequence

from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import NOT_APPLICABLE, Grade, Reward, Traits
from rewardsmith.rewards.context import Context


class EnvironmentReward(Reward):
    """The reward that the episode's environment gave: the sum of its steps' rewards, or its `get_reward()`."""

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
