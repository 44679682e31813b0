"""Write some of a table's rows, with their columns' own names."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rewardsmith.data.cells import WrittenFloat
from rewardsmith.data.tables import Table
from rewardsmith.errors import InputError


def write_rows(
    path: Path, suffix: str, table: Table, indices: Sequence[int], added: Mapping[str, Sequence[Any]]
) -> None:
    """As Parquet or JSON Lines. `added` holds further columns, with a cell for each of the indices."""
    rows = (table.rows[index] | {name: added[name][at] for name in added} for at, index in enumerate(indices))
    if suffix != ".parquet":
        with path.open("w", encoding="utf-8") as file:
            file.writelines(map(_as_line, rows))
    elif isinstance(table.rows, list):
        _write_parquet(path, list(rows), table.name)
    else:  # It may be larger than memory.
        chosen = table.rows.select(indices).remove_columns([name for name in added if name in table.rows.column_names])
        for name, cells in added.items():
            chosen = chosen.add_column(name, cells)
        chosen.to_parquet(path)


def _as_line(row: Mapping[str, Any]) -> str:
    """`json` would respell a number."""
    cells = (repr(cell) if isinstance(cell, WrittenFloat) else json.dumps(cell, default=str) for cell in row.values())
    return "{" + ", ".join(f"{json.dumps(name)}: {cell}" for name, cell in zip(row, cells, strict=True)) + "}\n"


def _write_parquet(path: Path, rows: Sequence[Mapping[str, Any]], source: str) -> None:
    import pyarrow
    import pyarrow.parquet

    names = dict.fromkeys(name for row in rows for name in row)
    try:
        pyarrow.parquet.write_table(pyarrow.table({name: [row.get(name) for row in rows] for name in names}), path)
    except pyarrow.ArrowException as error:
        raise InputError(f"{source}: its rows do not fit a Parquet file ({error}). Write JSON Lines.") from None
