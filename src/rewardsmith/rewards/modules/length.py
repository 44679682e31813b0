"""The `length` reward, which favours the shorter of a group's right answers."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import Grade, Traits
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.golds import MathReward


class Length(MathReward):
    """From 0.5 for a group's shortest completion to -0.5 for its longest, in tokens; at most 0 when wrong.

    Columns: `answer`, else `solution`.
    """

    type = "length"

    @property
    def traits(self) -> Traits:
        return Traits(full_marks=0.5, is_penalty=True, counts_tokens=True, compares="always")

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        # In a file without prompts, all episodes are one group, and only the golds tell the problems apart.
        groups = [(episode.group, repr(self.gold(episode.row))) for episode in episodes]
        lengths: dict[Hashable, list[int]] = defaultdict(list)
        for group, episode in zip(groups, episodes, strict=True):
            lengths[group].append(episode.tokens)
        ranges = {group: (min(tokens), max(tokens)) for group, tokens in lengths.items()}

        grades = []
        for group, episode, verdict in zip(groups, episodes, self.verdicts(episodes), strict=True):
            shortest, longest = ranges[group]
            score = _score(verdict.correct, episode.tokens, shortest, longest)
            grades.append(Grade(score, f"{verdict.why}; {episode.tokens} tokens in a group of {shortest} to {longest}"))
        return grades


def _score(is_correct: bool | None, tokens: int, shortest: int, longest: int) -> float | None:
    if is_correct is None:
        return None
    if longest == shortest:
        return 0.0
    brevity = 0.5 - (tokens - shortest) / (longest - shortest)
    return brevity if is_correct else min(brevity, 0.0)
