"""Run queries in the sandbox. A result leaves it only as digests, or as a few rows to show."""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, groupby, permutations, product
from operator import itemgetter
from typing import Any
from urllib.parse import quote

from rewardsmith.sandbox.each import serve
from rewardsmith.sql.syntax import with_ties_broken

MOST_ROWS = 500_000
_LONGEST_CELL = 10_000_000
_ROWS_SHOWN = 20
_MOST_COLUMNS_PERMUTED = 4
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_DESCRIBING_PRAGMAS = {"table_info", "table_xinfo", "table_list", "foreign_key_list", "index_list", "index_info"}

Rows = Sequence[tuple[Any, ...]]


def main() -> None:
    serve(_answer)


def _answer(item: dict[str, Any]) -> dict[str, Any]:
    database = _open(item["database"])
    if item.get("shows"):
        return _show(database.execute(item["query"]))
    rows = _fetch(database, item["query"])
    if "ties" in item:
        upward, downward = (_fetch(database, query) for query in item["ties"])
        return {"is_in_order": _differs_only_within_ties(*map(_as_texts, (rows, upward, downward)))}
    result: dict[str, Any] = {"shape": [len(rows), len(rows[0]) if rows else 0]}
    if rows and item.get("shape", result["shape"]) == result["shape"]:
        texts = _as_texts(rows)
        result |= {"sequence": _digest(texts), "multiset": _digest(sorted(texts))}
        result["is_null"] = all(cell is None for row in rows for cell in row)
    if rows and item.get("has_a_limit"):
        result["other_sequences"] = _with_other_tied_rows(database, item["query"], len(rows[0]))
    return result


def _with_other_tied_rows(database: sqlite3.Connection, gold: str, columns: int) -> list[str]:
    """Return digests of the gold's result with its ties broken either way. If LIMIT splits a tie, both are right."""
    try:
        return [_digest(_as_texts(_fetch(database, with_ties_broken(gold, columns, way)))) for way in ("ASC", "DESC")]
    except sqlite3.Error:
        return []


@lru_cache(maxsize=1)
def _open(path: str) -> sqlite3.Connection:
    database = sqlite3.connect(f"file:{quote(path)}?mode=ro&immutable=1", uri=True, cached_statements=0)
    database.text_factory = lambda cell: cell.decode(errors="replace")  # Some of Spider's databases are not UTF-8.
    database.execute("PRAGMA temp_store = MEMORY")
    database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_CELL)
    database.set_authorizer(_only_reading)
    database.set_progress_handler(lambda: None, 100_000)  # Python handles the time limit's signal only while it runs.
    return database


def _only_reading(action: int, name: str | None, *others: object) -> int:
    describes = action == sqlite3.SQLITE_PRAGMA and str(name).lower() in _DESCRIBING_PRAGMAS
    # SQLite asks for this when it sets up a table function, such as json_each.
    is_internal = action == sqlite3.SQLITE_UPDATE and name == "sqlite_master"
    return sqlite3.SQLITE_OK if action in _READING or describes or is_internal else sqlite3.SQLITE_DENY


def _fetch(database: sqlite3.Connection, query: str) -> Rows:
    cursor = database.execute(query)
    rows = cursor.fetchmany(MOST_ROWS + 1)
    cursor.close()
    if len(rows) > MOST_ROWS:
        raise OverflowError(f"the result has more than {MOST_ROWS:,} rows")
    return rows


def _show(cursor: sqlite3.Cursor) -> dict[str, Any]:
    rows = cursor.fetchmany(_ROWS_SHOWN + 1)
    lines = [" | ".join(column[0] for column in cursor.description or ())]
    lines += [" | ".join("NULL" if cell is None else f"{cell!s:.2000}" for cell in row) for row in rows[:_ROWS_SHOWN]]
    if len(rows) > _ROWS_SHOWN:
        lines.append(f"(only the first {_ROWS_SHOWN} rows are shown)")
    return {"text": "\n".join(lines if rows else [*lines, "(no rows)"])}


def _as_texts(rows: Rows) -> list[str]:
    """Write each row so that equal rows are equal text. The columns are sorted by their cells, and so may move."""
    columns = [_column_texts(column) for column in zip(*rows, strict=True)]
    if len(columns) == 1:
        return columns[0]
    # Every worker has the same hash seed.
    keyed = sorted(((sum(map(hash, column)), column) for column in columns), key=itemgetter(0))
    alike = [[column for _, column in run] for _, run in groupby(keyed, key=itemgetter(0))]
    if len(alike) == len(columns) or len(columns) > _MOST_COLUMNS_PERMUTED:
        return _joined(chain(*alike))
    # Columns that hold the same cells, such as both ends of a border, have no order of their own.
    return min((_joined(chain(*order)) for order in product(*map(permutations, alike))), key=sorted)


def _joined(columns: Iterable[Sequence[str]]) -> list[str]:
    return list(map(",".join, zip(*columns, strict=True)))


def _column_texts(cells: Sequence[Any]) -> list[str]:
    return list(map(_cell_text if float in set(map(type, cells)) else repr, cells))


def _cell_text(cell: Any) -> str:
    """Write a cell so that 1.0 equals 1. Floats are rounded to 10 digits, since a sum depends on its order."""
    if type(cell) is not float:
        return repr(cell)
    if not cell.is_integer():
        cell = float(f"{cell:.10g}")
    return repr(int(cell) if cell.is_integer() else cell)


def _digest(texts: Sequence[str]) -> str:
    return hashlib.sha1("\n".join(texts).encode(), usedforsecurity=False).hexdigest()


def _differs_only_within_ties(rows: Sequence[str], upward: Sequence[str], downward: Sequence[str]) -> bool:
    """Return whether `rows` are in the gold's order, apart from the order within ties.

    `upward` and `downward` are the gold's rows with ties broken either way. A tie ends where both have listed the
    same rows so far.
    """
    open_tie: Counter[str] = Counter()
    start = 0
    for end, (first, second) in enumerate(zip(upward, downward, strict=True), start=1):
        for row, change in ((first, 1), (second, -1)):
            open_tie[row] += change
            if not open_tie[row]:
                del open_tie[row]
        if not open_tie:
            if sorted(rows[start:end]) != sorted(upward[start:end]):
                return False
            start = end
    return True
