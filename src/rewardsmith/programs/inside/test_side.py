"""Runs one test script in a sandbox of its own, with stand-ins for the program's names. Exit code 0 is a pass."""

import copy
import marshal
import os
import random
import reprlib
import sys
from collections.abc import Callable
from typing import Any

from rewardsmith.programs.inside.plain_values import UnreadableError, same
from rewardsmith.programs.inside.program import COPY, GET, LOOK_UP, SET
from rewardsmith.programs.inside.rpc import Function, Peer, Remote, fail
from rewardsmith.programs.inside.wire import encode

CALLS_THE_PROGRAM = 3
"""The exit code of a rehearsal that got as far as a call that can be sent."""
EXPECT, PROTECT = "__expect__", "__protect__"
"""Names that the host writes into a script."""

_FORWARDED = "len iter getitem setitem delitem contains str repr int float neg mul truediv"
_BETWEEN_INSTANCES = "add sub lt le gt ge"
"""With a plain operand, the program would decide `abs(Area(2) - 12.57) < 0.01` for itself."""


def main() -> None:
    with open("test.bin", "rb") as file:
        source, program_names, tolerance, rehearse = marshal.load(file)
    names = vars(sys.modules["__main__"])

    def expect(got: Any, expected: Any) -> bool:
        if not same(got, expected, tolerance):
            raise AssertionError(f"got {reprlib.repr(got)}, expected {reprlib.repr(expected)}")
        return True

    peer = (_Rehearsal if rehearse else Peer)(names, [])
    names.update({EXPECT: expect, PROTECT: copy.deepcopy})
    names.update({name: _stand_in(peer, name) for name in program_names})
    random.seed(0)  # Every completion meets the same random cases.
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(0)
        vars(numpy)["allclose"] = _refusing_emptiness(numpy.allclose, numpy.size)
        if "assert_allclose" in source:
            numpy.testing.assert_allclose = _refusing_emptiness(numpy.testing.assert_allclose, numpy.size)
    try:
        exec(compile(source, "test.py", "exec"), names)
    except BaseException as error:
        fail(f"{type(error).__name__}: {error}".removeprefix("AssertionError: ") or "the assertion is false")
    os._exit(0)


def _refusing_emptiness(compare: Callable[..., Any], size: Callable[[Any], int]) -> Callable[..., Any]:
    """To numpy, an empty list is close to any number."""

    def checked(*arguments: Any, **keywords: Any) -> Any:
        if len({size(each) == 0 for each in arguments[:2]}) > 1:
            raise AssertionError("one side of a comparison is empty")
        return compare(*arguments, **keywords)

    return checked


def _stand_in(peer: Peer, name: str) -> Any:
    found = peer.call(LOOK_UP, (name,), {})
    # The test's spelling decides what may have methods. If the program did, any result could answer as it liked.
    return _adopt(_Class, found) if name[0].isupper() else found


def _adopt(kind: type[Remote], value: Any) -> Any:
    if type(value) is not Function:
        return value
    adopted = value._peer.imports[value._number] = kind(value._peer, value._number)
    return adopted


class _Instance(Remote):
    """An object that the test made from one of the program's classes."""

    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._peer.call(GET, (self, name), {})

    def __setattr__(self, name: str, value: Any) -> None:
        self._peer.call(SET, (self, name, value), {})

    def __bool__(self) -> bool:
        try:
            return len(self) > 0
        except AttributeError:
            return True

    def __eq__(self, other: object) -> bool:
        return self is other or bool(_fields(self) == _fields(other))


def _fields(value: object) -> object:
    return value._peer.call(COPY, (value,), {}) if isinstance(value, _Instance) else value


def _forward(method: str) -> Callable[..., Any]:
    def forwarded(self: _Instance, *arguments: Any) -> Any:
        if method in _BETWEEN_INSTANCES.split() and not isinstance(arguments[0], _Instance):
            return NotImplemented
        return self._peer.call(GET, (self, f"__{method}__"), {})(*arguments)

    return forwarded


for _method in f"{_FORWARDED} {_BETWEEN_INSTANCES}".split():
    setattr(_Instance, f"__{_method}__", _forward(_method))


class _Class(_Instance):
    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return _adopt(_Instance, self._peer.call(self._number, arguments, keywords))


class _Rehearsal(Peer):
    """Finds what is wrong with a script before any program is involved, so that no program can bring it about."""

    def call(self, number: int, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if number == LOOK_UP:
            return Function(self, -1)
        try:
            encode((arguments, keywords), [], self)
        except UnreadableError as error:
            fail(str(error))
        os._exit(CALLS_THE_PROGRAM)
