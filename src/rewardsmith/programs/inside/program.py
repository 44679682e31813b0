"""Load a program, and call its functions for tests that run elsewhere. The program shares this untrusted process."""

import builtins
import json
import marshal
import os
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import IO, Any

from rewardsmith.programs.inside.plain_values import ATOMS, PROGRAM_MODULE, UnreadableError, as_json
from rewardsmith.programs.inside.wire import decode, encode

# These exceptions reach a test as themselves.
# A StopIteration would quietly end a test's own loop, as in `all(map(check, cases))`.
ERRORS = {
    name: kind
    for name, kind in vars(builtins).items()
    if isinstance(kind, type) and issubclass(kind, Exception) and not name.startswith(("Stop", "Unicode"))
}


class UndefinedError(BaseException):
    """The program lacks a name that a test needs. No test may take this for the error that it hoped for."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the program does not define {name}")


def main() -> None:
    """Answer a test's calls or, given a name, call it with the arguments on stdin and print the result."""
    if len(sys.argv) == 1:
        serve(*take_stdio())
    else:
        _call_once(sys.argv.pop())
    os._exit(0)


def take_stdio() -> tuple[IO[str], IO[str]]:
    """Return private copies of stdin and stdout. The code under test then reads nothing, and its prints are dropped."""
    streams = open(os.dup(0), encoding="utf-8"), open(os.dup(1), "w", encoding="utf-8")  # noqa: SIM115
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    return streams


def load() -> ModuleType:
    """Run the program as a module. It is not `__main__`, so its own demonstration stays out of the way."""
    module = ModuleType(PROGRAM_MODULE)
    module.__file__ = os.path.abspath("main.py")
    sys.modules[PROGRAM_MODULE] = module
    for file in ("prelude.py", module.__file__):
        with open(file, "rb", buffering=0) as source:
            exec(compile(source.read(), file, "exec"), vars(module))
    return module


def look_up(namespace: Mapping[str, Any], name: str) -> Any:
    """Return this method of a new `Solution`, if the program has such a class, or else the program's global."""
    solution_class = namespace.get("Solution")
    if isinstance(solution_class, type) and hasattr(solution_class, name):
        return getattr(solution_class(), name)
    if name not in namespace:
        raise UndefinedError(name)
    return namespace[name]


def describe(error: BaseException) -> str:
    """Word an exception as the reason why a test fails."""
    if isinstance(error, AssertionError | UndefinedError):
        return str(error) or "the assertion is false"
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def serve(requests: IO[str], replies: IO[str]) -> None:
    """Answer requests until they end. Each message is a line of JSON, and a reply is "return", "raise" or "fail".

    The first request lists the names that the program must define. Each later one is a call.
    """
    required = json.loads(requests.readline())
    try:
        namespace = vars(load())
        for name in required:
            look_up(namespace, name)
    except BaseException as error:
        print(json.dumps(["fail", describe(error)]), file=replies, flush=True)
        return
    print(json.dumps(["return", encode(None, [])]), file=replies, flush=True)
    solutions: dict[int, object] = {}
    for line in requests:
        try:
            reply = json.dumps(_answer(json.loads(line), namespace, solutions))
        except BaseException as error:
            reply = json.dumps(["fail", describe(error)])
        print(reply, file=replies, flush=True)


def _answer(request: list[Any], namespace: Mapping[str, Any], solutions: dict[int, object]) -> list[Any]:
    """Carry out one call. `solutions` holds the objects of the class `Solution`, by the test's number for each."""
    table: list[Any] = []
    number, name, arguments, keywords = decode(request, table)
    if number is None:
        function = look_up(namespace, name)
    else:
        if number not in solutions:
            solutions[number] = look_up(namespace, "Solution")()
        function = getattr(solutions[number], name)
    try:
        # Encoding runs a generator, which may raise too.
        return ["return", encode(function(*arguments, **keywords), table)]
    except Exception as error:
        return ["raise", encode(_plain_error(error), table)]


def _plain_error(error: Exception) -> tuple[str, tuple[Any, ...]]:
    """Return the name of the error's nearest built-in class, and arguments that give it the same message."""
    name = next(base.__name__ for base in type(error).__mro__ if ERRORS.get(base.__name__) is base)
    if type(error) is ERRORS[name] and all(type(argument) in ATOMS for argument in error.args):
        return name, error.args
    return name, (str(error),)


def _call_once(name: str) -> None:
    readings = marshal.loads(sys.stdin.buffer.read())
    _, reply = take_stdio()
    try:
        function = look_up(vars(load()), name)
        result = as_json(function(*_fitting_reading(function, readings)))
    except (UndefinedError, UnreadableError) as error:
        print(error, file=sys.__stderr__, flush=True)
        os._exit(1)
    print(json.dumps(result), file=reply, flush=True)


def _fitting_reading(function: Any, readings: list[list[Any]]) -> list[Any]:
    """Return the first reading of a function's arguments, or the second if the first does not fit."""
    if len(readings) > 1:
        from inspect import signature

        try:
            signature(function).bind(*readings[0])
        except TypeError:
            return readings[1]
    return readings[0]
