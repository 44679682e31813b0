"""The interface of a tool, and the tool that a user's typed function makes."""

import inspect
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Protocol, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from rewardsmith.environments.calls import Outage, SuccessfulCalls, ToolError, as_text, call_users_code
from rewardsmith.environments.options import ToolOptions
from rewardsmith.episodes import ToolSpec
from rewardsmith.errors import InputError
from rewardsmith.sandbox.choose import open_sandbox
from rewardsmith.sandbox.local import LocalSandbox
from rewardsmith.user_code.loading import load_function
from rewardsmith.user_code.outages import wait_asked_by
from rewardsmith.user_code.time_limit import OwnThread

BACKOFF_S = (0.2, 1.0)
_OPENING = threading.Lock()
_AS_MODELS_WRITE = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)


class Tool(Protocol):
    """A tool within one episode."""

    @property
    def spec(self) -> ToolSpec: ...

    @property
    def has_state(self) -> bool:
        """Whether the calls of one turn must run in their order. If not, they run at once."""

    def run(self, arguments: Mapping[str, Any]) -> str:
        """Return the result. Raise ToolError, or Unavailable if the failure is ours."""


def sandbox_of(options: ToolOptions) -> LocalSandbox:
    """Raise InputError if there is none that works here."""
    with _OPENING:
        sandbox = open_sandbox(options.sandbox)
    assert isinstance(sandbox, LocalSandbox)
    return sandbox


@dataclass(frozen=True)
class Signature:
    """What a typed function takes from the model."""

    spec: ToolSpec
    types: Mapping[str, TypeAdapter[Any]]
    reads_row: bool

    @classmethod
    def of(cls, name: str, function: Callable[..., Any], is_method: bool = False) -> "Signature":
        """Describe the function as TRL does. A parameter `row` is ours to fill, and the model does not see it."""
        from transformers.utils.chat_template_utils import get_json_schema

        parameters = list(inspect.signature(function).parameters.values())[is_method:]
        offered = [parameter for parameter in parameters if parameter.name != "row" or _model_supplies_row(function)]
        offered = [parameter for parameter in offered if parameter.kind is not parameter.VAR_KEYWORD]

        def described() -> None: ...

        try:
            hints = get_type_hints(function)
            kept = {*(parameter.name for parameter in offered), "return"}
            described.__annotations__ = {key: hint for key, hint in hints.items() if key in kept}
            described.__signature__ = inspect.Signature(offered)  # type: ignore[attr-defined]
            described.__name__, described.__doc__ = name, inspect.getdoc(function)
            schema = get_json_schema(described)
        except Exception as error:  # transformers' errors here have no common base.
            raise InputError(
                f"{name} cannot be described to the model: {str(error).rstrip('.')}. A tool needs a type for each "
                "parameter, and a docstring that explains each under `Args:`."
            ) from None
        types = {parameter.name: _adapter(hints[parameter.name]) for parameter in offered}
        return cls(ToolSpec(schema), types, reads_row=len(offered) < len(parameters) and "row" in _names(parameters))

    def keywords(self, arguments: Mapping[str, Any], row: Mapping[str, Any]) -> dict[str, Any]:
        """Check a call's arguments, and convert those of another type, such as "3" for an int."""
        check_argument_names(self.spec, arguments)
        keywords: dict[str, Any] = {"row": dict(row)} if self.reads_row else {}
        for name, value in arguments.items():
            try:
                converted = self.types[name].validate_python(value)
            except ValidationError as error:
                raise ToolError(f"the argument {name!r} is wrong: {error.errors()[0]['msg']}.") from None
            # A whole number stays one, though the function takes floats too.
            keywords[name] = value if type(value) is int and isinstance(converted, float) else converted
        return keywords


def _names(parameters: list[inspect.Parameter]) -> set[str]:
    return {parameter.name for parameter in parameters}


def _model_supplies_row(function: Callable[..., Any]) -> bool:
    """A game's `row: int` is a place on its board, and not the data's row."""
    return inspect.signature(function).parameters["row"].annotation in (int, str, "int", "str")


def _adapter(hint: Any) -> TypeAdapter[Any]:
    with suppress(Exception):  # A type that has a config of its own takes no other.
        return TypeAdapter(hint, config=_AS_MODELS_WRITE)
    return TypeAdapter(hint)


def check_argument_names(spec: ToolSpec, arguments: Mapping[str, Any]) -> None:
    takes = f"It takes: {', '.join(spec.parameters) or 'nothing'}."
    for name in arguments:
        if name not in spec.parameters:
            raise ToolError(f"{spec.name} has no parameter {name!r}. {takes}")
    for name in spec.schema["function"]["parameters"].get("required", ()):
        if name not in arguments:
            raise ToolError(f"{spec.name} needs the argument {name!r}. {takes}")


@dataclass
class UsersFunction:
    """One of a user's functions. All episodes share it."""

    name: str
    function: Callable[..., Any]
    signature: Signature
    successful_calls: SuccessfulCalls = field(default_factory=SuccessfulCalls, init=False)

    def call(self, keywords: dict[str, Any], seconds: float) -> Any:
        """Wait out a short outage. If one lasts, find out whether these arguments cause it, as a bad address would."""
        call = partial(self._call_once, keywords, seconds)
        for pause_s in (*BACKOFF_S, None):
            try:
                returned = call()
            except Outage as error:
                outage = error
                if pause_s is not None:
                    time.sleep(max(pause_s, wait_asked_by(error)))
            else:
                self.successful_calls.add(call)
                return returned
        raise self.successful_calls.blame(outage, call)

    def _call_once(self, keywords: dict[str, Any], seconds: float) -> Any:
        with closing(OwnThread()) as thread:
            return call_users_code(self.name, partial(self.function, **keywords), seconds, thread)


@cache
def load_tool(name: str, reference: str) -> UsersFunction:
    function = load_function(reference)
    return UsersFunction(name, function, Signature.of(name, function))


@dataclass(frozen=True)
class FunctionTool:
    users: UsersFunction
    row: Mapping[str, Any]
    timeout_s: float
    has_state = False

    @property
    def spec(self) -> ToolSpec:
        return self.users.signature.spec

    def run(self, arguments: Mapping[str, Any]) -> str:
        return as_text(self.users.call(self.users.signature.keywords(arguments, self.row), self.timeout_s))
