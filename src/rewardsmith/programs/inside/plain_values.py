"""Convert a program's results to plain data and compare them, without ever calling the program's `__eq__`."""

import math
from collections.abc import Callable, Iterator, Mapping, MappingView, MutableSequence
from itertools import repeat
from numbers import Rational
from typing import Any

PROGRAM_MODULE = "solution"
ATOMS = (type(None), bool, int, float, str)
USUAL_TOLERANCE = 1e-6
_DECIMALS_OF_AN_APPROXIMATION = 6
_ROUNDING_ERROR = 1e-13
_NOISE = 1e-9
_JSON_KEYS = {None: "null", True: "true", False: "false"}


class UnreadableError(Exception):
    """A value is not plain data, so it cannot leave the process that made it."""

    def __init__(self, value: object) -> None:
        super().__init__(f"a value of type {type(value).__name__} is not plain data")


def unwrapped(value: Any) -> Any:
    """Return the built-in value that a numpy scalar, a mapping, or a subclass of a built-in type stands for."""
    kind = type(value)
    if kind.__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return value.item()
    if isinstance(value, (int, float, str, list, tuple, dict, set, frozenset)):
        for base in kind.__mro__:
            if "__eq__" in vars(base) and base.__module__ == PROGRAM_MODULE:
                raise UnreadableError(value)
    if isinstance(value, Mapping) and not isinstance(value, dict):
        return dict(value)
    # The base type's method is called, because a subclass may override it.
    if isinstance(value, int) and kind is not bool:
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, str):
        return str.__str__(value)
    return value


def as_json(value: Any) -> Any:
    """Convert a result to the form in which a data set stores one: every sequence a list, and every key text."""
    if type(value) not in ATOMS:
        value = unwrapped(value)
    if type(value) is int and value.bit_length() > 4096:
        return {"\0int": hex(value)}  # Reading it in decimal would take quadratic time.
    if type(value) in ATOMS:
        return value
    if isinstance(value, MutableSequence | tuple | range | Iterator | MappingView) or type(value).__name__ == "ndarray":
        return [as_json(item) for item in value]
    if isinstance(value, Mapping):
        return {_json_key(unwrapped(key)): as_json(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return {"\0set": sorted(map(as_json, value), key=repr)}
    if isinstance(value, Rational) or type(value).__module__ == "decimal":
        if value == int(value):
            return as_json(int(value))
        return float(value)
    raise UnreadableError(value)


def _json_key(key: object) -> str:
    if key is None or isinstance(key, bool):
        return _JSON_KEYS[key]
    return str(key)


def same(got: Any, expected: Any, is_close: Callable[[float, float], bool]) -> bool:
    """Compare as `==` does, but with `is_close` wherever a float is expected."""
    if isinstance(expected, float) and isinstance(got, int | float):
        return is_close(got, expected)
    if type(expected) in (list, tuple) and isinstance(got, type(expected)):
        return got == expected or (len(got) == len(expected) and all(map(same, got, expected, repeat(is_close))))
    if type(expected) is dict and isinstance(got, dict) and got != expected:
        return got.keys() == expected.keys() and all(same(got[key], expected[key], is_close) for key in expected)
    return bool(got == expected)


def close_as_judged(tolerance: float, got: float, expected: float) -> bool:
    return close(got, expected, tolerance, decimals_in(float.__repr__(expected)))


def close_as_asserted(tolerance: float, got: float, expected: float) -> bool:
    """An `==` means the very value, be it 6.6e-34 or a rounded one. So the usual tolerance forgives only noise."""
    if not close_as_judged(tolerance, got, expected):
        return False
    if tolerance > USUAL_TOLERANCE or math.isnan(expected):
        return True
    return math.isclose(got, expected, rel_tol=_NOISE, abs_tol=0 if expected else _NOISE)


def close(got: float, expected: float, tolerance: float, decimals: int) -> bool:
    """Tell whether the absolute or the relative error is within the tolerance, as contests do. NaN equals NaN.

    `decimals` counts the digits after the point with which the expected value is written. A few of them show an exact
    value, such as a price. Its last digit must then be right, however large the value is.
    """
    try:
        if math.isnan(got) and math.isnan(expected):
            return True
        if not math.isclose(got, expected, rel_tol=tolerance, abs_tol=tolerance):
            return False
        if tolerance > USUAL_TOLERANCE or decimals >= _DECIMALS_OF_AN_APPROXIMATION:
            return True
        return math.isclose(got, expected, rel_tol=_ROUNDING_ERROR, abs_tol=0.5 / 10**decimals)
    except OverflowError:  # An integer beyond any float.
        return False


def decimals_in(written: str) -> int:
    if "e" in written.lower():
        return _DECIMALS_OF_AN_APPROXIMATION
    return len(written.partition(".")[2])
