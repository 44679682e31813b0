"""The options shared by rewards that read a gold."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import PositiveFloat

from rewardsmith.answers.evidence import Evidence, question_in
from rewardsmith.answers.kinds import Gold, read_gold, spellings
from rewardsmith.answers.matching import match_answers
from rewardsmith.answers.verdicts import Verdict
from rewardsmith.episodes import Episode, Row
from rewardsmith.rewards.base import Columns, Reward


class GoldReward(Reward):
    column: str | None = None
    """The column that holds the gold. Default: `answer`, else `solution`."""

    @property
    def columns(self) -> Columns:
        return Columns([(self.column,) if self.column else ("answer", "solution")])

    def gold(self, row: Mapping[str, Any]) -> object:
        return row.get(self.column_in(row))

    def column_in(self, row: Mapping[str, Any]) -> str:
        has_an_answer = row.get("answer") is not None and str(row["answer"]).strip()
        return self.column or ("answer" if has_an_answer else "solution")

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        return spellings(self.gold(row))


class MathReward(GoldReward):
    timeout_s: PositiveFloat = 5.0
    """CPU seconds for one symbolic comparison. An answer that needs more is wrong."""

    @property
    def resource(self) -> str:
        return "math workers"

    def verdicts(self, episodes: Sequence[Episode]) -> list[Verdict]:
        completions = [episode.completion for episode in episodes]
        return match_answers(completions, [self._read_gold(episode) for episode in episodes], self.timeout_s)

    def _read_gold(self, episode: Episode) -> Gold:
        row, name, question = episode.row, self.column_in(episode.row), question_in(episode.problem.prompt)
        evidence = Evidence(question, row.survey(name)) if isinstance(row, Row) else Evidence(question)
        return read_gold(row.get(name), evidence)
