"""The `python` reward, which calls a user's own TRL-style reward function."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, PositiveFloat

from rewardsmith.answers.kinds import spellings
from rewardsmith.episodes import Episode
from rewardsmith.errors import InputError
from rewardsmith.rewards.base import Columns, Grade, Reward, Traits
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.user_code import (
    DEFAULT_TIMEOUT_S,
    Caller,
    check_function_file,
    function_file,
    load_function,
    locate_function,
)

_FROM_THE_TRAINER = {"prompts", "completions", "completion_ids", "trainer_state", "log_metric", "log_extra"}
_GOLD_COLUMNS = ("answer", "solution", "output", "ground_truth", "gold", "label", "target", "reference", "expected")
_GOLD_WORDS = re.compile(
    "answer|solution|output|ground_truth|gold|label|^(?:target|reference|expected|result)s?$", re.IGNORECASE
)


class Python(Reward):
    """What your own TRL-style reward function returns.

    Columns: those that the function names as parameters; with **kwargs, all.
    """

    type = "python"
    speed_options: ClassVar[set[str]] = {"threaded", "timeout_s"}

    function: Annotated[str, BeforeValidator(locate_function)]
    """`file.py:name` or `package.module:name`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Constant keyword arguments for the function."""
    gold_column: str | None = None
    """Where `check` and `audit` find the right answers. Default: a column with a usual name, such as `answer`."""
    threaded: bool = False
    """Call a slow function in a thread, beside the other rewards. It cannot use signals there, as math-verify does."""
    timeout_s: PositiveFloat = DEFAULT_TIMEOUT_S
    """Seconds for one call. A batch that needs more is graded again, group by group."""

    @property
    def traits(self) -> Traits:
        return Traits(compares="perhaps", is_built_in=False, is_costly=True, sees_raw_text=True)

    @property
    def resource(self) -> int | None:
        """A threaded or async function shares its resource with no other reward."""
        if self.threaded or inspect.iscoroutinefunction(load_function(self.function)):
            return id(self)
        return None

    @property
    def code_file(self) -> Path | None:
        return function_file(self.function)

    @property
    def columns(self) -> Columns:
        names = [self.gold_column] if self.gold_column else []
        for name, parameter in self._caller().parameters.items():
            is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            is_supplied = name in _FROM_THE_TRAINER or name in self.kwargs
            if parameter.default is parameter.empty and not is_variadic and not is_supplied:
                names.append(name)
        return Columns([(name,) for name in names], anything=True)

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        for column in self._gold_columns():
            answers = spellings(row.get(column))
            if answers:
                return answers
        return []

    def _gold_columns(self) -> list[str]:
        """Return the columns that may hold the gold, likeliest first."""
        if self.gold_column:
            return [self.gold_column]
        parameters = [name for name in self.columns.names if _GOLD_WORDS.search(name)]
        return [*parameters, *_GOLD_COLUMNS]

    def check_files(self) -> None:
        check_function_file(self.function)

    def prepare(self) -> None:
        """Load the function, and refuse a signature that cannot take a batch by keyword."""
        caller = self._caller()
        parameters = caller.parameters
        for name in ("prompt", "completion"):
            if name in parameters and name not in self.kwargs:
                raise InputError(f"{self.function} takes `{name}`, but is given a whole batch. Take `{name}s`, a list.")
        if any(parameter.kind is parameter.POSITIONAL_ONLY for parameter in parameters.values()):
            raise InputError(f"{self.function} has positional-only parameters, but is called by keyword. Remove the /.")
        if caller.takes_any_keyword:
            return
        needed = list(self.kwargs)
        if "completion_ids" not in parameters:
            needed.insert(0, "completions")
        for name in needed:
            if name not in parameters:
                raise InputError(f"{self.function} has no parameter {name!r}. Add it, or add **kwargs.")

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        return self._caller().grade(episodes, context)

    def _caller(self) -> Caller:
        return Caller(load_function(self.function), self.function, self.kwargs, self.timeout_s)
