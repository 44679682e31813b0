"""The functions that a rewritten test compares with."""

import reprlib
import sys
from collections.abc import Callable, Collection
from copy import deepcopy
from functools import partial
from typing import Any

from rewardsmith.programs.inside.plain_values import ATOMS, close_as_asserted, same


def expect(tolerance: float, left: Any, right: Any, right_is_expected: bool) -> bool:
    """Do as `assert left == right` does, but with a tolerance wherever a float is expected."""
    got, expected = (left, right) if right_is_expected else (right, left)
    if not same(got, expected, partial(close_as_asserted, tolerance)):
        raise AssertionError(f"got {reprlib.repr(got)}, expected {reprlib.repr(expected)}")
    return True


def protect(argument: Any) -> Any:
    """Copy an argument that the test reads again. An object is not copied, since it may equal only itself."""
    pending = [argument]
    seen = set()
    while pending:
        part = pending.pop()
        if type(part) in ATOMS or id(part) in seen:
            continue
        seen.add(id(part))
        if type(part) not in (list, tuple, set, dict):
            return argument
        pending += [*part, *part.values()] if type(part) is dict else part
    return deepcopy(argument)


def harden_numpy(words: Collection[str]) -> None:
    """To numpy, an empty list is close to any number. Make the comparisons that the tests use reject it."""
    numpy = sys.modules.get("numpy")
    if not numpy:
        return
    vars(numpy)["allclose"] = _refusing_emptiness(numpy.allclose, numpy.size)
    if "assert_allclose" in words:
        numpy.testing.assert_allclose = _refusing_emptiness(numpy.testing.assert_allclose, numpy.size)


def _refusing_emptiness(compare: Callable[..., Any], size: Callable[[Any], int]) -> Callable[..., Any]:
    def checked(*arguments: Any, **keywords: Any) -> Any:
        is_empty = [size(side) == 0 for side in arguments[:2]]
        if any(is_empty) and not all(is_empty):
            raise AssertionError("one side of a comparison is empty")
        return compare(*arguments, **keywords)

    return checked
