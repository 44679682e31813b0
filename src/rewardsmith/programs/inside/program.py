"""The program's side of a test that calls it. Nothing here is trusted: the program shares this process."""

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
    module = sys.modules[PROGRAM_MODULE] = ModuleType(PROGRAM_MODULE)
    names = vars(module)
    if len(sys.argv) > 1:
        name, readings = sys.argv.pop(), marshal.loads(sys.stdin.buffer.read())
        _, reply = take_stdio()
        _load(names)
        result = _call(names, name, readings)
        try:
            print(json.dumps(as_json(result)), file=reply, flush=True)
        except UnreadableError as error:
            fail(str(error))
        os._exit(0)
    peer = _Program(
        names, [lambda name: _look_up(names, name), getattr, setattr, lambda kept: Record(**fields_of(kept))]
    )
    _load(names)
    peer.serve([])


class _Program(Peer):
    def invoke(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        result = function(*arguments, **keywords)
        if isinstance(function, type) and function.__name__[0].isupper() and not isinstance(result, tuple):
            self.export(result)  # It stays here, where its methods are.
        return result

    def hang_up(self) -> NoReturn:
        os._exit(0)


def _load(names: dict[str, Any]) -> None:
    for file in ("prelude.py", "main.py"):
        with open(file, "rb", buffering=0) as source:
            exec(compile(source.read(), file, "exec"), names)


def _look_up(names: dict[str, Any], name: str) -> Any:
    """A function, or that method of a `Solution`."""
    if isinstance(names.get("Solution"), type) and hasattr(names["Solution"], name):
        return getattr(names["Solution"](), name)
    if name not in names:
        fail(f"the program does not define {name}")
    return names[name]


def _call(names: dict[str, Any], name: str, readings: list[list[Any]]) -> Any:
    function = _look_up(names, name)
    if len(readings) > 1:
        from inspect import signature

        try:
            signature(function).bind(*readings[0])
        except TypeError:
            return function(*readings[1])
    return function(*readings[0])
