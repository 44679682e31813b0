"""The `soft_overlong_punishment` reward, which punishes a completion that nears the length limit."""

from typing import Self

from pydantic import PositiveInt, model_validator

from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import Grade, Reward, Traits
from rewardsmith.rewards.context import Context


class SoftOverlongPunishment(Reward):
    """0, falling to -1 over the last soft_punish_cache tokens before the length limit (DAPO)."""

    type = "soft_overlong_punishment"

    max_completion_len: PositiveInt | None = None
    """The length in tokens at which the score reaches -1. Default: the recipe's `max_completion_length`."""
    soft_punish_cache: PositiveInt | None = None
    """How many tokens before the limit the score starts to fall from 0. Default: a quarter of the limit."""

    @model_validator(mode="after")
    def _cache_fits(self) -> Self:
        if self.max_completion_len and (self.soft_punish_cache or 0) > self.max_completion_len:
            raise ValueError("soft_punish_cache is larger than max_completion_len. Lower it.")
        return self

    @property
    def traits(self) -> Traits:
        return Traits(full_marks=0.0, is_penalty=True, counts_tokens=True)

    def grade_one(self, episode: Episode, context: Context) -> Grade:
        limit = self.max_completion_len or context.max_completion_length
        cache = self.soft_punish_cache or max(limit // 4, 1)
        cache = min(cache, limit)
        free_tokens = limit - cache
        score = max(-1.0, min(0.0, (free_tokens - episode.tokens) / cache))
        return Grade(score, f"{episode.tokens} tokens; the penalty runs from {free_tokens} to {limit}")
