"""Run a user's environment class, in either of its forms.

class Game:                                 class Counter:
    def reset(self, **row): ...                 def reset(self, **row): ...
    def step(self, text):                       def increment(self, step: int) -> int: ...  # a tool, as in TRL
        return observation, reward, done        def get_reward(self): ...
"""

import inspect
import logging
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

from rewardsmith.background import in_background
from rewardsmith.environments.calls import Outage, SuccessfulCalls, ToolError, as_text, call_users_code
from rewardsmith.environments.tools import Signature
from rewardsmith.episodes import Payment, Problem, ToolSpec
from rewardsmith.errors import InputError, Unavailable
from rewardsmith.limits import LARGEST_SCORE
from rewardsmith.user_code.loading import load_function
from rewardsmith.user_code.time_limit import OwnThread

_NOT_TOOLS = ("reset", "get_reward", "close")


@dataclass(frozen=True)
class Form:
    """What a class offers."""

    name: str
    has_step: bool
    has_get_reward: bool
    tools: Mapping[str, Signature]

    @property
    def pays(self) -> bool:
        return self.has_step or self.has_get_reward


@cache
def form_of(reference: str) -> Form:
    """Raise InputError for a class of neither form. As in TRL, a function that makes the object will do."""
    factory = load_function(reference)
    name = reference.rpartition(":")[2]
    try:
        kind = factory if isinstance(factory, type) else type(factory())
    except Exception as error:
        raise InputError(f"{name}() raised {type(error).__name__}: {error}") from None
    methods = dict(inspect.getmembers(kind, inspect.isfunction))
    if "reset" not in methods:
        raise InputError(f"{name} has no method `reset`. Add `def reset(self, **row)`.")
    has_get_reward = "get_reward" in methods
    if "step" in methods and not _is_a_tool(methods["step"], has_get_reward):
        return Form(name, has_step=True, has_get_reward=has_get_reward, tools={})

    tools = {}
    for method_name, method in methods.items():
        if method_name not in _NOT_TOOLS and not method_name.startswith("_"):
            is_static = isinstance(inspect.getattr_static(kind, method_name), staticmethod)
            try:
                tools[method_name] = Signature.of(method_name, method, is_method=not is_static)
            except InputError as error:
                raise InputError(f"{name}.{error} If it is no tool, start its name with _.") from None
    return Form(name, has_step=False, has_get_reward=has_get_reward, tools=tools)


def _is_a_tool(step: Callable[..., Any], has_get_reward: bool) -> bool:
    """A class that was written for TRL may have a tool of this name."""
    returns = inspect.signature(step).return_annotation
    if "tuple" in str(returns).lower() or "Args:" not in (step.__doc__ or ""):
        return False
    return has_get_reward or returns in (str, "str")


class _MethodCall(NamedTuple):
    method: str
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]


@cache
def _successful_calls_of(reference: str, method: str) -> SuccessfulCalls:
    return SuccessfulCalls()


