"""Read a cell of a row as plain Python, whether it holds a value, JSON text, or LiveCodeBench's packed tests."""

import ast
import base64
import binascii
import json
import pickletools
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from rewardsmith.limits import UNPACKED_TESTS_BYTES
from rewardsmith.programs.syntax import parsing
from rewardsmith.programs.test_kinds import UngradableError

_PACKED = re.compile(r"e[AFJN][A-Za-z0-9+/]{14,}={0,2}")
"""Base64 of a zlib stream."""
_TEXT_OPCODES = {"SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "UNICODE"}
_FRAMING_OPCODES = {"PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT", "STOP"}


def unpacked(cell: Any) -> Any:
    """Return a cell's value in plain Python, or None if the cell is empty.

    Text that holds a mapping or a list is parsed. If that fails, the UngradableError is returned and not raised.
    """
    if isinstance(cell, str):
        return _unpacked_text(cell)
    return _without_pandas(cell)


def unpacked_tests(cell: Any) -> Any:
    """Do as `unpacked` does, but also open packed tests, and raise the error."""
    if isinstance(cell, str) and _PACKED.fullmatch(cell.strip()):
        cell = _text_in_pickle(cell.strip())
    value = unpacked(cell)
    if isinstance(value, UngradableError):
        raise UngradableError(*value.args)
    return value


def load_literal(text: str) -> Any:
    """Parse JSON, or the Python literal that some data sets store instead. Raise ValueError for anything else."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_int=_parse_int)
    try:
        with parsing():
            return ast.literal_eval(text.strip())
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from None


def _parse_int(digits: str) -> int:
    if len(digits) < 4000:
        return int(digits)
    return int(Decimal(digits))  # `int` alone refuses more than 4,300 digits.


def _text_in_pickle(packed: str) -> str:
    """Take the one string out of a compressed pickle by reading its opcodes. Loading it could run any code."""
    decompressor = zlib.decompressobj()
    try:
        pickled = decompressor.decompress(base64.b64decode(packed), UNPACKED_TESTS_BYTES)
        if decompressor.unconsumed_tail:
            raise UngradableError(f"it unpacks to more than the limit of {UNPACKED_TESTS_BYTES:,} bytes")
        steps = [
            (code.name, value) for code, value, _ in pickletools.genops(pickled) if code.name not in _FRAMING_OPCODES
        ]
    except (binascii.Error, zlib.error, ValueError):
        raise UngradableError("it is neither JSON nor a packed pickle of JSON text") from None
    if len(steps) != 1 or steps[0][0] not in _TEXT_OPCODES:
        raise UngradableError("its pickle holds more than JSON text, and is not run")
    return str(steps[0][1])


def _without_pandas(cell: Any) -> Any:
    """Undo what pandas does to a cell: it holds a list as an array, and an empty cell as NaN."""
    if isinstance(cell, Mapping):
        return {key: _without_pandas(value) if hasattr(value, "tolist") else value for key, value in cell.items()}
    if isinstance(cell, tuple):
        return list(map(_without_pandas, cell))
    if hasattr(cell, "tolist"):
        cell = cell.tolist()  # A numpy scalar gives a Python scalar.
        if isinstance(cell, list):
            return list(map(_without_pandas, cell))
    if cell != cell:  # Only NaN differs from itself.
        return None
    return cell


@lru_cache(maxsize=4)
def _unpacked_text(cell: str) -> Any:
    content = cell.lstrip()
    if not content:
        return None
    if not content.startswith(("{", "[")):
        return cell
    try:
        return load_literal(cell)
    except ValueError:
        return UngradableError("it is not valid JSON")
