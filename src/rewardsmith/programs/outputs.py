"""Compare a program's output with the expected output, and describe the first difference."""

import re
from collections.abc import Callable
from itertools import zip_longest

from rewardsmith.programs.inside.plain_values import close, decimals_in

IN_ANOTHER_ORDER = "(the same words, in another order)"

# This matches a number that is not a part of a word, an address or a date.
_NUMBER = re.compile(rb"(?<![\w.])([-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+)(?!\w|\.\d)")
# A bare exponent, as in 12e34, may as well be hexadecimal.
_FLOAT = re.compile(rb"\.\d|[eE][-+]")
# Two of these that differ only by a zero, as 1.1 and 1.10 do, are versions, or numbers in a format that was asked for.
_LIKE_A_VERSION = re.compile(rb"\d+\.[1-9]\d?")
_LEADING_BLANK_LINES = re.compile(rb"\A\s*\n")
_INDENTED = re.compile(rb"^[ \t]++\S", re.MULTILINE)


def first_difference(got: bytes, expected: bytes, tolerance: float) -> str | None:
    """Compare line by line, with a tolerance wherever a float is expected. Return None if the outputs match.

    Whitespace at the end of a line makes no difference, and nor do blank lines around the output or the kinds of line
    end. Indentation counts only where the expected output has several lines, and indents one of them.
    """
    got = _LEADING_BLANK_LINES.sub(b"", got, 1)
    expected = _LEADING_BLANK_LINES.sub(b"", expected, 1).rstrip()
    has_indentation = b"\n" in expected and bool(_INDENTED.search(expected))
    strip = bytes.rstrip if has_indentation else bytes.strip
    if not expected[:1].isspace():
        got = got.lstrip()  # The data set may have stripped its outputs, and the first line's indentation with them.

    def same_line(got_line: bytes, expected_line: bytes) -> bool:
        return _same_within_tolerance(strip(got_line), strip(expected_line), tolerance)

    difference = _first_different_line(got, expected, same_line)
    if difference and len(got) <= 2 * len(expected) + 100 and _is_reordered(got.split(), expected.split()):
        return f"{difference} {IN_ANOTHER_ORDER}"
    return difference


def _is_reordered(got: list[bytes], expected: list[bytes]) -> bool:
    return len(got) == len(expected) and got != expected and sorted(got) == sorted(expected)


def first_difference_in_words(got: bytes, expected: bytes) -> str | None:
    """Compare line by line, ignoring the amount of whitespace within a line and at the end of the output."""

    def same_line(got_line: bytes, expected_line: bytes) -> bool:
        return first_different_token(got_line, expected_line) is None

    return _first_different_line(got, expected, same_line)


def _first_different_line(got: bytes, expected: bytes, same_line: Callable[[bytes, bytes], bool]) -> str | None:
    got = got.rstrip()
    expected = expected.rstrip()
    if got == expected:
        return None
    expected_lines = expected.split(b"\n") if expected else []
    # Lines past the expected ones stay in one piece, so that a flood costs us nothing.
    got_lines = got.split(b"\n", len(expected_lines)) if got else []
    for number, (got_line, expected_line) in enumerate(zip_longest(got_lines, expected_lines), start=1):
        if got_line is None or expected_line is None or not same_line(got_line, expected_line):
            return f"line {number} is {_quoted(got_line)}, expected {_quoted(expected_line)}"
    return None


def first_different_token(got: bytes, expected: bytes, fold: Callable[[bytes], bytes] = bytes) -> str | None:
    """Compare token by token, whatever whitespace lies between. `fold` makes equal what may differ, as YES and yes."""
    expected_tokens = expected.split()
    got_tokens = got.split(None, len(expected_tokens))
    if got_tokens == expected_tokens:
        return None
    for number, (got_token, expected_token) in enumerate(zip_longest(got_tokens, expected_tokens), start=1):
        if got_token == expected_token:
            continue
        if got_token is None or expected_token is None or fold(got_token) != fold(expected_token):
            return f"token {number} is {_quoted(got_token)}, expected {_quoted(expected_token)}"
    return None


def shorten(text: str, max_length: int = 60) -> str:
    if len(text) <= max_length:
        return text
    return text[: max_length - 3] + "..."


def _same_within_tolerance(got: bytes, expected: bytes, tolerance: float) -> bool:
    """Tell whether two lines are equal, except for small errors in the floats of the expected one."""
    if got == expected:
        return True
    if not _FLOAT.search(expected):
        return False
    # Splitting on a group keeps the numbers, at the odd indices.
    expected_parts = _NUMBER.split(expected)
    got_parts = _NUMBER.split(got, len(expected_parts))
    if len(got_parts) != len(expected_parts):
        return False
    for index, (got_part, expected_part) in enumerate(zip(got_parts, expected_parts, strict=True)):
        if got_part == expected_part:
            continue
        is_float = index % 2 == 1 and _FLOAT.search(expected_part)
        if not is_float or not _same_float(got_part, expected_part, tolerance):
            return False
    return True


def _same_float(got: bytes, expected: bytes, tolerance: float) -> bool:
    if _LIKE_A_VERSION.fullmatch(got) and _LIKE_A_VERSION.fullmatch(expected) and float(got) == float(expected):
        return False
    return close(float(got), float(expected), tolerance, decimals_in(expected.decode()))


def _quoted(line: bytes | None) -> str:
    if line is None:
        return "nothing"
    return repr(shorten(line[:400].rstrip().decode(errors="replace")))
