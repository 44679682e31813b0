"""The values in a table's cells: numbers that keep their spelling, and the size of a nested value."""

from typing import Any, Self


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
