"""Calls between a test and a program, over stdin and stdout. A side can call only what the other has handed it."""

import builtins
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any, NoReturn

from rewardsmith.programs.inside.plain_values import ATOMS, UnreadableError
from rewardsmith.programs.inside.wire import decode, encode

# A StopIteration would quietly end a test's own loop, as in `all(map(check, cases))`.
_ERRORS = {
    name: kind
    for name, kind in vars(builtins).items()
    if isinstance(kind, type) and issubclass(kind, Exception) and not name.startswith(("Stop", "Unicode"))
}


class Remote:
    """Something that lives on the other side."""

    _peer: "Peer"
    _number: int

    def __init__(self, peer: "Peer", number: int) -> None:
        vars(self).update(_peer=peer, _number=number)

    def __deepcopy__(self, memo: object) -> "Remote":
        return self


class Function(Remote):
    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._peer.call(self._number, arguments, keywords)

    def __bool__(self) -> NoReturn:
        fail("a function is neither true nor false")


class Peer:
    def __init__(self, namespace: Mapping[str, Any], exports: list[Any]) -> None:
        self.namespace = namespace
        self.exports = exports
        self.numbers = {id(value): number for number, value in enumerate(exports)}
        self.imports: dict[int, Remote] = {}
        self.incoming, self.outgoing = take_stdio()

    def call(self, number: int, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        table: list[Any] = []
        self._send("call", (number, arguments, keywords), table)
        kind, value = self.serve(table)
        if kind == "return":
            return value
        try:
            error = _ERRORS[value[0]](*value[1])
        except Exception:
            fail("the reply is unreadable")
        raise error

    def serve(self, table: list[Any]) -> tuple[str, Any]:
        """Answer the other side's calls until a reply to ours comes."""
        while True:
            theirs: list[Any] = []
            try:
                kind, message = json.loads(self.incoming.readline())
                if kind != "call":
                    return kind, decode(message, table, self)
                number, arguments, keywords = decode(message, theirs, self)
                function = self.exports[number]
            except Exception:
                self.hang_up()
            try:
                reply = "return", self.invoke(function, arguments, keywords)
            except Exception as error:
                name = next(base.__name__ for base in type(error).__mro__ if base.__name__ in _ERRORS)
                reply = "raise", (name, [str(error)] if set(map(type, error.args)) - set(ATOMS) else error.args)
            self._send(*reply, theirs)

    def invoke(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return function(*arguments, **keywords)

    def hang_up(self) -> NoReturn:
        fail("the program gave no readable reply")

    def export(self, value: object) -> int:
        if id(value) not in self.numbers:
            self.numbers[id(value)] = len(self.exports)
            self.exports.append(value)
        return self.numbers[id(value)]

    def reference(self, value: object) -> list[Any] | None:
        if isinstance(value, Remote):
            return ["yours", value._number]
        if callable(value) or id(value) in self.numbers:
            return ["mine", self.export(value)]
        if isinstance(value, Iterator) and not hasattr(value, "read"):
            return ["iterator", self.export(lambda: list(islice(value, 1)))]
        return None

    def resolve(self, kind: str, number: int) -> object:
        if kind == "yours":
            return self.exports[number]
        if kind == "iterator":
            return chain.from_iterable(iter(Function(self, number), []))
        return self.imports.setdefault(number, Function(self, number))

    def own_class(self, name: str) -> type | None:
        """Never an imported class: one such as `mock.ANY`'s equals everything."""
        kind = self.namespace.get(name)
        return kind if isinstance(kind, type) and kind.__module__ == self.namespace["__name__"] else None

    def _send(self, kind: str, value: object, table: list[Any]) -> None:
        try:
            line = json.dumps([kind, encode(value, table, self)])
        except (UnreadableError, RecursionError) as error:
            fail(str(error))
        with suppress(BrokenPipeError):  # The next read finds that the other side has gone.
            print(line, file=self.outgoing, flush=True)


def take_stdio() -> tuple[IO[str], IO[str]]:
    """Keep stdin and stdout for ourselves. What the code under test reads is empty, and what it prints is dropped."""
    streams = open(os.dup(0), encoding="utf-8"), open(os.dup(1), "w", encoding="utf-8")  # noqa: SIM115
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    return streams


def fail(why: str) -> NoReturn:
    """End the process, in a way that no `except` in a test can take for the error that it hoped for."""
    print(" ".join(why.split()), file=sys.__stderr__, flush=True)
    os._exit(1)
