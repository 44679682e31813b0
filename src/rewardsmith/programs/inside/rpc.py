"""Function calls between a test and a program, over stdin and stdout. A side can call only what the other exports."""

import builtins
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any, NoReturn

from rewardsmith.programs.inside.plain_values import ATOMS, UnreadableError
from rewardsmith.programs.inside.wire import decode, encode

# These exceptions can be raised across the connection.
# A StopIteration would quietly end a test's own loop, as in `all(map(check, cases))`.
_ERRORS = {
    name: kind
    for name, kind in vars(builtins).items()
    if isinstance(kind, type) and issubclass(kind, Exception) and not name.startswith(("Stop", "Unicode"))
}


class Remote:
    """A proxy for an object in the other process, which knows the object by its number."""

    _peer: "Peer"
    _number: int

    def __init__(self, peer: "Peer", number: int) -> None:
        vars(self).update(_peer=peer, _number=number)

    def __deepcopy__(self, memo: object) -> "Remote":
        return self


class Function(Remote):
    """A proxy that calls a function in the other process."""

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._peer.call(self._number, arguments, keywords)

    def __bool__(self) -> NoReturn:
        fail("a function is neither true nor false")


class Peer:
    """One end of the connection. A message is a line of JSON: "call", "return" or "raise", and a value from `wire`."""

    def __init__(self, namespace: Mapping[str, Any], exports: list[Any]) -> None:
        self.namespace = namespace
        self.exports = exports
        """The other side may refer to these objects, by their index."""
        self.numbers_by_id = {id(value): number for number, value in enumerate(exports)}
        self.proxies: dict[int, Remote] = {}
        self.incoming, self.outgoing = take_stdio()

    def call(self, number: int, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call one of the other side's exports, and return its result or raise its error."""
        table: list[Any] = []
        self._send("call", (number, arguments, keywords), table)
        kind, value = self.serve(table)
        if kind == "return":
            return value
        try:
            error_class = _ERRORS[value[0]]
            error = error_class(*value[1])
        except Exception:
            fail("the reply is unreadable")
        raise error

    def serve(self, table: list[Any]) -> tuple[str, Any]:
        """Answer the other side's calls until a reply to ours comes, and return that reply's kind and value."""
        while True:
            call_table: list[Any] = []
            try:
                kind, message = json.loads(self.incoming.readline())
                if kind != "call":
                    return kind, decode(message, table, self)
                number, arguments, keywords = decode(message, call_table, self)
                function = self.exports[number]
            except Exception:
                self.hang_up()
            try:
                reply = "return", self.invoke(function, arguments, keywords)
            except Exception as error:
                reply = "raise", _plain_error(error)
            self._send(*reply, call_table)

    def invoke(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Carry out a call that the other side has asked for."""
        return function(*arguments, **keywords)

    def hang_up(self) -> NoReturn:
        """End this process, because the other side has gone or has sent something unreadable."""
        fail("the program gave no readable reply")

    def export(self, value: object) -> int:
        """Let the other side refer to this object, and return its number."""
        if id(value) not in self.numbers_by_id:
            self.numbers_by_id[id(value)] = len(self.exports)
            self.exports.append(value)
        return self.numbers_by_id[id(value)]

    def reference(self, value: object) -> list[Any] | None:
        # "yours" is an export of the receiver, and "mine" one of the sender.
        if isinstance(value, Remote):
            return ["yours", value._number]
        if callable(value) or id(value) in self.numbers_by_id:
            return ["mine", self.export(value)]
        if isinstance(value, Iterator) and not hasattr(value, "read"):
            # It travels as a function that returns the next item in a list, and an empty list at the end.
            return ["iterator", self.export(lambda: list(islice(value, 1)))]
        return None

    def resolve(self, kind: str, number: int) -> object:
        if kind == "yours":
            return self.exports[number]
        if kind == "iterator":
            return chain.from_iterable(iter(Function(self, number), []))
        return self.proxies.setdefault(number, Function(self, number))

    def local_class(self, name: str) -> type | None:
        # An imported class does not count: one such as `mock.ANY`'s equals everything.
        kind = self.namespace.get(name)
        if isinstance(kind, type) and kind.__module__ == self.namespace["__name__"]:
            return kind
        return None

    def _send(self, kind: str, value: object, table: list[Any]) -> None:
        try:
            line = json.dumps([kind, encode(value, table, self)])
        except (UnreadableError, RecursionError) as error:
            fail(str(error))
        with suppress(BrokenPipeError):  # The next read finds that the other side has gone.
            print(line, file=self.outgoing, flush=True)


def _plain_error(error: Exception) -> tuple[str, Sequence[Any]]:
    """Return the name of the error's nearest built-in class, and arguments for it that are plain data."""
    name = next(base.__name__ for base in type(error).__mro__ if base.__name__ in _ERRORS)
    if all(type(argument) in ATOMS for argument in error.args):
        return name, error.args
    return name, [str(error)]


def take_stdio() -> tuple[IO[str], IO[str]]:
    """Return private copies of stdin and stdout. The code under test then reads nothing, and its prints are dropped."""
    streams = open(os.dup(0), encoding="utf-8"), open(os.dup(1), "w", encoding="utf-8")  # noqa: SIM115
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    return streams


def fail(why: str) -> NoReturn:
    """End the process, in a way that no `except` in a test can take for the error that it hoped for."""
    print(" ".join(why.split()), file=sys.__stderr__, flush=True)
    os._exit(1)
