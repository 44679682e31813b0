"""One entry under `rewards:`: a reward module, and how its score enters the total."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, NonNegativeInt, Tag, model_validator

from rewardsmith.errors import Faults, InputError, suggest
from rewardsmith.options import Options
from rewardsmith.rewards.base import Column, Context, Grade, Reward, Role, Sample
from rewardsmith.rewards.failures import grade_and_settle
from rewardsmith.rewards.registry import reward_types


class Ramp(Options):
    """A weight that moves linearly from `start` to `end`, and stays level outside those steps."""

    start: float
    end: float
    start_step: NonNegativeInt = 0
    end_step: NonNegativeInt

    @model_validator(mode="after")
    def _steps_are_in_order(self) -> Self:
        if self.end_step <= self.start_step:
            raise ValueError(f"end_step is {self.end_step}. Make it larger than start_step, {self.start_step}.")
        return self

    def at(self, step: int) -> float:
        progress = min(max((step - self.start_step) / (self.end_step - self.start_step), 0), 1)
        return self.start + (self.end - self.start) * progress


Weight = Annotated[
    Annotated[float, Tag("Number")] | Annotated[Ramp, Tag("Ramp")],
    Discriminator(lambda weight: "Ramp" if isinstance(weight, Mapping | Ramp) else "Number"),
]


class Placement(Options):
    """The keys that every reward takes, beside its own options."""

    type: str | None = None
    """The reward module. Default: the entry's name."""
    weight: Weight = 1.0
    """A number, or a linear ramp: {start, end, start_step, end_step}."""
    requires: str | None = None
    """Pay only when this other reward got full marks, and 0 otherwise."""
    tasks: list[str] | None = Field(default=None, min_length=1)
    """Apply only to rows whose `task` is listed."""
    role: Role | None = None
    """`correctness` rewards define accuracy; `shaping` rewards do not. Default: set by the type."""
    full_marks: float | None = None
    """The score that counts as right. Default: set by the type."""


@dataclass(frozen=True)
class Term:
    name: str
    reward: Reward
    placement: Placement

    @classmethod
    def parse(cls, name: str, entry: Mapping[str, Any], where: str) -> Self:
        where = f"{where}{name}."
        if not re.fullmatch(r"[\w-]+", name):
            raise InputError(f"{where[:-1]}: a reward's name appears in metrics. Use letters, digits, _ and - only.")
        with Faults() as faults:
            ours = {key: entry[key] for key in entry if key in Placement.model_fields}
            placement = Placement.salvage(ours, where, faults) or Placement()
            kind = placement.type or name
            if kind not in reward_types():
                own_name = "" if "type" in entry else " For a name of your own, add `type:`."
                raise InputError(f"{where[:-1]}: unknown reward {kind!r}. {suggest(kind, reward_types())}{own_name}")
            options = {key: entry[key] for key in entry if key not in ours}
            term = cls(name, reward_types()[kind].parse(options, where, Placement.model_fields), placement)

        negative = min(term.weight_at(0), term.weight_at(10**12)) < 0
        if negative and term.reward.full_marks <= 0:
            raise InputError(
                f"{where}weight: {kind} already scores below 0, so a negative weight would reward what it punishes. "
                "Use a positive weight."
            )
        if placement.requires and (negative or term.reward.is_penalty or term.full_marks <= 0):
            raise InputError(
                f"{where}requires: {name} is a penalty, and gating it would punish right answers alone. "
                "Remove `requires`."
            )
        return term

    @cached_property
    def role(self) -> Role:
        return self.placement.role or self.reward.usual_role

    @cached_property
    def full_marks(self) -> float:
        return self.reward.passing_score if self.placement.full_marks is None else self.placement.full_marks

    def has_full_marks(self, score: float) -> bool:
        return score >= self.full_marks - 1e-9

    def passes(self, grade: Grade) -> bool:
        return grade.score is not None and not grade.failure and self.has_full_marks(grade.score)

    def grade(self, samples: Sequence[Sample], context: Context) -> list[Grade]:
        """Grade with this reward alone, ignoring its `requires` gate."""
        if not samples:
            return []
        is_correctness, is_negated = self.role == "correctness", self.weight_at(context.step) < 0
        return grade_and_settle(self.reward, samples, context, is_correctness, lower_is_better=is_negated)

    def weight_at(self, step: int) -> float:
        weight = self.placement.weight
        return weight if isinstance(weight, float) else weight.at(step)

    def applies_to(self, task: object) -> bool:
        return self.placement.tasks is None or (task is not None and str(task).strip() in self.placement.tasks)

    def check_table(self, columns: Collection[str], column: Column, tasks: Sequence[object], data: str) -> None:
        """`column` covers all rows of the table called `data`, and `tasks` holds each one's task."""
        applies = list(map(self.applies_to, tasks))
        needs = self.reward.needs() if any(applies) else []
        for need in needs + ([("task",)] if self.placement.tasks else []):
            if not any(name in columns for name in need):
                fix = "Set its `column` option" if need in needs and hasattr(self.reward, "column") else "Add it"
                raise InputError(
                    f"reads the column {' or '.join(map(repr, need))}, but {data} has values only in: "
                    f"{', '.join(sorted(columns)) or 'none'}. {fix}."
                )
        if any(applies):
            self.reward.check_data(lambda name: compress(column(name), applies))

    def placed(self, **keys: Any) -> Self:
        """The same reward, with other values for some of the keys that every reward takes."""
        return replace(self, placement=self.placement.model_copy(update=keys))

    def settings(self) -> dict[str, Any]:
        """The entry with its defaults filled in, as a recipe would hold it."""
        implied = {"type": self.reward.type, "role": self.role, "full_marks": self.full_marks}
        return implied | self.placement.model_dump(exclude_none=True) | self.reward.model_dump(exclude_none=True)
