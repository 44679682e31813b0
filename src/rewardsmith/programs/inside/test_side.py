"""Run one test script in a sandbox apart from the program, with proxies for its names. Exit code 0 is a pass."""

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
"""A dry run exits with this code when it gets as far as a call that can be sent."""
EXPECT = "__expect__"
"""`scripts.py` writes this function's name into a script, in place of the `==` in an assert."""
PROTECT = "__protect__"
"""`scripts.py` writes this function's name around an argument that the program must get only a copy of."""

_FORWARDED = ("len", "iter", "getitem", "setitem", "delitem", "contains", "str", "repr", "int", "float", "neg", "mul",
              "truediv")  # fmt: skip
"""A proxy passes these special methods on to the program's object."""
_BETWEEN_INSTANCES = ("add", "sub", "lt", "le", "gt", "ge")
"""These are passed on only between two proxies, or the program would decide `abs(Area(2) - 12.57) < 0.01` itself."""


def main() -> None:
    with open("test.bin", "rb") as file:
        source, program_names, tolerance, dry_run = marshal.load(file)
    namespace = vars(sys.modules["__main__"])

    def expect(got: Any, expected: Any) -> bool:
        if not same(got, expected, tolerance):
            raise AssertionError(f"got {reprlib.repr(got)}, expected {reprlib.repr(expected)}")
        return True

    peer_class = _DryRunPeer if dry_run else Peer
    peer = peer_class(namespace, [])
    namespace.update({EXPECT: expect, PROTECT: copy.deepcopy})
    namespace.update({name: _look_up(peer, name) for name in program_names})
    random.seed(0)  # Every completion meets the same random cases.
    numpy = sys.modules.get("numpy")
    if numpy:
        numpy.random.seed(0)
        vars(numpy)["allclose"] = _refusing_emptiness(numpy.allclose, numpy.size)
        if "assert_allclose" in source:
            numpy.testing.assert_allclose = _refusing_emptiness(numpy.testing.assert_allclose, numpy.size)
    try:
        exec(compile(source, "test.py", "exec"), namespace)
    except BaseException as error:
        fail(f"{type(error).__name__}: {error}".removeprefix("AssertionError: ") or "the assertion is false")
    os._exit(0)


def _refusing_emptiness(compare: Callable[..., Any], size: Callable[[Any], int]) -> Callable[..., Any]:
    """Make a numpy comparison fail when only one side is empty. To numpy, an empty list is close to any number."""

    def checked(*arguments: Any, **keywords: Any) -> Any:
        is_empty = [size(side) == 0 for side in arguments[:2]]
        if any(is_empty) and not all(is_empty):
            raise AssertionError("one side of a comparison is empty")
        return compare(*arguments, **keywords)

    return checked


def _look_up(peer: Peer, name: str) -> Any:
    """Return the program's value for a name: a copy if it is data, and otherwise a proxy."""
    value = peer.call(LOOK_UP, (name,), {})
    # The test's spelling decides what may have methods. If the program did, any result could answer as it liked.
    if name[0].isupper():
        return _as_proxy_of_kind(_Class, value)
    return value


def _as_proxy_of_kind(kind: type[Remote], value: Any) -> Any:
    """Replace a function proxy by one of this kind, also in later messages. Any other value stays as it is."""
    if type(value) is not Function:
        return value
    proxy = kind(value._peer, value._number)
    value._peer.proxies[value._number] = proxy
    return proxy


class _Instance(Remote):
    """A proxy for an object that the test made from one of the program's classes."""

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
    """Fetch the fields of the object behind a proxy, so that the comparison happens on this side."""
    if isinstance(value, _Instance):
        return value._peer.call(COPY, (value,), {})
    return value


def _forward(method: str) -> Callable[..., Any]:
    """Make a special method for `_Instance` that calls the same method of the program's object."""

    def forwarded(self: _Instance, *arguments: Any) -> Any:
        if method in _BETWEEN_INSTANCES and not isinstance(arguments[0], _Instance):
            return NotImplemented
        return self._peer.call(GET, (self, f"__{method}__"), {})(*arguments)

    return forwarded


for _method in _FORWARDED + _BETWEEN_INSTANCES:
    setattr(_Instance, f"__{_method}__", _forward(_method))


class _Class(_Instance):
    """A proxy for one of the program's classes."""

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return _as_proxy_of_kind(_Instance, self._peer.call(self._number, arguments, keywords))


class _DryRunPeer(Peer):
    """A peer with no program behind it, which exits at the script's first call.

    It finds a script's faults before any program is involved, so that no program can bring them about.
    """

    def call(self, number: int, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if number == LOOK_UP:
            return Function(self, -1)
        try:
            encode((arguments, keywords), [], self)
        except UnreadableError as error:
            fail(str(error))
        os._exit(CALLS_THE_PROGRAM)
