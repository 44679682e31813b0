"""Python values as JSON, between a test and a program. Decoding builds only the types that are named here.

Whatever can change goes in a table, and is written as its place there. A reply starts with the table of its request,
so cycles, shared parts and changes in place all survive a call.
"""

import re
from collections import Counter, OrderedDict, deque, namedtuple
from collections.abc import Callable, ItemsView, KeysView, Mapping, ValuesView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace
from typing import Any, Protocol

from rewardsmith.programs.inside.plain_values import ATOMS, UnreadableError, unwrapped

# A subclass stands before its base.
_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (list, deque, set, Counter, OrderedDict, dict)}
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


class Record(SimpleNamespace):
    """The fields of an object whose class this side does not define."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class Link(Protocol):
    """What stays in one process, and is known in the other by a reference."""

    def reference(self, value: object) -> list[Any] | None: ...

    def resolve(self, kind: str, number: int) -> object: ...

    def own_class(self, name: str) -> type | None: ...


def encode(value: object, table: list[Any], link: Link) -> list[Any]:
    """Extends `table` with what `value` holds."""
    places = {id(entry): place for place, entry in enumerate(table)}

    def item(value: Any) -> Any:
        if type(value) in ATOMS or type(value := unwrapped(value)) in ATOMS:
            return value
        if id(value) not in places:
            if type(value) not in _CONTAINERS.values():
                if reference := link.reference(value):
                    return reference
                if isinstance(value, tuple) and hasattr(value, "_fields"):
                    return ["namedtuple", item(tuple(value._fields)), item(tuple(value))]
                for name, (kind, parts, _) in _VALUES.items():
                    if isinstance(value, kind):
                        return [name, *map(item, parts(value))]
                if type(value).__name__ == "ndarray":
                    return ["ndarray", item(value.tolist()), str(value.dtype)]
            places[id(value)] = len(table)
            table.append(value)
        return ["table", places[id(value)]]

    root, entries = item(value), []
    for entry in table:  # It grows meanwhile, so a long linked list needs no recursion.
        kind = next((name for name, kind in _CONTAINERS.items() if isinstance(entry, kind)), None)
        content = entry if kind else fields_of(entry)
        flat = [part for pair in content.items() for part in pair] if isinstance(content, Mapping) else content
        entries.append([kind or f"class {type(entry).__name__}", _each(item, flat)])
    return [root, entries]


def decode(message: list[Any], table: list[Any], link: Link) -> Any:
    """Entries that `table` already holds are changed in place."""
    root, entries = message
    table += [_blank(kind, link) for kind, _ in entries[len(table) :]]

    def item(encoded: Any) -> Any:
        if type(encoded) in ATOMS:
            return encoded
        kind, *parts = encoded
        if kind == "table":
            return table[parts[0]]
        if kind == "namedtuple":
            fields, values = map(item, parts)
            is_data = all(map(_is_data, fields, values))
            return namedtuple("Fields", fields, rename=True)(*values) if is_data else tuple(values)
        if kind == "ndarray":
            import numpy

            return numpy.array(*map(item, parts))
        return _VALUES[kind][2](*map(item, parts)) if kind in _VALUES else link.resolve(kind, *parts)

    # Objects come first, because a set or a key may hash their fields.
    for entry, (_, flat) in sorted(zip(table, entries, strict=True), key=lambda pair: pair[1][0] in _CONTAINERS):
        _fill(entry, _each(item, flat))
    return item(root)


def _each(convert: Callable[[Any], Any], parts: Any) -> list[Any]:
    return list(parts) if set(map(type, parts)).issubset(ATOMS) else [convert(part) for part in parts]


def fields_of(value: object) -> dict[str, Any]:
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    names = [name for name in [*getattr(value, "__dict__", ()), *slots] if hasattr(value, name)]
    fields = {name: getattr(value, name) for name in names if _is_data(name, getattr(value, name))}
    if not fields:
        raise UnreadableError(value)
    return fields


def _is_data(name: str, value: object) -> bool:
    """A function in a field would let a result answer `result.startswith(expected)` as it likes."""
    return not name.startswith("__") and not callable(value)


def _blank(kind: str, link: Link) -> object:
    if kind in _CONTAINERS:
        return _CONTAINERS[kind]()
    name = kind.removeprefix("class ")
    own = link.own_class(name)
    return object.__new__(own) if own else type(name, (Record,), {})()


def _fill(entry: Any, parts: list[Any]) -> None:
    pairs = zip(parts[::2], parts[1::2], strict=True) if not isinstance(entry, list | deque | set) else ()
    if isinstance(entry, dict):
        entry.clear()
        for key, value in pairs:
            entry[key] = value
    elif isinstance(entry, list | deque | set):
        entry.clear()
        (entry.update if isinstance(entry, set) else entry.extend)(parts)
    else:
        for name, value in pairs:
            if _is_data(name, value):
                object.__setattr__(entry, name, value)
