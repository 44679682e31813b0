from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import Grade, Reward, Traits
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.layout import LAYOUT_TAGS


class TagCount(Reward):
    """The share of the layout's tags that appear exactly once and in order."""

    type = "tag_count"

    @property
    def traits(self) -> Traits:
        return Traits(pays_for_layout=True)

    def grade_one(self, episode: Episode, context: Context) -> Grade:
        text, tags = episode.completion.text, LAYOUT_TAGS[episode.completion.layout]
        # For each tag's position, the longest run of tags in order that ends with it.
        runs: dict[int, int] = {}
        for position in (text.index(tag) for tag in tags if text.count(tag) == 1):
            runs[position] = 1 + max((run for earlier, run in runs.items() if earlier < position), default=0)
        in_order = max(runs.values(), default=0)
        return Grade(in_order / len(tags), f"{in_order} of {len(tags)} tags appear once and in order")
