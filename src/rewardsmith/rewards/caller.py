"""Call a user's reward function as TRL would, and read what it returns."""

import asyncio
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from threading import Thread
from typing import Any

from rewardsmith.errors import InputError
from rewardsmith.rewards.base import Context, Grade, Sample

RAISED = "raised"
"""The verdict of a completion on which the function raised."""


@dataclass(frozen=True)
class Caller:
    function: Callable[..., Any]
    reference: str
    """`file.py:name` or `package.module:name`, for messages."""
    constants: Mapping[str, Any]

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @property
    def takes_any_keyword(self) -> bool:
        return any(parameter.kind is parameter.VAR_KEYWORD for parameter in self.parameters.values())

    def grade(self, samples: Sequence[Sample], context: Context) -> list[Grade]:
        try:
            scores = self._call(samples, context)
        except (Exception, SystemExit) as error:
            if len(samples) == 1:
                return [Grade(None, f"{self._name} raised {type(error).__name__}: {str(error)[:200]}", RAISED)]
            return [grade for sample in samples for grade in self.grade([sample], context)]
        scores = scores.tolist() if hasattr(scores, "tolist") else scores
        if not isinstance(scores, list | tuple) or len(scores) != len(samples):
            returned = f"{len(scores)} scores" if isinstance(scores, list | tuple) else f"a {type(scores).__name__}"
            raise InputError(
                f"{self.reference} returned {returned} for {len(samples)} completions. "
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
            **self.constants,
        }
        if not self.takes_any_keyword:
            arguments = {name: arguments[name] for name in self.parameters if name in arguments}
        scores = self.function(**arguments)
        return _run(scores).result() if inspect.iscoroutine(scores) else scores

    def _grade_of(self, score: Any) -> Grade:
        score = score.tolist() if hasattr(score, "tolist") else score
        if score is not None and not hasattr(score, "__float__"):
            raise InputError(f"{self.reference} returned {score!r:.80} as a score. Return a number, or None.")
        number = math.nan if score is None else float(score)
        return Grade(number if math.isfinite(number) else None, f"{self._name} returned {score}")

    @property
    def _name(self) -> str:
        return self.reference.rpartition(":")[2]


def _run(coroutine: Any) -> Future[Any]:
    return asyncio.run_coroutine_threadsafe(coroutine, _event_loop())


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One loop for the whole run, as in TRL: an async client stays bound to the loop that first used it."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop
