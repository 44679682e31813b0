"""The `format` reward, which checks a completion's reasoning and answer tags."""

from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import Grade, Reward, Traits
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.layout import layout_fault


class Format(Reward):
    """1 when the completion follows the recipe's layout exactly, with reasoning and an answer, else 0."""

    type = "format"

    @property
    def traits(self) -> Traits:
        return Traits(pays_for_layout=True)

    def grade_one(self, episode: Episode, context: Context) -> Grade:
        fault = layout_fault(episode.completion)
        if fault:
            return Grade(0.0, fault)
        return Grade(1.0, "the layout is right")
