"""Call a user's reward function as TRL would, and turn what it returns into grades."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rewardsmith.episodes import Episode
from rewardsmith.errors import InputError
from rewardsmith.limits import LARGEST_SCORE
from rewardsmith.redaction import redact_message, remember_environment, remember_secrets
from rewardsmith.rewards import verl
from rewardsmith.rewards.base import Grade
from rewardsmith.rewards.context import Context
from rewardsmith.user_code.outages import failure_of, wait_asked_by
from rewardsmith.user_code.time_limit import OutOfTime, await_within, call_within

DEFAULT_TIMEOUT_S = 300.0
_LONGEST_REASON = 500


@dataclass(frozen=True)
class Caller:
    """Calls a user's function with the keywords that TRL would give it, and turns what it returns into grades."""

    function: Callable[..., Any]
    reference: str
    """`file.py:name` or `package.module:name`, for messages."""
    constants: Mapping[str, Any]
    """Further keywords, which are the same in every call."""
    timeout_s: float = DEFAULT_TIMEOUT_S
    gold_columns: Sequence[str] = ()
    """Where the `ground_truth` of verl's `compute_score` may be."""
    threaded: bool = False

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @property
    def takes_any_keyword(self) -> bool:
        return any(parameter.kind is parameter.VAR_KEYWORD for parameter in self.parameters.values())

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        """When the call fails, every grade carries that failure. `failures.py` then finds out whose it is."""
        extras: list[dict[str, Any]] = [{} for _ in episodes]
        try:
            returned = call_within(self.timeout_s, self._call(episodes, context, extras), self.threaded)
            if inspect.iscoroutine(returned):
                returned = await_within(self.timeout_s, returned)
        except OutOfTime:
            why = f"{self._name} did not return within timeout_s, {self.timeout_s:g} s"
            return [Grade(None, why, failure="time-out")] * len(episodes)
        except (Exception, SystemExit) as error:
            why = f"{self._name} raised {type(error).__name__}: {self._redact(str(error))[:200]}"
            return [Grade(None, why, failure=failure_of(error), wait_s=wait_asked_by(error))] * len(episodes)
        scores = self._one_score_each(returned, len(episodes))
        return [self._grade_with_reason(score, cells) for score, cells in zip(scores, extras, strict=True)]

    def _call(
        self, episodes: Sequence[Episode], context: Context, extras: Sequence[dict[str, Any]]
    ) -> Callable[[], Any]:
        if not verl.is_compute_score(self.function):
            return partial(self.function, **self._taken(self._arguments(episodes, context, extras)))
        calls = []
        for episode in episodes:
            columns = {name: episode.row[name] for name in self.parameters if name in episode.row}
            calls.append(self._taken({**columns, **verl.keywords_for(episode, self.gold_columns), **self.constants}))
        return partial(verl.call_on_each, self.function, calls)

    def _taken(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self.takes_any_keyword:
            return arguments
        return {name: arguments[name] for name in self.parameters if name in arguments}

    def _one_score_each(self, returned: Any, completions: int) -> Sequence[Any]:
        """Return what the function returned as a sequence, or refuse it if it is not one score per completion."""
        scores = _without_arrays(returned)
        if isinstance(scores, list | tuple):
            if len(scores) == completions:
                return scores
            described = f"{len(scores)} scores"
        else:
            described = f"a {type(scores).__name__}"
        raise InputError(
            f"{self.reference} returned {described} for {completions} completions. "
            "Return a list with one score, or None, per completion."
        )

    def _arguments(
        self, episodes: Sequence[Episode], context: Context, extras: Sequence[dict[str, Any]]
    ) -> dict[str, Any]:
        """Build the keywords of the call. What the function logs with `log_extra` goes into `extras`."""

        def log_extra(column: str, values: Sequence[Any]) -> None:
            for cells, value in zip(extras, values, strict=True):
                cells[column] = value

        columns = {name for episode in episodes for name in episode.row} - {"prompt", "completion"}
        arguments: dict[str, Any] = {name: [episode.row.get(name) for episode in episodes] for name in columns}
        arguments.setdefault("responses", [episode.completion.response.strip() for episode in episodes])
        arguments.setdefault("cut_off", [not episode.last_turn.finished for episode in episodes])
        if "environments" in self.parameters or any(episode.instance for episode in episodes):
            arguments.setdefault("environments", [episode.instance for episode in episodes])
        return arguments | {
            "prompts": [episode.problem.prompt or None for episode in episodes],
            "completions": [episode.output for episode in episodes],
            "completion_ids": [episode.token_ids for episode in episodes],
            "trainer_state": context.state,
            "log_metric": context.log_metric,
            "log_extra": log_extra,
            **self.constants,
        }

    def _grade_with_reason(self, result: Any, extras: Mapping[str, Any]) -> Grade:
        """Read a score, `(score, reason)`, or a mapping with `score`, perhaps `why`, and further figures."""
        why = None
        if isinstance(result, Mapping) and "score" in result:
            others = {key: value for key, value in result.items() if key not in ("score", "why", "reason")}
            figures = ", ".join(f"{key} {value}" for key, value in others.items())
            why = result.get("why") or result.get("reason") or figures
            result = result["score"]
        elif isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], str | None):
            result, why = result
        grade = self._grade_of(result)
        if why:
            grade = replace(grade, why=redact_message(str(why))[:_LONGEST_REASON])
        return replace(grade, extras=extras)

    def _grade_of(self, score: Any) -> Grade:
        score = _without_arrays(score)
        if score is None:
            return Grade(None, f"{self._name} returned None", failure="no score")
        if not hasattr(score, "__float__"):
            raise InputError(
                f"{self.reference} returned {score!r:.80} as a score. Return a number, (score, reason), a mapping "
                "with `score`, or None."
            )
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


def _without_arrays(value: Any) -> Any:
    """Turn an array or a tensor into Python's own lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value
