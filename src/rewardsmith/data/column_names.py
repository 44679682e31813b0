"""Match a table's column names with those that we look for, whatever their case and spacing."""

import re
from collections.abc import Collection, Iterable

from rewardsmith.errors import InputError


def name_columns(found: Iterable[str], expected: Collection[str], table: str) -> dict[str, str]:
    """Map each name that a column goes by to its name in the rows.

    `Answer ` also serves as an expected `answer`, unless the table has that column too.
    """
    columns = {name: name for name in found}
    for wanted in set(expected) - set(columns):
        matches = [name for name in columns if normalize_name(name) == normalize_name(wanted)]
        if len(matches) > 1:
            raise InputError(f"{table}: the columns {matches} could each be {wanted!r}. Rename all but one.")
        if matches:
            columns[wanted] = columns[matches[0]]
    return columns


def normalize_name(name: str) -> str:
    """Return a name in lowercase, with one underscore between its words."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
