"""Read the rows of a JSON or JSON Lines file."""

import json
import re
from pathlib import Path
from typing import Any

from rewardsmith.data.cells import WrittenFloat
from rewardsmith.errors import InputError, read_text

_BLANKS = re.compile(r"[\s\ufeff]*")


def read_json(path: Path) -> tuple[list[dict[str, Any]], list[int]]:
    """Return the rows, and the line that each starts on. There are no lines for rows that stand in one JSON list."""
    text = read_text(path)
    rows, lines = _parse_rows(text, path, json.JSONDecoder())
    # Only a number that is a whole cell keeps its spelling. One inside a cell may be a program's argument.
    if any(isinstance(cell, float) for row in rows for cell in row.values()):
        rows_as_written, _ = _parse_rows(text, path, json.JSONDecoder(parse_float=WrittenFloat))
        for row, as_written in zip(rows, rows_as_written, strict=True):
            row.update({name: cell for name, cell in as_written.items() if isinstance(cell, float)})
    return rows, lines


def _parse_rows(text: str, path: Path, decoder: json.JSONDecoder) -> tuple[list[dict[str, Any]], list[int]]:
    """Parse objects that follow one another, as in JSON Lines, or a list of them, alone or under one key."""
    rows, lines = _parse_values(text, path, decoder)
    if len(rows) == 1:
        content = _unwrap(rows[0], path)
        if isinstance(content, list):
            rows = content
            lines = []
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            position = f"line {lines[index]}" if lines else f"row {index + 1}"
            raise InputError(f"{path}, {position}: a row must be an object with named columns, not {row!r:.60}.")
    return rows, lines


def _parse_values(text: str, path: Path, decoder: json.JSONDecoder) -> tuple[list[Any], list[int]]:
    """Return the top-level JSON values, and the line that each starts on."""
    values = []
    lines = []
    start = _skip_blanks(text, 0)
    line = 1 + text.count("\n", 0, start)
    while start < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if text[start] == "[":  # A list may span the whole file, so its first line would not locate the error.
                line = getattr(error, "lineno", line)
            reason = getattr(error, "msg", error)
            raise InputError(f"{path}, line {line}: not valid JSON: {reason}. Fix that line.") from None
        values.append(value)
        lines.append(line)
        next_start = _skip_blanks(text, end)
        line += text.count("\n", start, next_start)
        start = next_start
    return values, lines


def _skip_blanks(text: str, position: int) -> int:
    blanks = _BLANKS.match(text, position)
    assert blanks, "the pattern matches the empty string"
    return blanks.end()


def _unwrap(value: Any, path: Path) -> Any:
    """Return what stands under the only key of a .json file, as in {"data": [...]}, or else the value itself."""
    if path.suffix.lower() == ".json" and isinstance(value, dict) and len(value) == 1:
        return next(iter(value.values()))
    return value
