"""Encode plain values as JSON, to pass them between a test and a program. Decoding builds only the types named here.

A list, a set or a dict goes in a table, and is written as its index there. A reply starts with the table of its
request, so cycles, shared parts and changes in place all survive a call.
"""

import re
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Sequence, Set, ValuesView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, NoReturn

from rewardsmith.programs.inside.plain_values import ATOMS, UnreadableError, unwrapped

# In both tables, a subclass stands before its base.
_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (list, deque, set, Counter, OrderedDict, dict)}
# These types are sent by value. Each has a function that splits a value into parts, and one that rebuilds it.
_VALUES: dict[str, tuple[type, Callable[[Any], Any], Callable[..., Any]]] = {
    "tuple": (tuple, list, lambda *items: items),
    "keys": (KeysView, list, lambda *keys: dict.fromkeys(keys).keys()),
    "items": (ItemsView, list, lambda *items: dict(items).items()),
    "values": (ValuesView, list, lambda *values: dict(enumerate(values)).values()),
    "frozenset": (frozenset, list, lambda *items: frozenset(items)),
    "bytes": (bytes, lambda value: [value.hex()], bytes.fromhex),
    "bytearray": (bytearray, lambda value: [value.hex()], bytearray.fromhex),
    "complex": (complex, lambda value: [value.real, value.imag], complex),
    "range": (range, lambda value: [value.start, value.stop, value.step], range),
    "Decimal": (Decimal, lambda value: [str(value)], Decimal),
    "Fraction": (Fraction, lambda value: [value.numerator, value.denominator], Fraction),
    "datetime": (datetime, lambda value: [value.isoformat()], datetime.fromisoformat),
    "date": (date, lambda value: [value.isoformat()], date.fromisoformat),
    "time": (time, lambda value: [value.isoformat()], time.fromisoformat),
    "timedelta": (timedelta, lambda value: [value.days, value.seconds, value.microseconds], timedelta),
    "Match": (
        re.Match,
        lambda value: [value.re.pattern, value.re.flags, value.string, value.start()],
        lambda pattern, flags, text, start: re.compile(pattern, flags).match(text, start),
    ),
}
_PLAIN_MODULES = {"builtins", "collections", "fractions", "numpy"}
_EQUIVALENTS: dict[type, Callable[[Any], Any]] = {Integral: int, Real: float, Sequence: list, Set: set}
_ARGUMENT_TYPES = {list, set, dict, tuple, frozenset, bytes, complex, range, Decimal, Fraction, date, timedelta}
"""Only a value of exactly one of these types arrives as it left, and brings back all that is changed in it."""


class NotPlainError(Exception):
    """A test passes an argument that only a program in its own process could take."""


class Unreadable:
    """Stands for an object of the program's. A test can learn nothing from it but its text."""

    def __init__(self, type_name: str, text: str) -> None:
        self._type_name = str(type_name)
        self._text = str(text)

    def _refuse(self, *_: object) -> NoReturn:
        raise AssertionError(f"got {self!r}, which is not plain data")

    __eq__ = __ne__ = __bool__ = _refuse
    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"an object of type {self._type_name}"


class Items(Iterator[Any]):
    """What an iterator of the program's has yielded, or what a collection of another kind has held."""

    def __init__(self, *items: Any) -> None:
        self._items = iter(items)

    def __next__(self) -> Any:
        return next(self._items)


def encode(value: object, table: list[Any], is_argument: bool = False) -> list[Any]:
    """Return the encoded value and the encoded table, after adding the value's containers to `table`."""
    index_by_id = {id(entry): index for index, entry in enumerate(table)}

    def encode_item(value: Any) -> Any:
        if type(value) in ATOMS:
            return value
        if is_argument:
            _check_argument(value)
        try:
            value = _as_what_it_equals(unwrapped(value))
        except UnreadableError:
            return ["unreadable", type(value).__name__, ""]
        if type(value) in ATOMS:
            return value
        if not isinstance(value, list | deque | set | dict):
            kind, parts = _split(value)
            return [kind, *map(encode_item, parts)]
        if id(value) not in index_by_id:
            index_by_id[id(value)] = len(table)
            table.append(value)
        return ["table", index_by_id[id(value)]]

    root = encode_item(value)
    entries = []
    for entry in table:  # It grows meanwhile, so deep nesting needs no recursion.
        kind = next(name for name, container in _CONTAINERS.items() if isinstance(entry, container))
        parts = [part for pair in entry.items() for part in pair] if isinstance(entry, dict) else entry
        entries.append([kind, _convert_all(encode_item, parts)])
    return [root, entries]


def _check_argument(value: object) -> None:
    if type(value) in (Unreadable, Items):
        # The program put it there, and must not be able to choose where its tests run.
        raise AssertionError("the program put a value that is not plain data into an argument")
    if type(value) not in _ARGUMENT_TYPES:
        raise NotPlainError


def _as_what_it_equals(value: Any) -> Any:
    """Return the built-in number or container that a library's equals, as sympy's Integer and a SortedList do."""
    kind = type(value)
    if kind.__module__ in _PLAIN_MODULES or isinstance(value, tuple | list | set | dict):
        return value
    for abstract, convert in _EQUIVALENTS.items():
        if isinstance(value, abstract):
            plain = convert(value)
            return plain if (value == plain) is True else value
    return value


def _split(value: Any) -> tuple[str, Iterable[Any]]:
    """Return the kind and the parts of a value that is not kept in the table."""
    for name, (kind, split, _) in _VALUES.items():
        if isinstance(value, kind):
            return name, split(value)
    if type(value).__name__ == "ndarray":
        return "ndarray", [value.tolist(), str(value.dtype)]
    if isinstance(value, Iterable):
        return "iterable", value
    return "unreadable", [type(value).__name__, str(value)]


def decode(message: list[Any], table: list[Any]) -> Any:
    """Rebuild the value in a message from `encode`. Entries that `table` already holds are changed in place."""
    root, entries = message
    table += [_CONTAINERS[kind]() for kind, _ in entries[len(table) :]]

    def decode_item(encoded: Any) -> Any:
        if type(encoded) in ATOMS:
            return encoded
        kind, *parts = encoded
        if kind == "table":
            return table[parts[0]]
        return _rebuild(kind, list(map(decode_item, parts)))

    # The last entries come first, so that an array's list is whole when the array is built from it.
    for entry, (_, parts) in reversed(list(zip(table, entries, strict=True))):
        _fill(entry, _convert_all(decode_item, parts))
    return decode_item(root)


def _rebuild(kind: str, parts: list[Any]) -> Any:
    if kind == "ndarray":
        import numpy

        return numpy.array(*parts)
    if kind == "iterable":
        return Items(*parts)
    if kind == "unreadable":
        return Unreadable(*parts)
    _, _, rebuild = _VALUES[kind]
    return rebuild(*parts)


def _convert_all(convert: Callable[[Any], Any], parts: Any) -> list[Any]:
    if set(map(type, parts)).issubset(ATOMS):  # A long list of numbers then costs no call for each.
        return list(parts)
    return [convert(part) for part in parts]


def _fill(entry: Any, parts: list[Any]) -> None:
    """Replace a container's content by the decoded parts. Those of a dict alternate key and value."""
    entry.clear()
    if isinstance(entry, dict):
        for key, value in zip(parts[::2], parts[1::2], strict=True):
            entry[key] = value
    elif isinstance(entry, set):
        entry.update(parts)
    else:
        entry.extend(parts)
