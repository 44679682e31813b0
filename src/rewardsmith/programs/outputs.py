"""Compare what a program printed with what it should have."""

import re
from collections.abc import Callable
from itertools import zip_longest

from rewardsmith.programs.inside.plain_values import close

# Not a part of a word, an address or a date.
_NUMBER = re.compile(rb"(?<![\w.])([-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+)(?!\w|\.\d)")
# A bare exponent, as in 12e34, may as well be hexadecimal.
_FLOAT = re.compile(rb"\.\d|[eE][-+]")


def first_difference(got: bytes, expected: bytes, tolerance: float) -> str | None:
    """Whitespace at the end of a line or of the output makes no difference, and nor do the kinds of line end."""
    return _first_different_line(got, expected, lambda one, other: _same_line(one.rstrip(), other.rstrip(), tolerance))


def first_difference_in_words(got: bytes, expected: bytes) -> str | None:
    """Nor does the amount of whitespace within a line."""
    return _first_different_line(got, expected, lambda one, other: first_different_token(one, other) is None)


def _first_different_line(got: bytes, expected: bytes, same: Callable[[bytes, bytes], bool]) -> str | None:
    got, expected = got.rstrip(), expected.rstrip()
    if got == expected:
        return None
    # Lines past the expected ones stay in one piece, so that a flood costs us nothing.
    wanted = expected.split(b"\n") if expected else []
    printed = got.split(b"\n", len(wanted)) if got else []
    for number, (one, other) in enumerate(zip_longest(printed, wanted), start=1):
        if one is None or other is None or not same(one, other):
            return f"line {number} is {_quoted(one)}, expected {_quoted(other)}"
    return None


def first_different_token(got: bytes, expected: bytes, fold: Callable[[bytes], bytes] = bytes) -> str | None:
    """Any whitespace is as good as any other. `fold` makes equal what may differ, such as YES and yes."""
    wanted = expected.split()
    printed = got.split(None, len(wanted))
    for number, (one, other) in enumerate(zip_longest(printed, wanted) if printed != wanted else (), start=1):
        if one is None or other is None or (one != other and fold(one) != fold(other)):
            return f"token {number} is {_quoted(one)}, expected {_quoted(other)}"
    return None


def shorten(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def _same_line(got: bytes, expected: bytes, tolerance: float) -> bool:
    if got == expected or not _FLOAT.search(expected):
        return got == expected
    wanted = _NUMBER.split(expected)
    printed = _NUMBER.split(got, len(wanted))
    return len(printed) == len(wanted) and all(
        one == other or (place % 2 and _FLOAT.search(other) and close(float(one), float(other), tolerance))
        for place, (one, other) in enumerate(zip(printed, wanted, strict=True))
    )


def _quoted(line: bytes | None) -> str:
    return "nothing" if line is None else repr(shorten(line[:400].rstrip().decode(errors="replace")))
