"""The base classes of the rewards that compare an answer with its row's gold."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import PositiveFloat

from rewardsmith.answers.choices import CHOICES, Choices, match_choice, read_choices, right_option
from rewardsmith.answers.evidence import Evidence, question_in
from rewardsmith.answers.gold import gold_text, with_commas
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
            return Columns([(self.column,)], [CHOICES])
        return Columns([("answer", "solution")], [CHOICES])

    def gold(self, row: Mapping[str, Any]) -> object:
        """Where the row has options, its gold is the right one's letter and text, or None if it names none."""
        if row.get(CHOICES) is None:
            return row.get(self.column_in(row))
        choices, right = self.choice(row)
        return f"{choices.letters[right]}. {choices.texts[right]}" if choices and right is not None else None

    def choice(self, row: Mapping[str, Any]) -> tuple[Choices | None, int | None]:
        """Return a row's options and the index of the right one. Each is None if it cannot be read."""
        choices, column = read_choices(row.get(CHOICES)), self.column_in(row)
        reading = row.survey(column).choice_reading if isinstance(row, Row) else ""
        return choices, right_option(row.get(column), choices, reading) if choices else None

    def column_in(self, row: Mapping[str, Any]) -> str:
        """Return the name of the column that holds this row's gold."""
        if self.column:
            return self.column
        answer = row.get("answer")
        if answer is not None and str(answer).strip():
            return "answer"
        return "solution"

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        choices, right = self.choice(row) if row.get(CHOICES) is not None else (None, None)
        return [choices.letters[right]] if choices and right is not None else spellings(self.gold(row))


def aliases_in(gold: object) -> list[str]:
    """Return the texts that a gold allows. A list of texts holds alternatives, and any other value is one answer."""
    if isinstance(gold, str) and gold.startswith(("['", '["')):
        with suppress(ValueError):  # A CSV file holds a list as text.
            gold = load_literal(with_commas(gold))
    if isinstance(gold, Mapping):  # As in TriviaQA, SQuAD and Search-R1.
        main = [gold["value"]] if isinstance(gold.get("value"), str) else []
        gold = next(
            (main + gold[key] for key in ("aliases", "text", "target") if isinstance(gold.get(key), list)), gold
        )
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
        open_ended = [episode for episode in episodes if episode.row.get(CHOICES) is None]
        completions = [episode.completion for episode in open_ended]
        matched = iter(match_answers(completions, list(map(self._read_gold, open_ended)), self.timeout_s))
        return [
            next(matched) if episode.row.get(CHOICES) is None else self._match_choice(episode) for episode in episodes
        ]

    def _match_choice(self, episode: Episode) -> Verdict:
        choices, right = self.choice(episode.row)
        if not choices:
            return Verdict(None, "the row's options are not a list of 2 to 26 texts")
        if right is None:
            gold = episode.row.get(self.column_in(episode.row))
            return Verdict(None, f"the gold {gold!r:.60} names none of the {len(choices.texts)} options")
        return match_choice(episode.completion, choices, right, question_in(episode.problem.prompt))

    def _read_gold(self, episode: Episode) -> Gold:
        """The question, and the other golds of a table's column, show what kind of answer a gold is."""
        row = episode.row
        column = self.column_in(row)
        question = question_in(episode.problem.prompt)
        evidence = Evidence(question, row.survey(column)) if isinstance(row, Row) else Evidence(question)
        return read_gold(row.get(column), evidence)
