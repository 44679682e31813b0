"""Single cells of a table."""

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
    """Its characters of text, and one for any other value."""
    size, pending = 0, [cell]
    while pending:
        value = pending.pop()
        size += len(value) if isinstance(value, str | bytes) else 1
        pending += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return size
