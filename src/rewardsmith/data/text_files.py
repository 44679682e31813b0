"""Open a user's text file, compressed or not, to be read bit by bit."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rewardsmith.errors import explaining_an_unreadable_file

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}


class TextRow(NamedTuple):
    row: dict[str, Any]
    line: int
    """The line that it starts on, or 0 for a row in a JSON list."""
    characters: int
    """Its length in the file."""


def format_of(path: Path) -> str:
    """Return a file's suffix in lowercase, or that before its compression's."""
    return without_compression(path).suffix.lower()


def without_compression(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path


@contextmanager
def open_text(path: Path) -> Iterator[io.TextIOBase]:
    """Open a file as UTF-8 text, decompressing it if need be. Line ends are not translated."""
    with explaining_an_unreadable_file(path), path.open("rb") as file:
        content: Any = file
        if path.suffix.lower() in COMPRESSIONS:
            import pyarrow

            content = pyarrow.CompressedInputStream(file, COMPRESSIONS[path.suffix.lower()])
        yield io.TextIOWrapper(content, encoding="utf-8-sig", newline="")
