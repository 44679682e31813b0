"""The options shared by rewards that read a gold."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import PositiveFloat

from rewardsmith.answers.evidence import Evidence, question_in
from rewardsmith.answers.kinds import Gold, read_gold, spellings
from rewardsmith.answers.matching import match_answers
from rewardsmith.answers.verdicts import Verdict
from rewardsmith.rewards.base import Need, Reward, Row, Sample


class GoldReward(Reward):
    reads = "`answer`, else `solution`"

    column: str | None = None
    """The column that holds the gold. Default: `answer`, else `solution`."""

    def needs(self) -> list[Need]:
        return [(self.column,) if self.column else ("answer", "solution")]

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
    def lane(self) -> str:
        return "math workers"

    def verdicts(self, samples: Sequence[Sample]) -> list[Verdict]:
        completions = [sample.completion for sample in samples]
        return match_answers(completions, [self._read_gold(sample) for sample in samples], self.timeout_s)

    def _read_gold(self, sample: Sample) -> Gold:
        row, name, question = sample.row, self.column_in(sample.row), question_in(sample.prompt)
        evidence = Evidence(question, row.survey(name)) if isinstance(row, Row) else Evidence(question)
        return read_gold(row.get(name), evidence)
