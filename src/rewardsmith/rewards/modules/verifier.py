"""The `verifier` reward, which runs a verifier that `rewardsmith synth` wrote, or one from a user's file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr, model_validator

from rewardsmith.answers.gold import gold_text
from rewardsmith.answers.kinds import spellings
from rewardsmith.episodes import Episode, Turn
from rewardsmith.errors import read_text
from rewardsmith.options import Location
from rewardsmith.rewards.base import Columns, Grade, Reward, Role, Traits
from rewardsmith.rewards.caller import Caller
from rewardsmith.rewards.context import Context
from rewardsmith.synth.load import RewardFn, load_source
from rewardsmith.synth.synthesis import DEFAULT_FIELDS, SynthOptions


class Verifier(SynthOptions, Reward):
    """What a synthesized verifier returns: 1 when the final answer equals the gold, else 0.

    Columns: the file's own field, else `output`, `answer` or `solution`.
    """

    type = "verifier"

    path: Location | None = None
    """A file from `rewardsmith synth`. Without it, one is synthesized from the training data, by the options above."""
    column: str | None = None
    """The column that holds the gold."""

    _source: str | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _a_file_needs_no_synthesis(self) -> Self:
        for name, field in SynthOptions.model_fields.items():
            if self.path and getattr(self, name) != field.default:
                raise ValueError(f"{name} has no effect on a file. Pass it to `rewardsmith synth`, or remove `path`.")
        return self

    @property
    def traits(self) -> Traits:
        role: Role = "shaping" if self._checks_only_shape() else "correctness"
        if self._is_handwritten():
            return Traits(role, compares="perhaps", is_built_in=False, is_costly=True)
        return Traits(role)

    @property
    def columns(self) -> Columns:
        if self.path and self._checks_only_shape():
            return Columns()
        field = self._constant("FIELD") if self.path else None
        names: tuple[str, ...] = DEFAULT_FIELDS
        if self.column:
            names = (self.column,)
        elif isinstance(field, str):
            names = (field, "answer")
        return Columns([names], anything=self._is_handwritten())

    @property
    def code_file(self) -> Path | None:
        return Path(self.path) if self.path else None

    @property
    def resource(self) -> str | None:
        return None if self._is_handwritten() else "math workers"

    @property
    def synthesized_source(self) -> str | None:
        """The code of a verifier that has no `path`, once it has been synthesized."""
        return None if self.path else self._source

    def with_source(self, source: str) -> Self:
        """Return a verifier that runs this code. It is kept as text, so that it reaches any rank and any pickle."""
        verifier = self.model_copy()
        verifier._source = source
        return verifier

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        return spellings(self._gold(row))

    def check_files(self) -> None:
        if self.path:
            read_text(Path(self.path))

    def prepare(self) -> None:
        if self.path:
            self._function()

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        reasons: list[str] = []
        caller = Caller(self._function(), f"{self.path or self.type}:reward_fn", {"explain": reasons.extend})
        grades = caller.grade([self._as_the_file_reads(episode) for episode in episodes], context)
        if len(reasons) != len(grades):  # A file that was written by hand gives none.
            return grades
        # A synthesized one returns None only for a row that it cannot grade.
        return [Grade(grade.score, reason) for grade, reason in zip(grades, reasons, strict=True)]

    def _as_the_file_reads(self, episode: Episode) -> Episode:
        """Return the episode with its gold in the column that the verifier's code reads."""
        gold = self._gold(episode.row)
        field = str(self._constant("FIELD") or "answer")
        row = {**episode.row, "completion_finished": episode.completion.finished, "answer": gold, field: gold}
        # Our text has the `<think>` that a chat template opened, which the file could not know of.
        turn = Turn(episode.completion.text, finished=episode.completion.finished, token_ids=episode.token_ids)
        return episode.with_row(row).with_turn(turn)

    def _gold(self, row: Mapping[str, Any]) -> object:
        for column in self.columns.names:
            if gold_text(row.get(column)):
                return row.get(column)
        return None

    def _is_handwritten(self) -> bool:
        return bool(self.path) and self._constant("FIELD") is None

    def _checks_only_shape(self) -> bool:
        if self.path:
            return bool(self._constant("SHAPE_ONLY"))
        return self.shape_only

    def _constant(self, name: str) -> object:
        """Return a constant of the verifier's code. It is None while there is no code yet."""
        if not self.path and not self._source:
            return None
        return self._function().constant(name)

    def _function(self) -> RewardFn:
        if self._source is None:
            assert self.path, "`ready_to_grade` gives a verifier without a file its source"
            self._source = read_text(Path(self.path))  # Once: an edit must not change a run that is under way.
        return load_source(self._source, self.path)
