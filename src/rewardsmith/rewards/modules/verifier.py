from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr, model_validator

from rewardsmith.answers.gold import gold_text
from rewardsmith.answers.kinds import spellings
from rewardsmith.errors import read_text
from rewardsmith.options import Location
from rewardsmith.rewards.base import Context, Grade, Need, Reward, Role, Sample
from rewardsmith.rewards.caller import Caller
from rewardsmith.synth.load import RewardFn, load_source
from rewardsmith.synth.synthesis import DEFAULT_FIELDS, SynthOptions


class Verifier(SynthOptions, Reward):
    """What a synthesized verifier returns: 1 when the final answer equals the gold, else 0."""

    type = "verifier"
    role = "correctness"
    reads = "the file's own field, else `output`, `answer` or `solution`"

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
    def usual_role(self) -> Role:
        return "shaping" if self._checks_only_shape() else "correctness"

    @property
    def is_users_code(self) -> bool:
        return bool(self.path) and self._constant("FIELD") is None

    @property
    def code_file(self) -> Path | None:
        return Path(self.path) if self.path else None

    @property
    def lane(self) -> str | None:
        return None if self.is_users_code else "math workers"

    def adopt(self, source: str) -> None:
        """Use this verifier, for want of a `path`. It is kept as text, so that it reaches any rank and any pickle."""
        self._source = source

    def needs(self) -> list[Need]:
        if self.path and self._checks_only_shape():
            return []
        own = self._constant("FIELD") if self.path else None
        return [(self.column,) if self.column else (own, "answer") if isinstance(own, str) else DEFAULT_FIELDS]

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        return spellings(self._gold(row))

    def check_files(self) -> None:
        if self.path:
            read_text(Path(self.path))

    def prepare(self) -> None:
        if self.path:
            self._function()

    def grade(self, samples: Sequence[Sample], context: Context) -> list[Grade]:
        reasons: list[str] = []
        caller = Caller(self._function(), f"{self.path or self.type}:reward_fn", {"explain": reasons.extend})
        grades = caller.grade([self._as_the_file_reads(sample) for sample in samples], context)
        if len(reasons) != len(grades):  # A file that was written by hand gives none.
            return grades
        # A synthesized one returns None only for a row that it cannot grade.
        return [Grade(grade.score, reason) for grade, reason in zip(grades, reasons, strict=True)]

    def _as_the_file_reads(self, sample: Sample) -> Sample:
        gold, field = self._gold(sample.row), str(self._constant("FIELD") or "answer")
        row = {**sample.row, "completion_finished": sample.completion.finished, "answer": gold, field: gold}
        # Our text has the `<think>` that a chat template opened, which the file could not know of.
        text = sample.completion.text
        output = text if isinstance(sample.output, str) else [{"role": "assistant", "content": text}]
        return replace(sample, row=row, output=output)

    def _gold(self, row: Mapping[str, Any]) -> object:
        return next(filter(gold_text, (row.get(column) for need in self.needs() for column in need)), None)

    def _checks_only_shape(self) -> bool:
        return bool(self._constant("SHAPE_ONLY")) if self.path else self.shape_only

    def _constant(self, name: str) -> object:
        return self._function().constant(name) if self.path or self._source else None

    def _function(self) -> RewardFn:
        if self._source is None:
            assert self.path, "whoever loads a recipe supplies its verifiers"
            self._source = read_text(Path(self.path))  # Once: an edit must not change a run that is under way.
        return load_source(self._source, self.path)
