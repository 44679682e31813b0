"""Follow a dotted path, such as `reward_model.ground_truth` or `messages.-1.content`, into a row's cell."""

import json
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

VERLS_GOLD = "reward_model.ground_truth"
"""It is the answer where rows have no `answer` or `solution`."""
_INDEX = re.compile(r"-?\d{1,9}")


def split_path(path: str, columns: Container[str]) -> tuple[str, list[str]]:
    """Return the column that a path starts in, and the steps from there. A column's own name may hold dots."""
    if path in columns:
        return path, []
    column, *steps = path.split(".")
    return column, steps


def cell_at(cell: Any, steps: Sequence[str]) -> Any:
    """Return what stands at these keys and indices, or None. Text on the way is read as JSON, as in a CSV file."""
    for step in steps:
        if isinstance(cell, str):
            cell = _parsed(cell)
        if isinstance(cell, Mapping):
            cell = cell.get(step)
        elif isinstance(cell, list) and _INDEX.fullmatch(step) and -len(cell) <= int(step) < len(cell):
            cell = cell[int(step)]
        else:
            return None
    return cell


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
