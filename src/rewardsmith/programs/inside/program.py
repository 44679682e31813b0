"""Load a program in its sandbox, and call its functions for a test. The program shares this untrusted process."""

import json
import marshal
import os
import sys
from types import ModuleType
from typing import Any, NoReturn

from rewardsmith.programs.inside.plain_values import PROGRAM_MODULE, UnreadableError, as_json
from rewardsmith.programs.inside.rpc import Peer, fail, take_stdio
from rewardsmith.programs.inside.wire import Record, fields_of

LOOK_UP, GET, SET, COPY = range(4)
"""The functions that a test may call from the start, by their numbers."""


def main() -> None:
    """Answer a test script's calls or, given a name, call it with the arguments on stdin and print the result."""
    # It is not `__main__`, so the program's own demonstration stays out of the way.
    module = ModuleType(PROGRAM_MODULE)
    sys.modules[PROGRAM_MODULE] = module
    namespace = vars(module)
    if len(sys.argv) > 1:
        name = sys.argv.pop()
        readings = marshal.loads(sys.stdin.buffer.read())
        _, reply = take_stdio()
        _load(namespace)
        result = _call(namespace, name, readings)
        try:
            print(json.dumps(as_json(result)), file=reply, flush=True)
        except UnreadableError as error:
            fail(str(error))
        os._exit(0)
    # These are in the order of LOOK_UP, GET, SET and COPY.
    exports = [lambda name: _look_up(namespace, name), getattr, setattr, _copy_fields]
    peer = _ProgramPeer(namespace, exports)
    _load(namespace)
    peer.serve([])


class _ProgramPeer(Peer):
    """The program's end of the connection. An object that the test makes from one of its classes is not copied."""

    def invoke(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        result = function(*arguments, **keywords)
        is_class = isinstance(function, type) and function.__name__[0].isupper()
        if is_class and not isinstance(result, tuple):
            self.export(result)  # It stays here, where its methods are.
        return result

    def hang_up(self) -> NoReturn:
        os._exit(0)


def _load(namespace: dict[str, Any]) -> None:
    for file in ("prelude.py", "main.py"):
        with open(file, "rb", buffering=0) as source:
            exec(compile(source.read(), file, "exec"), namespace)


def _look_up(namespace: dict[str, Any], name: str) -> Any:
    """Return this method of a new `Solution`, if the program has such a class, or else the program's global."""
    solution_class = namespace.get("Solution")
    if isinstance(solution_class, type) and hasattr(solution_class, name):
        return getattr(solution_class(), name)
    if name not in namespace:
        fail(f"the program does not define {name}")
    return namespace[name]


def _copy_fields(instance: object) -> Record:
    return Record(**fields_of(instance))


def _call(namespace: dict[str, Any], name: str, readings: list[list[Any]]) -> Any:
    """Call the function with the first reading of its arguments, or with the second if the first does not fit."""
    function = _look_up(namespace, name)
    if len(readings) > 1:
        from inspect import signature

        try:
            signature(function).bind(*readings[0])
        except TypeError:
            return function(*readings[1])
    return function(*readings[0])
