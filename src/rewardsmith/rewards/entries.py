"""One entry under `rewards:`: a reward module, and how its score enters the total."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, NonNegativeInt, Tag, model_validator

from rewardsmith.episodes import Episode
from rewardsmith.errors import Faults, InputError, suggest
from rewardsmith.options import Options
from rewardsmith.rewards.base import Cells, Grade, Reward, Role, Traits
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.failures import grade_and_settle
from rewardsmith.rewards.registry import reward_types


class Ramp(Options):
    """A weight schedule: linear from `start` to `end` between the two steps, and constant before and after."""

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
        progress = (step - self.start_step) / (self.end_step - self.start_step)
        progress = min(max(progress, 0), 1)
        return self.start + (self.end - self.start) * progress


Weight = Annotated[
    Annotated[float, Tag("Number")] | Annotated[Ramp, Tag("Ramp")],
    Discriminator(lambda weight: "Ramp" if isinstance(weight, Mapping | Ramp) else "Number"),
]


class EntryOptions(Options):
    """The keys that every reward takes, beside its own options."""

    type: str | None = None
    """The reward module. Default: the entry's name."""
    weight: Weight = 1.0
    """A number, or a linear schedule over optimizer steps: {start, end, start_step, end_step}."""
    requires: str | None = None
    """The name of another reward. This one scores 0 unless that one got full marks."""
    tasks: list[str] | None = Field(default=None, min_length=1)
    """Apply only to rows whose `task` is listed."""
    role: Role | None = None
    """`correctness` rewards define accuracy; `shaping` rewards do not. Default: set by the type."""
    full_marks: float | None = None
    """The score that counts as right. Default: set by the type."""


@dataclass(frozen=True)
class RewardEntry:
    """A reward under the name that the recipe gives it, with its weight, its gate and its tasks."""

    name: str
    reward: Reward
    options: EntryOptions

    @classmethod
    def parse(cls, name: str, keys: Mapping[str, Any], where: str) -> Self:
        """Build an entry from its keys in a recipe. `where` starts each error message."""
        where = f"{where}{name}."
        if not re.fullmatch(r"[\w-]+", name):
            raise InputError(f"{where[:-1]}: a reward's name appears in metrics. Use letters, digits, _ and - only.")
        shared = {key: value for key, value in keys.items() if key in EntryOptions.model_fields}
        specific = {key: value for key, value in keys.items() if key not in shared}
        with Faults() as faults:
            with faults.collecting():
                options = EntryOptions.parse(shared, where)
            reward = _type_of(name, keys, where).parse(specific, where, EntryOptions.model_fields)
        entry = cls(name, reward, options)
        entry._refuse_inverted_incentives(where)
        return entry

    def _refuse_inverted_incentives(self, where: str) -> None:
        """Refuse a weight or a gate under which a worse answer would earn more."""
        is_negative = min(self.weight_at(0), self.weight_at(10**12)) < 0  # A ramp is lowest at one of its ends.
        if is_negative and self.traits.is_penalty and self.traits.full_marks <= 0:
            raise InputError(
                f"{where}weight: {self.reward.type} already scores below 0, so a negative weight would reward what it "
                "punishes. Use a positive weight."
            )
        if self.options.requires and (is_negative or self.traits.is_penalty or self.full_marks <= 0):
            raise InputError(
                f"{where}requires: {self.name} is a penalty, and gating it would punish right answers alone. "
                "Remove `requires`."
            )

    @cached_property
    def traits(self) -> Traits:
        """The traits of the reward itself. The recipe may set another `role` and other `full_marks`."""
        return self.reward.traits

    @cached_property
    def role(self) -> Role:
        return self.options.role or self.traits.role

    @cached_property
    def full_marks(self) -> float:
        if self.options.full_marks is None:
            return self.traits.full_marks
        return self.options.full_marks

    @property
    def needs_whole_groups(self) -> bool:
        """Whether it is given whole groups. One that reads environments is not: those cannot move between ranks."""
        return self.traits.compares != "never" and not self.reward.reads_environment

    @property
    def is_environment_reward(self) -> bool:
        """Whether this is the `environment` reward, which has no score for a row without an environment."""
        return self.traits.is_built_in and self.reward.reads_environment

    def has_full_marks(self, score: float) -> bool:
        return score >= self.full_marks - 1e-9

    def passes(self, grade: Grade) -> bool:
        """Whether the grade has full marks. A completion that made the function fail never passes."""
        return grade.score is not None and not grade.failure and self.has_full_marks(grade.score)

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        """Grade with this reward alone, ignoring its `requires` gate."""
        if not episodes:
            return []
        is_correctness = self.role == "correctness"
        is_negated = self.weight_at(context.step) < 0
        return grade_and_settle(self.reward, episodes, context, is_correctness, lower_is_better=is_negated)

    def weight_at(self, step: int) -> float:
        weight = self.options.weight
        return weight if isinstance(weight, float) else weight.at(step)

    def applies_to(self, task: object) -> bool:
        if self.options.tasks is None:
            return True
        return task is not None and str(task).strip() in self.options.tasks

    def check_table(self, columns: Collection[str], cells: Cells, tasks: Sequence[object], data: str) -> None:
        """Refuse a table that this reward cannot grade. `data` is its name, and `tasks` holds each row's task."""
        applies = list(map(self.applies_to, tasks)) if self.options.tasks else [True] * len(tasks)
        if any(applies):
            for alternatives in self.reward.columns.required:
                _require_column(alternatives, columns, data, self.reward.advice_without(alternatives))
        if self.options.tasks:
            _require_column(["task"], columns, data, "Add it")
        if any(applies):
            self.reward.check_data(lambda name: compress(cells(name), applies))

    def with_options(self, **keys: Any) -> Self:
        """Return the same reward, with other values for some of the keys that every reward takes."""
        return replace(self, options=self.options.model_copy(update=keys))

    def settings(self) -> dict[str, Any]:
        """Return the entry with its defaults filled in, as a recipe would hold it."""
        implied = {"type": self.reward.type, "role": self.role, "full_marks": self.full_marks}
        return implied | self.options.model_dump(exclude_none=True) | self.reward.model_dump(exclude_none=True)


def _type_of(name: str, keys: Mapping[str, Any], where: str) -> type[Reward]:
    kind = str(keys.get("type") or name)
    if kind in reward_types():
        return reward_types()[kind]
    message = f"{where[:-1]}: unknown reward {kind!r}. {suggest(kind, reward_types())}"
    if "type" not in keys:
        message += " For a name of your own, add `type:`."
    raise InputError(message)


def _require_column(alternatives: Sequence[str], columns: Collection[str], data: str, fix: str) -> None:
    if not any(name in columns for name in alternatives):
        raise InputError(
            f"reads the column {' or '.join(map(repr, alternatives))}, but {data} has values only in: "
            f"{', '.join(sorted(columns)) or 'none'}. {fix}."
        )
