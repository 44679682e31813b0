"""The `python` reward, which calls a user's own TRL-style reward function."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, PositiveFloat

from rewardsmith.answers.gold import gold_text
from rewardsmith.answers.kinds import spellings
from rewardsmith.episodes import Episode
from rewardsmith.errors import InputError
from rewardsmith.rewards import verl
from rewardsmith.rewards.base import Columns, Grade, Reward, Traits
from rewardsmith.rewards.caller import DEFAULT_TIMEOUT_S, Caller
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.golds import aliases_in
from rewardsmith.user_code.loading import Reference, check_function_file, function_file, load_function

_FROM_THE_TRAINER = {
    "prompts",
    "completions",
    "completion_ids",
    "trainer_state",
    "log_metric",
    "log_extra",
    "responses",
    "cut_off",
    "environments",
}
_GOLD_COLUMNS = ("answer", "solution", "output", "ground_truth", "gold", "label", "target", "reference", "expected")
_VERL_GOLD_COLUMNS = ("reward_model", "ground_truth", *(name for name in _GOLD_COLUMNS if name != "ground_truth"))
_GOLD_WORDS = re.compile(
    "answer|solution|output|ground_truth|gold|label|^(?:target|reference|expected|result|query|sql)s?$", re.IGNORECASE
)


class Python(Reward):
    """The score that your own function returns. It is a TRL reward function, or verl's `compute_score`.

    Columns: those that the function names as parameters; with **kwargs, all.
    """

    type = "python"
    speed_options: ClassVar[set[str]] = {"threaded", "per_completion", "timeout_s", "has_gold"}

    function: Reference
    """`file.py:name` or `package.module:name`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Constant keyword arguments for the function."""
    gold_column: str | None = None
    """Where `check` and `audit` find the right answers. Default: a column with a usual name, such as `answer`."""
    has_gold: bool = True
    """Set it to false if no column holds a right answer, as when `ground_truth` specifies a constraint."""
    threaded: bool = False
    """Call a slow function in a thread, during generation. It must not use Unix signals, which math-verify does."""
    per_completion: bool = False
    """The function scores each completion independently, so it may be given part of a group. Implies `threaded`."""
    timeout_s: PositiveFloat = DEFAULT_TIMEOUT_S
    """The time limit for one call, in seconds. A batch that exceeds it is graded again, one group at a time."""

    @property
    def traits(self) -> Traits:
        return Traits(compares="perhaps", is_built_in=False, is_costly=True, sees_raw_text=True)

    @property
    def asks_for_token_ids(self) -> bool:
        return "completion_ids" in self._caller().parameters

    @property
    def reads_environment(self) -> bool:
        return "environments" in self._caller().parameters

    @property
    def resource(self) -> int | None:
        """A threaded or async function shares its resource with no other reward."""
        return id(self) if self.is_slow else None

    @property
    def is_slow(self) -> bool:
        return self.threaded or self.per_completion or self.is_reentrant

    @property
    def is_reentrant(self) -> bool:
        return inspect.iscoroutinefunction(load_function(self.function))

    @property
    def grades_alone(self) -> bool:
        return self.per_completion or self._is_verls

    @property
    def code_file(self) -> Path | None:
        return function_file(self.function)

    @property
    def columns(self) -> Columns:
        required: list[tuple[str, ...]] = [(name,) for name in self._parameters_from_columns()]
        if self.gold_column:
            required.insert(0, (self.gold_column,))
        elif self._is_verls and "ground_truth" in self._caller().parameters:
            required.append(_VERL_GOLD_COLUMNS)
        return Columns(required, anything=True)

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        _, gold = self._gold_in(row)
        is_several = isinstance(gold, list | Mapping)
        return list(dict.fromkeys([*spellings(gold), *(aliases_in(gold)[:1] if is_several else ())]))

    def gold_is_a_guess(self, row: Mapping[str, Any]) -> bool:
        column, gold = self._gold_in(row)
        is_structured = gold_text(gold).startswith(("{", "[{"))
        return not self.gold_column and (is_structured or column not in ("answer", "solution"))

    def _gold_in(self, row: Mapping[str, Any]) -> tuple[str | None, object]:
        """Return the likeliest column that holds a gold, and that gold."""
        for column in self._gold_columns() if self.has_gold else ():
            gold = verl.ground_truth_in(row, [column])
            if gold_text(gold):
                return column, gold
        return None, None

    def _gold_columns(self) -> Sequence[str]:
        """Return the columns that may hold the gold, likeliest first."""
        if self.gold_column:
            return [self.gold_column]
        if self._is_verls:
            return _VERL_GOLD_COLUMNS
        return [*filter(_GOLD_WORDS.search, self._parameters_from_columns()), *_GOLD_COLUMNS]

    def _parameters_from_columns(self) -> list[str]:
        supplied = {*self.kwargs, *(verl.SUPPLIED if self._is_verls else _FROM_THE_TRAINER)}
        names = []
        for name, parameter in inspect.signature(load_function(self.function)).parameters.items():
            is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if parameter.default is parameter.empty and not is_variadic and name not in supplied:
                names.append(name)
        return names

    @property
    def _is_verls(self) -> bool:
        return verl.is_compute_score(load_function(self.function))

    def check_files(self) -> None:
        check_function_file(self.function)

    def prepare(self) -> None:
        """Load the function, and refuse a signature that cannot take a batch by keyword."""
        caller = self._caller()
        parameters = caller.parameters
        for name in ("prompt", "completion"):
            if name in parameters and name not in self.kwargs and not self._is_verls:
                raise InputError(f"{self.function} takes `{name}`, but is given a whole batch. Take `{name}s`, a list.")
        if any(parameter.kind is parameter.POSITIONAL_ONLY for parameter in parameters.values()):
            raise InputError(f"{self.function} has positional-only parameters, but is called by keyword. Remove the /.")
        if caller.takes_any_keyword:
            return
        needed = list(self.kwargs)
        if parameters.keys().isdisjoint({"completion_ids", "responses", "solution_str"}):
            needed.insert(0, "completions")
        for name in needed:
            if name not in parameters:
                raise InputError(f"{self.function} has no parameter {name!r}. Add it, or add **kwargs.")

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        return self._caller().grade(episodes, context)

    def _caller(self) -> Caller:
        return Caller(
            load_function(self.function),
            self.function,
            self.kwargs,
            self.timeout_s,
            self._gold_columns(),
            self.threaded or self.per_completion,
        )
