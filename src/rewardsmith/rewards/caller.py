"""Call a user's reward function once, as TRL would, and read what it returns."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rewardsmith.errors import InputError
from rewardsmith.redaction import redact_message, remember_environment, remember_secrets
from rewardsmith.rewards.base import Context, Grade, Sample
from rewardsmith.rewards.outages import failure_of
from rewardsmith.rewards.time_limit import OutOfTime, await_within, call_within

DEFAULT_TIMEOUT_S = 300.0
LARGEST_SCORE = 1e6
"""TRL computes advantages in fp32. Beside a larger score, the differences within a group would round away."""


@dataclass(frozen=True)
class Caller:
    function: Callable[..., Any]
    reference: str
    """`file.py:name` or `package.module:name`, for messages."""
    constants: Mapping[str, Any]
    timeout_s: float = DEFAULT_TIMEOUT_S

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @property
    def takes_any_keyword(self) -> bool:
        return any(parameter.kind is parameter.VAR_KEYWORD for parameter in self.parameters.values())

    def grade(self, samples: Sequence[Sample], context: Context) -> list[Grade]:
        """When the call fails, every grade carries that failure. `failures.py` then finds out whose it is."""
        try:
            scores = call_within(self.timeout_s, partial(self.function, **self._arguments(samples, context)))
            if inspect.iscoroutine(scores):
                scores = await_within(self.timeout_s, scores)
        except OutOfTime:
            why = f"{self._name} did not return within timeout_s, {self.timeout_s:g} s"
            return [Grade(None, why, failure="time-out")] * len(samples)
        except (Exception, SystemExit) as error:
            why = f"{self._name} raised {type(error).__name__}: {self._redact(str(error))[:200]}"
            return [Grade(None, why, failure=failure_of(error))] * len(samples)
        scores = scores.tolist() if hasattr(scores, "tolist") else scores
        if not isinstance(scores, list | tuple) or len(scores) != len(samples):
            returned = f"{len(scores)} scores" if isinstance(scores, list | tuple) else f"a {type(scores).__name__}"
            raise InputError(
                f"{self.reference} returned {returned} for {len(samples)} completions. "
                "Return a list with one score, or None, per completion."
            )
        return [self._grade_of(score) for score in scores]

    def _arguments(self, samples: Sequence[Sample], context: Context) -> dict[str, Any]:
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
        if self.takes_any_keyword:
            return arguments
        return {name: arguments[name] for name in self.parameters if name in arguments}

    def _grade_of(self, score: Any) -> Grade:
        score = score.tolist() if hasattr(score, "tolist") else score
        if score is None:
            return Grade(None, f"{self._name} returned None", failure="no score")
        if not hasattr(score, "__float__"):
            raise InputError(f"{self.reference} returned {score!r:.80} as a score. Return a number, or None.")
        try:
            number = float(score)
        except OverflowError:
            number = math.inf
        if math.isnan(number):
            return Grade(None, f"{self._name} returned nan", failure="no score")
        if abs(number) > LARGEST_SCORE:
            why = f"{self._name} returned a score beyond the limit of ±{LARGEST_SCORE:,.0f}"
            return Grade(None, why, failure="out of range")
        return Grade(number, f"{self._name} returned {score}")

    def _redact(self, text: str) -> str:
        # This may be a worker that never loaded the recipe, and the function may have set variables since.
        remember_secrets(self.constants)
        remember_environment()
        return redact_message(text)

    @property
    def _name(self) -> str:
        return self.reference.rpartition(":")[2]
