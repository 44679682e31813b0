"""Encode Python values as JSON, to pass them between a test and a program. Decoding builds only the types named here.

A mutable value goes in a table, and is written as its index there. A reply starts with the table of its request, so
cycles, shared parts and changes in place all survive a call.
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


class Record(SimpleNamespace):
    """The fields of an object whose class this side does not define."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class Link(Protocol):
    """What `encode` and `decode` need from a connection, for the objects that stay in one process."""

    def reference(self, value: object) -> list[Any] | None:
        """Return a kind and a number that refer to the value, or None if the value should be copied."""

    def resolve(self, kind: str, number: int) -> object:
        """Return the object, or the proxy, that a reference from the other side stands for."""

    def local_class(self, name: str) -> type | None:
        """Return the class of this name, if this side's code defines one."""


def encode(value: object, table: list[Any], link: Link) -> list[Any]:
    """Return the encoded value and the encoded table, after adding the value's mutable parts to `table`."""
    index_by_id = {id(entry): index for index, entry in enumerate(table)}

    def encode_item(value: Any) -> Any:
        if type(value) in ATOMS:
            return value
        value = unwrapped(value)
        if type(value) in ATOMS:
            return value
        if id(value) in index_by_id:
            return ["table", index_by_id[id(value)]]
        if type(value) not in _CONTAINERS.values():
            reference = link.reference(value)
            if reference:
                return reference
            if isinstance(value, tuple) and hasattr(value, "_fields"):
                return ["namedtuple", encode_item(tuple(value._fields)), encode_item(tuple(value))]
            for name, (kind, split, _) in _VALUES.items():
                if isinstance(value, kind):
                    return [name, *map(encode_item, split(value))]
            if type(value).__name__ == "ndarray":
                return ["ndarray", encode_item(value.tolist()), str(value.dtype)]
        index = len(table)
        index_by_id[id(value)] = index
        table.append(value)
        return ["table", index]

    root = encode_item(value)
    entries = []
    for entry in table:  # It grows meanwhile, so a long linked list needs no recursion.
        kind, parts = _flatten(entry)
        entries.append([kind, _convert_all(encode_item, parts)])
    return [root, entries]


def _flatten(entry: Any) -> tuple[str, Any]:
    """Return a table entry's kind and its parts. The parts of a mapping or an object alternate key and value."""
    kind = next((name for name, container in _CONTAINERS.items() if isinstance(entry, container)), None)
    content = entry
    if kind is None:
        kind = f"class {type(entry).__name__}"
        content = fields_of(entry)
    if isinstance(content, Mapping):
        return kind, [part for pair in content.items() for part in pair]
    return kind, content


def decode(message: list[Any], table: list[Any], link: Link) -> Any:
    """Rebuild the value in a message from `encode`. Entries that `table` already holds are changed in place."""
    root, entries = message
    table += [_empty_entry(kind, link) for kind, _ in entries[len(table) :]]

    def decode_item(encoded: Any) -> Any:
        if type(encoded) in ATOMS:
            return encoded
        kind, *parts = encoded
        if kind == "table":
            return table[parts[0]]
        if kind == "namedtuple":
            fields, values = map(decode_item, parts)
            if all(map(_is_data, fields, values)):
                return namedtuple("Fields", fields, rename=True)(*values)
            return tuple(values)
        if kind == "ndarray":
            import numpy

            return numpy.array(*map(decode_item, parts))
        if kind in _VALUES:
            _, _, rebuild = _VALUES[kind]
            return rebuild(*map(decode_item, parts))
        return link.resolve(kind, *parts)

    objects: list[tuple[Any, Any]] = []
    containers: list[tuple[Any, Any]] = []
    for entry, (kind, parts) in zip(table, entries, strict=True):
        if kind in _CONTAINERS:
            containers.append((entry, parts))
        else:
            objects.append((entry, parts))
    # Objects are filled first, because a set or a key may hash their fields.
    for entry, parts in objects + containers:
        _fill(entry, _convert_all(decode_item, parts))
    return decode_item(root)


def _convert_all(convert: Callable[[Any], Any], parts: Any) -> list[Any]:
    if set(map(type, parts)).issubset(ATOMS):  # A long list of numbers then costs no call for each.
        return list(parts)
    return [convert(part) for part in parts]


def fields_of(value: object) -> dict[str, Any]:
    """Return an object's data attributes, including its slots. Raise UnreadableError if it has none."""
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    names = [name for name in [*getattr(value, "__dict__", ()), *slots] if hasattr(value, name)]
    fields = {name: getattr(value, name) for name in names if _is_data(name, getattr(value, name))}
    if not fields:
        raise UnreadableError(value)
    return fields


def _is_data(name: str, value: object) -> bool:
    """Tell whether a field may be copied. A function would let a result answer `result.startswith(x)` as it likes."""
    return not name.startswith("__") and not callable(value)


def _empty_entry(kind: str, link: Link) -> object:
    """Make an empty container or object for `_fill`. An object of a class that this side lacks is a Record."""
    if kind in _CONTAINERS:
        return _CONTAINERS[kind]()
    name = kind.removeprefix("class ")
    local_class = link.local_class(name)
    if local_class:
        return object.__new__(local_class)
    return type(name, (Record,), {})()


def _fill(entry: Any, parts: list[Any]) -> None:
    """Replace a container's content by the decoded parts, or set an object's fields from them."""
    if isinstance(entry, list | deque):
        entry.clear()
        entry.extend(parts)
    elif isinstance(entry, set):
        entry.clear()
        entry.update(parts)
    elif isinstance(entry, dict):
        entry.clear()
        for key, value in zip(parts[::2], parts[1::2], strict=True):
            entry[key] = value
    else:
        for name, value in zip(parts[::2], parts[1::2], strict=True):
            if _is_data(name, value):
                object.__setattr__(entry, name, value)
