"""Write a selection of a table's rows to a file, under the column names that the table was read with."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rewardsmith.data.cells import WrittenFloat
from rewardsmith.data.rows import ArrowRows
from rewardsmith.data.tables import Table

_ROW_GROUP_BYTES = 32 << 20
_ROW_GROUP_ROWS = 20_000


def write_rows(
    path: Path, suffix: str, table: Table, indices: Sequence[int], added: Mapping[str, Sequence[float | None]]
) -> None:
    """Write the rows at `indices` as Parquet if `suffix` says so, and otherwise as JSON Lines.

    `added` holds further columns, with a cell for each index.
    """
    if suffix == ".parquet":
        assert isinstance(table.rows, ArrowRows), "Parquet would retype the cells of a text file"
        _write_parquet(path, table.rows, indices, added)
        return
    more = ({name: column[position] for name, column in added.items()} for position in range(len(indices)))
    write_lines(path, table, zip(indices, more, strict=True))


def write_lines(path: Path, table: Table, rows: Iterable[tuple[int, Mapping[str, Any]]]) -> None:
    """Write JSON Lines. Each row is given by its index, with further cells."""
    with path.open("w", encoding="utf-8") as file:
        for index, added in rows:
            row = table.row(index)
            stored = table.rows.row(index)
            # A 32-bit number is written as the table reads it.
            cells = {name: row[name] if table.columns[name] == name else cell for name, cell in stored.items()}
            file.write(_as_line({**cells, **added}))


def _write_parquet(
    path: Path, rows: ArrowRows, indices: Sequence[int], added: Mapping[str, Sequence[float | None]]
) -> None:
    import pyarrow.parquet

    kept = [name for name in rows.names if name not in added]
    fields = [*map(rows.schema.field, kept), *(pyarrow.field(name, pyarrow.float64()) for name in added)]
    schema = pyarrow.schema(fields)
    start = 0
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for group in _row_groups(rows, indices):
            more = [pyarrow.array(column[start : start + len(group)], pyarrow.float64()) for column in added.values()]
            writer.write_batch(pyarrow.RecordBatch.from_arrays([*group.select(kept).columns, *more], schema=schema))
            start += len(group)


def _row_groups(rows: ArrowRows, indices: Sequence[int]) -> Iterator[Any]:
    import pyarrow

    group = []
    size = 0
    for index in indices:
        group.append(rows.as_batch(index))
        size += group[-1].nbytes
        if size >= _ROW_GROUP_BYTES or len(group) >= _ROW_GROUP_ROWS:
            yield pyarrow.concat_batches(group)
            group = []
            size = 0
    if group:
        yield pyarrow.concat_batches(group)


def _as_line(row: Mapping[str, Any]) -> str:
    """Write a row as a line of JSON. It is put together cell by cell, because `json` would respell a number."""
    members = []
    for name, cell in row.items():
        text = cell.text if isinstance(cell, WrittenFloat) else json.dumps(cell, default=str)
        members.append(f"{json.dumps(name)}: {text}")
    return "{" + ", ".join(members) + "}\n"
