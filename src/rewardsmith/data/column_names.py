"""Match a table's column names with those that we look for, whatever their case and spacing."""

import re
from collections.abc import Collection
from itertools import islice

from rewardsmith.data.rows import Rows
from rewardsmith.dotted import VERLS_GOLD, cell_at, split_path
from rewardsmith.errors import InputError

_ROWS_SEARCHED_FOR_A_PATH = 100_000


def name_columns(rows: Rows, expected: Collection[str], table: str) -> dict[str, str]:
    """Map each name that a column goes by to its name in the rows, or to a dotted path.

    `Answer ` also serves as an expected `answer`, unless the table has that column too.
    """
    stored = list(rows.names)
    columns = {name: name for name in stored}
    for wanted in sorted(set(expected) - set(stored)):
        found = _matching(wanted, stored, table) or _path_in(rows, wanted, stored, table)
        if found:
            columns[wanted] = found
    if "answer" in expected and columns.keys().isdisjoint(["answer", "solution"]):
        verls_gold = _path_in(rows, VERLS_GOLD, stored, table)
        if verls_gold:
            columns["answer"] = verls_gold
    return columns


def normalize_name(name: str) -> str:
    """Return a name in lowercase, with one underscore between its words."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _matching(wanted: str, stored: Collection[str], table: str) -> str | None:
    if wanted in stored:
        return wanted
    matches = [name for name in stored if normalize_name(name) == normalize_name(wanted)]
    if len(matches) > 1:
        raise InputError(f"{table}: the columns {matches} could each be {wanted!r}. Rename all but one.")
    return matches[0] if matches else None


def _path_in(rows: Rows, wanted: str, stored: Collection[str], table: str) -> str | None:
    """Return a dotted path with its first step as the table spells it, if some row has a value there."""
    first, dot, rest = wanted.partition(".")
    root = dot and _matching(first, stored, table)
    if not root:
        return None
    path = f"{root}.{rest}"
    _, steps = split_path(path, stored)
    cells = islice(rows.cells(root), _ROWS_SEARCHED_FOR_A_PATH)
    return path if any(cell_at(cell, steps) is not None for cell in cells) else None