class UsersEnvironment:
    """An object of the class, for one episode. Its methods all run on one thread, and under a time limit."""

    def __init__(self, reference: str, timeout_s: float) -> None:
        self.reference = reference
        self.form = form_of(reference)
        self.timeout_s = timeout_s
        self.instance: Any = None
        self.misshapen: str | None = None
        """Set if `step` has returned something that cannot be read."""
        self._thread = OwnThread()
        self._rewards: list[float] = []
        self._problem: Problem | None = None
        self._calls: tuple[_MethodCall, ...] = ()

    def reset(self, problem: Problem, seconds: float) -> str:
        """Return the text for the prompt. The model has done nothing yet, so any failure raises Unavailable."""
        self._problem = problem
        try:
            self.instance = call_users_code(self.form.name, load_function(self.reference), seconds, self._thread)
            row = {**problem.row, "prompt": problem.prompt}
            parameters = inspect.signature(self.instance.reset).parameters
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
                row = {name: cell for name, cell in row.items() if name in parameters}
            text = call_users_code("reset", partial(self.instance.reset, **row), seconds, self._thread)
        except ToolError as error:
            raise Unavailable(f"{self.form.name} could not be reset: {error}") from None
        if not isinstance(text, str | None):
            raise Unavailable(f"{self.form.name}.reset returned {text!r:.60}. Return text for the prompt, or None.")
        return text or ""

    def step(self, text: str) -> tuple[str, bool]:
        """Return the observation, and whether the episode is over."""
        returned = self.call("step", text)
        match returned:
            case (observation, reward, done) | (observation, reward, done, _):
                pass
            case (observation, reward, terminated, truncated, _):  # Gymnasium's form.
                done = terminated or truncated
            case _:
                self.misshapen = f"step returned {as_text(returned):.60}, and not (observation, reward, done)."
                _warn_once(f"{self.form.name}.step does not always return (observation, reward, done).")
                raise ToolError(self.misshapen)
        self._rewards.append(_as_reward(0.0 if reward is None else reward, "step"))
        return "" if observation is None else as_text(observation), bool(done)

    def payment(self) -> Payment | None:
        """Return the sum of the steps' rewards and `get_reward()`, or None for a class that has neither."""
        if not self.form.pays:
            return None
        rewards = list(self._rewards)
        if self.form.has_get_reward:
            try:
                rewards.append(_as_reward(self.call("get_reward"), "get_reward"))
            except ToolError as error:
                return Payment(None, f"{self.form.name}.get_reward failed: {error}")
        terms = " + ".join(f"{reward:g}" for reward in rewards)
        return Payment(math.fsum(rewards), f"{self.form.name} paid {terms or 'nothing'}"[:300])

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        """After an outage, other objects repeat this episode and earlier ones, to find out whose fault it is."""
        assert self._problem, "reset comes first"
        self._calls += (_MethodCall(method, arguments, keywords),)
        repeat = partial(self._repeat, self.reference, self.timeout_s, self._problem, self._calls)
        successful_calls = _successful_calls_of(self.reference, method)
        try:
            returned = self._call_once(self._calls[-1])
        except Outage as outage:
            raise successful_calls.blame(outage, repeat) from None
        successful_calls.add(repeat)
        return returned

    @classmethod
    def _repeat(cls, reference: str, timeout_s: float, problem: Problem, calls: Sequence[_MethodCall]) -> None:
        """Make an episode's calls on a new object. Only the last one may raise."""
        with closing(cls(reference, timeout_s)) as environment:
            environment.reset(problem, timeout_s)
            for call in calls[:-1]:
                with suppress(ToolError, Outage):
                    environment._call_once(call)
            environment._call_once(calls[-1])

    def _call_once(self, call: _MethodCall) -> Any:
        bound = partial(getattr(self.instance, call.method), *call.arguments, **call.keywords)
        return call_users_code(call.method, bound, self.timeout_s, self._thread)

    def close(self) -> None:
        """A call that timed out may still be running. The object is then closed when that call returns."""
        if self._thread.is_stuck:
            in_background(partial(self._close_within, threading.TIMEOUT_MAX))
        else:
            self._close_within(self.timeout_s)

    def _close_within(self, seconds: float) -> None:
        """The episode is over, so a failure to close is no reason to leave it ungraded."""
        if hasattr(self.instance, "close"):
            try:
                call_users_code("close", self.instance.close, seconds, self._thread)
            except (ToolError, Unavailable) as error:
                _warn_once(f"{self.form.name}.close failed: {error}")
        self._thread.close()


@cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning("warning: %s", message)


def _as_reward(value: Any, method: str) -> float:
    if not hasattr(value, "__float__") or not abs(value) <= LARGEST_SCORE:
        raise ToolError(
            f"{method} gave the reward {as_text(value):.60}, and not a number within ±{LARGEST_SCORE:,.0f}."
        )
    return float(value)


@dataclass(frozen=True)
class MethodTool:
    environment: UsersEnvironment
    signature: Signature
    row: Mapping[str, Any]
    has_state = True

    @property
    def spec(self) -> ToolSpec:
        return self.signature.spec

    def run(self, arguments: Mapping[str, Any]) -> str:
        return as_text(self.environment.call(self.spec.name, **self.signature.keywords(arguments, self.row)))
