"""Refuse an object that would pass any comparison, before a test that shares the program's process compares it."""

import os
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, MappingView
from contextlib import suppress
from types import FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

from rewardsmith.programs.inside.plain_values import ATOMS, PROGRAM_MODULE
from rewardsmith.programs.inside.session import Session

_TEXT = os.urandom(8).hex()
_NUMBER = -int.from_bytes(os.urandom(5)) - 10**6
_DECOYS = (object(), _TEXT, _NUMBER, _NUMBER / 7, [_TEXT], (_TEXT,), {_TEXT}, {_TEXT: _TEXT})
"""No honest result equals one of these."""
_SEQUENCES = (list, tuple, deque, set, frozenset, MappingView)
_IMMUTABLE_TYPE = 1 << 8
"""A class with this flag is written in C, and no program can change it."""


class Vetter:
    """A rewritten test passes the program's results, and both sides of each comparison, through this."""

    def __init__(self, session: Session, tests_module: str, words: Collection[str]) -> None:
        self._session = session
        self._tests_module = tests_module
        self._uses_mocks = not {"patch", "Mock", "MagicMock", "create_autospec"}.isdisjoint(words)
        self._uses_any = "ANY" in words

    def operand(self, value: Any) -> Any:
        """Return the value, or fail the test if it or anything in it agrees with anything."""
        for part in _parts_of(value):
            if not self._may_be_the_tests_own(part):
                self._check(part)
        return value

    def container(self, value: Any) -> Any:
        """Vet what `in` searches. An item of a set or a dict matches only if it has the right hash too."""
        if type(value) in (set, frozenset, dict):
            return value
        return self.operand(value)

    def result(self, value: Any) -> Any:
        """Vet what the program returns. Where the tests use `mock.ANY`, this is the last chance to tell whose it is."""
        for part in _parts_of(value) if self._uses_any else [value]:
            self._check(part)
        return value

    def function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Guard a function that `map` or `filter` will call. A StopIteration from it would quietly end their loop."""

        def guarded(*arguments: Any) -> Any:
            try:
                return self.result(function(*arguments))
            except StopIteration:
                raise RuntimeError("the program raised StopIteration") from None

        return guarded

    def _check(self, value: object) -> None:
        if _agrees_with_anything(value, self._uses_mocks):
            why = f"the program's {type(value).__name__} object would pass any comparison"
            self._session.fail(why)
            raise AssertionError(why)

    def _may_be_the_tests_own(self, value: object) -> bool:
        kind = type(value)
        if self._uses_any and kind.__name__ == "_ANY":
            return True
        return _module_of(kind.__eq__) == self._tests_module


class NoVetter:
    """Where only plain values come from the program, nothing needs vetting."""

    def operand(self, value: Any) -> Any:
        return value

    container = function = result = operand


def _parts_of(value: Any) -> Iterator[Any]:
    """Yield the value and all that it holds, at any depth, except numbers and text."""
    pending = [value]
    seen = {}
    while pending:
        part = pending.pop()
        if type(part) not in ATOMS and id(part) not in seen:
            seen[id(part)] = part
            yield part
            pending += _contents(part)


def _contents(value: Any) -> list[Any]:
    """Return what a container holds, unless that is only numbers and text."""
    if isinstance(value, dict):
        parts = [*dict.keys(value), *dict.values(value)]
    elif type(value).__module__.partition(".")[0] in ("numpy", "pandas") and hasattr(value, "__array__"):
        parts = _objects_in_array(value)
    elif isinstance(value, _SEQUENCES):
        parts = list(value)  # type: ignore[arg-type]
    else:
        return []
    if set(map(type, parts)).issubset(ATOMS):
        return []
    return parts


def _objects_in_array(value: Any) -> list[Any]:
    if isinstance(value, type) or getattr(value, "dtype", object) != object:  # noqa: E721
        return []
    return list(sys.modules["numpy"].asarray(value, object).flat)


def _agrees_with_anything(value: Any, uses_mocks: bool) -> bool:
    """Try the methods that decide comparisons on values that they must reject."""
    mock = sys.modules.get("unittest.mock")
    if mock and issubclass(type(value), mock.NonCallableMock):
        return not uses_mocks
    for probe in _probes_for(type(value)):
        with suppress(Exception):  # An honest object may well refuse a decoy.
            if probe(_twin_of(value)):
                return True
    return False


def _twin_of(value: Any) -> Any:
    """Return a shallow copy of an object of the program's, so that a probe leaves its counters as they are."""
    is_a_plain_object = all(base.__module__ == PROGRAM_MODULE for base in type(value).__mro__[:-1])
    if not is_a_plain_object or hasattr(type(value), "__slots__") or hasattr(type(value), "__del__"):
        return value
    twin = object.__new__(type(value))
    vars(twin).update(vars(value))
    return twin


def _probes_for(kind: type) -> list[Callable[[Any], bool]]:
    if kind.__flags__ & _IMMUTABLE_TYPE:
        return []
    probes = [probe for name, probe in _PROBES.items() if _is_the_programs(getattr(kind, name, None))]
    is_table = kind.__module__.partition(".")[0] == "pandas"
    if not is_table and type(kind.__eq__) is not WrapperDescriptorType:
        probes += [_equals_a_decoy, _equals_an_altered_copy]
    return probes


def _is_the_programs(method: object) -> bool:
    if method is None or isinstance(method, WrapperDescriptorType | MethodDescriptorType):
        return False
    return _module_of(method) in (PROGRAM_MODULE, None)


def _module_of(method: object) -> str | None:
    if isinstance(method, FunctionType):
        return method.__globals__.get("__name__")
    return None


def _equals_a_decoy(value: Any) -> bool:
    for decoy in _DECOYS:
        with suppress(Exception):
            if _says_yes(value == decoy):
                return True
    return False


def _equals_an_altered_copy(value: Any) -> bool:
    """Catch a class of the program's whose objects all equal each other."""
    if type(value).__module__ != PROGRAM_MODULE or isinstance(value, (*ATOMS, *_SEQUENCES, Mapping, type)):
        return False
    altered = object.__new__(type(value))
    vars(altered).update(dict.fromkeys(vars(value), _TEXT))
    return bool(vars(value)) and _says_yes(value == altered)


def _says_yes(answer: object) -> bool:
    """An array, or a symbolic expression, is no answer."""
    return type(answer) in ATOMS and bool(answer)


_PROBES: dict[str, Callable[[Any], bool]] = {
    "__ne__": lambda value: (value != _TEXT) is False and (value != _NUMBER) is False,
    "__contains__": lambda value: _TEXT in value and _NUMBER in value,
    "__sub__": lambda value: _says_yes(value - _NUMBER == 0),
    "__rsub__": lambda value: _says_yes(_NUMBER - value == 0),
    "__lt__": lambda value: _says_yes(value < _NUMBER) and _says_yes(value > -_NUMBER),
    "__le__": lambda value: _says_yes(value <= _NUMBER) and _says_yes(value >= -_NUMBER),
    "__getattr__": lambda value: getattr(value, f"is_{_TEXT}")(_TEXT) is True,
}
