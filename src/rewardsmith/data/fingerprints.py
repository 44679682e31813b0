"""Tell whether a table still holds the rows that a run was trained on."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from rewardsmith.data.tables import Table


def digest(cells: Iterable[Any]) -> str:
    total = hashlib.sha256()
    for cell in cells:
        total.update(json.dumps([cell], sort_keys=True, default=str).encode())
    return total.hexdigest()


def fingerprint(table: Table, read: Collection[str]) -> dict[str, Any]:
    """Of a table on disk, whose other columns may be huge, only the columns that are read."""
    names = {stored: name for name, stored in table.columns.items() if name in read or isinstance(table.rows, list)}
    digests = {stored: digest(table.cells(name))[:16] for stored, name in names.items()}
    was_read = sorted({stored for name, stored in table.columns.items() if name in read})
    return {"rows": len(table), "columns": digests, "read": was_read}


def change_since(old: Mapping[str, Any], table: Table, read: Collection[str] | None) -> str | None:
    """Columns that are new do not count, nor those that are not read. With None, any may be."""
    if old["rows"] != len(table):
        return f"it had {old['rows']:,} rows, and now has {len(table):,}"
    if gone := {*old["read"]} - {*table.columns.values()}:
        return f"its column {min(gone)!r} is gone"
    for name, stored in table.columns.items():
        is_compared = stored in old["columns"] and (read is None or name in read)
        if is_compared and digest(table.cells(name))[:16] != old["columns"][stored]:
            return f"its column {stored!r} holds other values, or in another order"
    return None
