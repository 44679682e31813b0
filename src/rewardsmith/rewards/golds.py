"""The base classes of the rewards that compare an answer with its row's gold."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import PositiveFloat

from rewardsmith.answers.evidence import Evidence, question_in
from rewardsmith.answers.gold import gold_text
from rewardsmith.answers.kinds import Gold, read_gold, spellings
from rewardsmith.answers.matching import match_answers
from rewardsmith.answers.verdicts import Verdict
from rewardsmith.episodes import Episode, Row
from rewardsmith.programs.cells import load_literal
from rewardsmith.rewards.base import Columns, Reward


class GoldReward(Reward):
    """A reward that reads a gold from one column."""

    column: str | None = None
    """The column that holds the gold. Default: `answer`, else `solution`."""

    @property
    def columns(self) -> Columns:
        if self.column:
            return Columns([(self.column,)])
        return Columns([("answer", "solution")])

    def gold(self, row: Mapping[str, Any]) -> object:
        return row.get(self.column_in(row))

    def column_in(self, row: Mapping[str, Any]) -> str:
        """Return the name of the column that holds this row's gold."""
        if self.column:
            return self.column
        answer = row.get("answer")
        if answer is not None and str(answer).strip():
            return "answer"
        return "solution"

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        return spellings(self.gold(row))


def aliases_in(gold: object) -> list[str]:
    """Return the texts that a gold allows. A list of texts holds alternatives, and any other value is one answer."""
    if isinstance(gold, str) and gold.startswith(("['", '["')):
        with suppress(ValueError):  # A CSV file holds a list as text.
            gold = load_literal(gold)
    if isinstance(gold, Mapping):  # As in TriviaQA, SQuAD and Search-R1.
        gold = next((gold[key] for key in ("aliases", "text", "target") if isinstance(gold.get(key), list)), gold)
    if isinstance(gold, list | tuple) and all(isinstance(alias, str) for alias in gold):
        return list(dict.fromkeys(alias.strip() for alias in gold if alias.strip()))
    text = gold_text(gold)
    return [text] if text else []


class MathReward(GoldReward):
    """A reward that depends on whether the final answer equals the gold."""

    timeout_s: PositiveFloat = 5.0
    """CPU seconds for one symbolic comparison. An answer that needs more is wrong."""

    @property
    def resource(self) -> str:
        return "math workers"

    def verdicts(self, episodes: Sequence[Episode]) -> list[Verdict]:
        completions = [episode.completion for episode in episodes]
        golds = [self._read_gold(episode) for episode in episodes]
        return match_answers(completions, golds, self.timeout_s)

    def _read_gold(self, episode: Episode) -> Gold:
        """The question, and the other golds of a table's column, show what kind of answer a gold is."""
        row = episode.row
        column = self.column_in(row)
        question = question_in(episode.problem.prompt)
        evidence = Evidence(question, row.survey(column)) if isinstance(row, Row) else Evidence(question)
        return read_gold(row.get(column), evidence)
