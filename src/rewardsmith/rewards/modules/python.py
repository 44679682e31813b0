import asyncio
import inspect
import math
from collections.abc import Sequence
from concurrent.futures import Future
from functools import cache
from threading import Thread
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rewardsmith.errors import InputError
from rewardsmith.rewards.base import Context, Grade, Need, Reward, Sample
from rewardsmith.rewards.functions import load_function, locate_function

_FROM_THE_TRAINER = {"prompts", "completions", "completion_ids", "trainer_state", "log_metric", "log_extra"}


class Python(Reward):
    """What your own TRL-style reward function returns."""

    type = "python"
    reads = "those that the function names as parameters; with **kwargs, all"

    function: Annotated[str, BeforeValidator(locate_function)]
    """`file.py:name` or `package.module:name`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Constant keyword arguments for the function."""

    def needs(self) -> list[Need]:
        return [
            (name,)
            for name, parameter in self._parameters().items()
            if parameter.default is parameter.empty
            and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            and name not in {*_FROM_THE_TRAINER, *self.kwargs}
        ]

    def prepare(self) -> None:
        parameters = self._parameters()
        for name in {"prompt", "completion"} & parameters.keys() - self.kwargs.keys():
            raise InputError(f"{self.function} takes `{name}`, but is given a whole batch. Take `{name}s`, a list.")
        if any(parameter.kind is parameter.POSITIONAL_ONLY for parameter in parameters.values()):
            raise InputError(f"{self.function} has positional-only parameters, but is called by keyword. Remove the /.")
        if not self._takes_any_keyword():
            for name in ("completions", *self.kwargs):
                if name not in parameters and (name in self.kwargs or "completion_ids" not in parameters):
                    raise InputError(f"{self.function} has no parameter {name!r}. Add it, or add **kwargs.")

    def grade(self, samples: Sequence[Sample], context: Context) -> list[Grade]:
        try:
            scores = self._call(samples, context)
        except (Exception, SystemExit) as error:
            if len(samples) == 1:
                return [Grade(None, f"{self._name} raised {type(error).__name__}: {str(error)[:200]}")]
            return [grade for sample in samples for grade in self.grade([sample], context)]
        scores = scores.tolist() if hasattr(scores, "tolist") else scores
        if not isinstance(scores, list | tuple) or len(scores) != len(samples):
            returned = f"{len(scores)} scores" if isinstance(scores, list | tuple) else f"a {type(scores).__name__}"
            raise InputError(
                f"{self.function} returned {returned} for {len(samples)} completions. "
                "Return a list with one score, or None, per completion."
            )
        return [self._grade_of(score) for score in scores]

    def _call(self, samples: Sequence[Sample], context: Context) -> Any:
        def log_extra(column: str, values: Sequence[Any]) -> None:
            for sample, value in zip(samples, values, strict=True):
                sample.extras[column] = value

        columns = {name for sample in samples for name in sample.row} - {"prompt", "completion"}
        arguments = {name: [sample.row.get(name) for sample in samples] for name in columns} | {
            "prompts": [sample.prompt for sample in samples],
            "completions": [sample.output for sample in samples],
            "completion_ids": [sample.token_ids for sample in samples],
            "trainer_state": context.trainer_state,
            "log_metric": context.log_metric or (lambda name, value: None),
            "log_extra": log_extra,
            **self.kwargs,
        }
        if not self._takes_any_keyword():
            arguments = {name: arguments[name] for name in self._parameters() if name in arguments}
        scores = load_function(self.function)(**arguments)
        return _run(scores).result() if inspect.iscoroutine(scores) else scores

    def _grade_of(self, score: Any) -> Grade:
        score = score.tolist() if hasattr(score, "tolist") else score
        if score is not None and not hasattr(score, "__float__"):
            raise InputError(f"{self.function} returned {score!r:.80} as a score. Return a number, or None.")
        number = math.nan if score is None else float(score)
        return Grade(number if math.isfinite(number) else None, f"{self._name} returned {score}")

    def _parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(load_function(self.function)).parameters)

    def _takes_any_keyword(self) -> bool:
        return any(parameter.kind is parameter.VAR_KEYWORD for parameter in self._parameters().values())

    @property
    def _name(self) -> str:
        return self.function.rpartition(":")[2]


def _run(coroutine: Any) -> Future[Any]:
    return asyncio.run_coroutine_threadsafe(coroutine, _event_loop())


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One loop for the whole run, as in TRL: an async client stays bound to the loop that first used it."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop
