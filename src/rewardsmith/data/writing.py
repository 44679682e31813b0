"""Write a selection of a table's rows to a file, under the column names that the table was read with."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rewardsmith.data.cells import WrittenFloat
from rewardsmith.data.tables import Table


def write_rows(
    path: Path, suffix: str, table: Table, indices: Sequence[int], added: Mapping[str, Sequence[Any]]
) -> None:
    """Write the rows at `indices` as Parquet if `suffix` says so, and otherwise as JSON Lines.

    `added` holds further columns, with a cell for each index.
    """
    if suffix != ".parquet":
        with path.open("w", encoding="utf-8") as file:
            file.writelines(map(_as_line, _selected_rows(table, indices, added)))
    elif isinstance(table.rows, list):
        import pyarrow.parquet

        rows = list(_selected_rows(table, indices, added))
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    else:  # A `datasets.Dataset` may be larger than memory.
        replaced = [name for name in added if name in table.rows.column_names]
        selected = table.rows.select(indices).remove_columns(replaced)
        for name, cells in added.items():
            selected = selected.add_column(name, cells)
        selected.to_parquet(path)


def _selected_rows(
    table: Table, indices: Sequence[int], added: Mapping[str, Sequence[Any]]
) -> Iterator[dict[str, Any]]:
    for position, index in enumerate(indices):
        yield table.rows[index] | {name: cells[position] for name, cells in added.items()}


def _as_line(row: Mapping[str, Any]) -> str:
    """Write a row as a line of JSON. It is put together cell by cell, because `json` would respell a number."""
    members = []
    for name, cell in row.items():
        text = cell.text if isinstance(cell, WrittenFloat) else json.dumps(cell, default=str)
        members.append(f"{json.dumps(name)}: {text}")
    return "{" + ", ".join(members) + "}\n"
