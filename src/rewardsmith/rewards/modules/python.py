import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveFloat

from rewardsmith.answers.kinds import spellings
from rewardsmith.errors import InputError
from rewardsmith.rewards.base import Context, Grade, Need, Reward, Sample
from rewardsmith.rewards.caller import DEFAULT_TIMEOUT_S, Caller
from rewardsmith.rewards.functions import check_function_file, function_file, load_function, locate_function

_FROM_THE_TRAINER = {"prompts", "completions", "completion_ids", "trainer_state", "log_metric", "log_extra"}
_GOLD_COLUMNS = ("answer", "solution", "output", "ground_truth", "gold", "label", "target", "reference", "expected")
_GOLD_WORDS = re.compile("|".join((*_GOLD_COLUMNS[:6], "^(?:target|reference|expected|result)s?$")), re.IGNORECASE)


class Python(Reward):
    """What your own TRL-style reward function returns."""

    type = "python"
    reads = "those that the function names as parameters; with **kwargs, all"
    needs_whole_groups = True  # Nothing shows whether the function compares completions.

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
    def lane(self) -> int | None:
        return id(self) if self.threaded or inspect.iscoroutinefunction(load_function(self.function)) else None

    @property
    def is_users_code(self) -> bool:
        return True

    @property
    def code_file(self) -> Path | None:
        return function_file(self.function)

    @property
    def speed_options(self) -> set[str]:
        return {"threaded", "timeout_s"}

    def needs(self) -> list[Need]:
        gold: list[Need] = [(self.gold_column,)] if self.gold_column else []
        return gold + [
            (name,)
            for name, parameter in self._caller().parameters.items()
            if parameter.default is parameter.empty
            and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            and name not in {*_FROM_THE_TRAINER, *self.kwargs}
        ]

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        named = [name for (name,) in self.needs()]
        likely = [name for name in named if _GOLD_WORDS.search(name)] + list(_GOLD_COLUMNS)
        columns = [self.gold_column] if self.gold_column else likely
        return next(filter(None, (spellings(row.get(name)) for name in columns)), [])

    def check_files(self) -> None:
        check_function_file(self.function)

    def prepare(self) -> None:
        parameters = self._caller().parameters
        for name in {"prompt", "completion"} & parameters.keys() - self.kwargs.keys():
            raise InputError(f"{self.function} takes `{name}`, but is given a whole batch. Take `{name}s`, a list.")
        if any(parameter.kind is parameter.POSITIONAL_ONLY for parameter in parameters.values()):
            raise InputError(f"{self.function} has positional-only parameters, but is called by keyword. Remove the /.")
        if not self._caller().takes_any_keyword:
            for name in ("completions", *self.kwargs):
                if name not in parameters and (name in self.kwargs or "completion_ids" not in parameters):
                    raise InputError(f"{self.function} has no parameter {name!r}. Add it, or add **kwargs.")

    def grade(self, samples: Sequence[Sample], context: Context) -> list[Grade]:
        return self._caller().grade(samples, context)

    def _caller(self) -> Caller:
        return Caller(load_function(self.function), self.function, self.kwargs, self.timeout_s)
