"""Tell whether a table still holds the rows that a run was trained on."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from rewardsmith.cache import remembered
from rewardsmith.data.tables import Table

_as_json = json.JSONEncoder(sort_keys=True, default=str).encode


def digest(cells: Iterable[Any]) -> str:
    """Hash the cells in order, without holding them all in memory."""
    total = hashlib.sha256()
    for cell in cells:
        total.update(_as_json([cell]).encode())
    return total.hexdigest()


def fingerprint(table: Table, read: Collection[str]) -> dict[str, Any]:
    """Return a table's length and its columns' digests. `read` names the columns that the run reads.

    Of a Hub data set, only those columns are hashed, because the others may be huge.
    """
    names = {stored: name for name, stored in table.columns.items() if name in read or table.files}
    digests = {stored: _column_digest(table, name) for stored, name in names.items()}
    read_columns = {stored for name, stored in table.columns.items() if name in read}
    return {"rows": len(table), "columns": digests, "read": sorted(read_columns)}


def change_since(old: Mapping[str, Any], table: Table, read: Collection[str] | None) -> str | None:
    """Say how a table differs from an old fingerprint, or return None if it does not.

    Columns that are new do not count, nor those that are not in `read`. If `read` is None, any column may be read.
    """
    if old["rows"] != len(table):
        return f"it had {old['rows']:,} rows, and now has {len(table):,}"
    gone = set(old["read"]) - set(table.columns.values())
    if gone:
        return f"its column {min(gone)!r} is gone"
    for name, stored in table.columns.items():
        is_compared = stored in old["columns"] and (read is None or name in read)
        if is_compared and _column_digest(table, name) != old["columns"][stored]:
            return f"its column {stored!r} holds other values, or in another order"
    return None


def _column_digest(table: Table, name: str) -> str:
    return remembered(("column", table.identity(name)), lambda: digest(table.stored_cells(name))[:16])
