"""The values in a table's cells: numbers that keep their spelling, and the size of a nested value."""

from collections.abc import Callable
from typing import Any, Self

from rewardsmith import limits
from rewardsmith.errors import InputError


class WrittenFloat(float):
    """A JSON number that remembers its spelling, so that the gold 1.10 does not become 1.1."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __repr__(self) -> str:
        return self.text


def size_of(cell: Any) -> int:
    """Return the characters of text in a cell, at any depth. Any other value counts as one."""
    size = 0
    pending = [cell]
    while pending:
        value = pending.pop()
        size += len(value) if isinstance(value, str | bytes) else 1
        if isinstance(value, dict):
            pending.extend(value.values())
        elif isinstance(value, list):
            pending.extend(value)
    return size


def check_row_size(row: dict[str, Any], at_most: int, where: str) -> None:
    """Refuse a row that is too large. `at_most` is a bound on its size that costs nothing to know."""
    if at_most <= limits.ROW_CHARACTERS:
        return
    size = size_of(row)
    if size > limits.ROW_CHARACTERS:
        raise InputError(
            f"{where}: the row has {size:,} characters, and the limit is {limits.ROW_CHARACTERS:,}. Remove it."
        )


def float_reader(arrow_type: Any) -> Callable[[Any], Any] | None:
    """Return a function that turns a cell's 32-bit 19.989999771 back into 19.99, or None if the type holds none."""
    import numpy
    import pyarrow

    if pyarrow.types.is_float32(arrow_type) or pyarrow.types.is_float16(arrow_type):
        narrow = numpy.float32 if pyarrow.types.is_float32(arrow_type) else numpy.float16
        return lambda cell: cell and float(str(narrow(cell)))
    if pyarrow.types.is_struct(arrow_type):
        readers = {field.name: float_reader(field.type) for field in arrow_type}
        needed = {name: read for name, read in readers.items() if read}
        if needed:
            return lambda cell: cell and cell | {name: read(cell[name]) for name, read in needed.items()}
    elif hasattr(arrow_type, "value_field"):
        read_item = float_reader(arrow_type.value_type)
        if read_item:
            return lambda cell: cell and list(map(read_item, cell))
    return None
