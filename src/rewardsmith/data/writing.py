"""Write some of a table's rows, with their columns' own names."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rewardsmith.data.cells import WrittenFloat
from rewardsmith.data.tables import Table


def write_rows(
    path: Path, suffix: str, table: Table, indices: Sequence[int], added: Mapping[str, Sequence[Any]]
) -> None:
    """As JSON Lines, or as Parquet for an Arrow table. `added` holds further columns, with a cell for each index."""
    rows = (table.rows[index] | {name: added[name][at] for name in added} for at, index in enumerate(indices))
    if suffix != ".parquet":
        with path.open("w", encoding="utf-8") as file:
            file.writelines(map(_as_line, rows))
    elif isinstance(table.rows, list):
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(rows)), path)
    else:  # It may be larger than memory.
        chosen = table.rows.select(indices).remove_columns([name for name in added if name in table.rows.column_names])
        for name, cells in added.items():
            chosen = chosen.add_column(name, cells)
        chosen.to_parquet(path)


def _as_line(row: Mapping[str, Any]) -> str:
    """`json` would respell a number."""
    cells = (repr(cell) if isinstance(cell, WrittenFloat) else json.dumps(cell, default=str) for cell in row.values())
    return "{" + ", ".join(f"{json.dumps(name)}: {cell}" for name, cell in zip(row, cells, strict=True)) + "}\n"
