"""The `short_answer` reward, for questions whose answer is a name, a number or a few words, in several spellings."""

from collections.abc import Mapping
from typing import Any, Literal

from rewardsmith.answers.evidence import question_in
from rewardsmith.answers.short_answers import match_aliases
from rewardsmith.answers.short_words import keys_of
from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import Grade, Traits
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.golds import GoldReward, aliases_in


class ShortAnswer(GoldReward):
    """1 when the final answer is one of the gold's aliases, by itself or in a plain sentence, else 0.

    Columns: `answer`, else `solution`: text, or a list of aliases.
    """

    type = "short_answer"

    scoring: Literal["match", "f1"] = "match"
    """`f1` gives a wrong answer partial credit: its word-level F1 with the closest alias."""

    @property
    def traits(self) -> Traits:
        return Traits(role="correctness")

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        return [alias for alias in aliases_in(self.gold(row)) if keys_of(alias)]

    def grade_one(self, episode: Episode, context: Context) -> Grade:
        aliases = aliases_in(self.gold(episode.row))
        if not any(map(keys_of, aliases)):
            return Grade(None, "the row has no gold")
        wants_f1 = self.scoring == "f1"
        match = match_aliases(episode.completion, aliases, question_in(episode.problem.prompt), wants_f1)
        return Grade(match.f1 if wants_f1 else float(match.is_right), match.why)
