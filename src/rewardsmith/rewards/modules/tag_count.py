"""The `tag_count` reward, which gives partial credit for the layout's tags."""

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
        text = episode.completion.text
        tags = LAYOUT_TAGS[episode.completion.layout]
        positions = [text.index(tag) for tag in tags if text.count(tag) == 1]
        in_order = _longest_increasing_subsequence(positions)
        return Grade(in_order / len(tags), f"{in_order} of {len(tags)} tags appear once and in order")


def _longest_increasing_subsequence(positions: list[int]) -> int:
    longest_ending_at: dict[int, int] = {}
    for position in positions:
        lengths = [length for earlier, length in longest_ending_at.items() if earlier < position]
        longest_ending_at[position] = 1 + max(lengths, default=0)
    return max(longest_ending_at.values(), default=0)
