"""The `cosine` reward, which scales a right or a wrong answer's score by its length."""

import math
from collections.abc import Sequence
from typing import Self

from pydantic import PositiveInt, model_validator

from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import Grade, Traits
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.golds import MathReward


class Cosine(MathReward):
    """A cosine schedule over the length in tokens: short right answers score highest, and short wrong ones lowest.

    Columns: `answer`, else `solution`.
    """

    type = "cosine"

    max_len: PositiveInt | None = None
    """The length in tokens beyond which the score stops changing. Default: the recipe's `max_completion_length`."""
    max_value_correct: float = 1.0
    """The score of a right answer of 0 tokens."""
    min_value_correct: float = 0.5
    """The score of a right answer of `max_len` tokens."""
    max_value_wrong: float = -0.5
    """The score of a wrong answer of `max_len` tokens."""
    min_value_wrong: float = -1.0
    """The score of a wrong answer of 0 tokens."""

    @model_validator(mode="after")
    def _right_beats_wrong(self) -> Self:
        if self._lowest_right < max(self.min_value_wrong, self.max_value_wrong):
            raise ValueError("a wrong answer could outscore a right one. Put both *_correct values above *_wrong.")
        return self

    @property
    def traits(self) -> Traits:
        return Traits(full_marks=self._lowest_right, is_penalty=self._lowest_right <= 0, counts_tokens=True)

    @property
    def _lowest_right(self) -> float:
        return min(self.min_value_correct, self.max_value_correct)

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        max_len = self.max_len or context.max_completion_length
        grades = []
        for episode, verdict in zip(episodes, self.verdicts(episodes), strict=True):
            score = None
            if verdict.correct is not None:
                score = self._score(verdict.correct, min(episode.tokens / max_len, 1))
            grades.append(Grade(score, f"{verdict.why}; {episode.tokens} of {max_len} tokens"))
        return grades

    def _score(self, is_correct: bool, share_of_max_len: float) -> float:
        if is_correct:
            short, long = self.max_value_correct, self.min_value_correct
        else:
            short, long = self.min_value_wrong, self.max_value_wrong
        shortness = (1 + math.cos(math.pi * share_of_max_len)) / 2
        return long + (short - long) * shortness
