"""The ways in which a table holds its rows: as Python objects if they are few, and otherwise in Arrow on disk."""

import marshal
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from rewardsmith.data.cells import WrittenFloat

if TYPE_CHECKING:
    import pyarrow

    from rewardsmith.data.batches import Batches

BATCH_BYTES = 4 << 20
"""Rows are stored, and turned into Python objects, about this much at a time."""


class Rows(Protocol):
    """A table's rows, under the column names that the file has."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def schema(self) -> "pyarrow.Schema | None":
        """The columns' types, or None for the rows of a text file, in which a column may mix types."""

    def __len__(self) -> int: ...

    def row(self, index: int) -> dict[str, Any]: ...

    def cell(self, index: int, name: str) -> Any: ...

    def cells(self, name: str) -> Iterator[Any]:
        """Iterate over a column without holding all of it. A row that lacks the column gives None."""

    def line(self, index: int) -> int:
        """Return the line of its file on which a row starts, or 0 for a format without lines."""


@dataclass(frozen=True)
class ListRows:
    """The rows of a small text file."""

    rows: Sequence[dict[str, Any]]
    lines: Sequence[int]
    schema = None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))

    def __len__(self) -> int:
        return len(self.rows)

    def row(self, index: int) -> dict[str, Any]:
        return self.rows[index]

    def cell(self, index: int, name: str) -> Any:
        return self.rows[index].get(name)

    def cells(self, name: str) -> Iterator[Any]:
        return (row.get(name) for row in self.rows)

    def line(self, index: int) -> int:
        return self.lines[index]


class _Unpacked(NamedTuple):
    """Views of one batch of `PackedRows`, which copy nothing."""

    lines: Any
    row_starts: Any
    """For each row, and for the end, the number of its first cell."""
    columns: Any
    """For each cell, the number of its column."""
    cell_starts: Any
    data: memoryview


class PackedRows:
    """The rows of a large text file. Arrow's own types would retype `007`, so each cell is stored marshalled."""

    schema = None

    def __init__(self, batches: "Batches", names: Sequence[str]) -> None:
        self.batches = batches
        self.names = names
        self._numbers = {name: number for number, name in enumerate(names)}

    @staticmethod
    def pack(rows: Sequence[Mapping[str, Any]], lines: Sequence[int], numbers: dict[str, int]) -> "pyarrow.RecordBatch":
        """Return rows as a batch. `numbers` holds each column's number, and grows by the new ones."""
        import pyarrow

        columns = [[numbers.setdefault(name, len(numbers)) for name in row] for row in rows]
        cells = [list(map(_marshalled, row.values())) for row in rows]
        return pyarrow.record_batch(
            {
                "line": pyarrow.array(lines, pyarrow.int64()),
                "columns": pyarrow.array(columns, pyarrow.list_(pyarrow.int32())),
                "cells": pyarrow.array(cells, pyarrow.list_(pyarrow.large_binary())),
            }
        )

    def __len__(self) -> int:
        return self.batches.starts[-1]

    def row(self, index: int) -> dict[str, Any]:
        batch, position = self._locate(index)
        cells = range(batch.row_starts[position], batch.row_starts[position + 1])
        return {self.names[batch.columns[cell]]: _value(batch, cell) for cell in cells}

    def cell(self, index: int, name: str) -> Any:
        return self._cell(*self._locate(index), self._numbers[name])

    def cells(self, name: str) -> Iterator[Any]:
        for number in range(len(self.batches.starts) - 1):
            batch = self.batches.view(number, _unpack)
            for position in range(len(batch.lines)):
                yield self._cell(batch, position, self._numbers[name])

    def line(self, index: int) -> int:
        batch, position = self._locate(index)
        return int(batch.lines[position])

    def _locate(self, index: int) -> tuple[_Unpacked, int]:
        number, position = _locate(self.batches.starts, index)
        return self.batches.view(number, _unpack), position

    def _cell(self, batch: _Unpacked, position: int, column: int) -> Any:
        for cell in range(batch.row_starts[position], batch.row_starts[position + 1]):
            if batch.columns[cell] == column:
                return _value(batch, cell)
        return None


def _marshalled(cell: Any) -> bytes:
    if isinstance(cell, WrittenFloat):
        cell = (cell.text,)  # JSON has no tuples of its own.
    return marshal.dumps(cell, 4)


def _value(batch: _Unpacked, cell: int) -> Any:
    value = marshal.loads(batch.data[batch.cell_starts[cell] : batch.cell_starts[cell + 1]])
    return WrittenFloat(*value) if type(value) is tuple else value


def _unpack(batch: "pyarrow.RecordBatch") -> _Unpacked:
    def numbers(array: "pyarrow.Array", code: Any, count: int) -> memoryview:
        """A memoryview gives Python's own integers, several times as fast as numpy gives its."""
        view: memoryview = memoryview(array.buffers()[1] or b"").cast("B").cast(code)
        return view[:count]

    lines, columns, cells = batch.columns
    cell_count = len(cells.values)
    return _Unpacked(
        numbers(lines, "q", len(lines)),
        numbers(columns, "i", len(columns) + 1),
        numbers(columns.values, "i", cell_count),
        numbers(cells.values, "q", cell_count + 1),
        memoryview(cells.values.buffers()[2] or b""),
    )


class ArrowRows:
    """The rows of Parquet files, or of a `datasets.Dataset`."""

    def __init__(self, batches: "Batches", features: Any = None) -> None:
        """`features` are those of a data set that has cells to decode, such as JSON."""
        self.batches = batches
        self.features = features

    @property
    def names(self) -> list[str]:
        return list(self.schema.names)

    @property
    def schema(self) -> "pyarrow.Schema":
        return self.batches.schema

    def __len__(self) -> int:
        return self.batches.starts[-1]

    def row(self, index: int) -> dict[str, Any]:
        row: dict[str, Any] = self.as_batch(index).to_pylist()[0]
        return dict(self.features.decode_example(row)) if self.features else row

    def as_batch(self, index: int) -> "pyarrow.RecordBatch":
        number, position = _locate(self.batches.starts, index)
        return self.batches.view(number, _as_it_is).slice(position, 1)

    def cell(self, index: int, name: str) -> Any:
        number, position = _locate(self.batches.starts, index)
        cell = self.batches.view(number, _as_it_is).column(name)[position].as_py()
        return self._decoded([cell], name)[0]

    def cells(self, name: str) -> Iterator[Any]:
        for number in range(len(self.batches.starts) - 1):
            column = self.batches.view(number, _as_it_is).column(name)
            step = max(len(column) * BATCH_BYTES // max(column.nbytes, BATCH_BYTES), 1)
            for start in range(0, len(column), step):
                yield from self._decoded(column.slice(start, step).to_pylist(), name)

    def line(self, index: int) -> int:
        return 0

    def _decoded(self, cells: list[Any], name: str) -> list[Any]:
        return list(self.features.decode_column(cells, name)) if self.features else cells


def _as_it_is(batch: "pyarrow.RecordBatch") -> "pyarrow.RecordBatch":
    return batch


class SlicedRows:
    """Ranges of other rows, one after another, as in the split `train[:100]+test`."""

    schema = None

    def __init__(self, parts: Iterable[tuple[Rows, range]]) -> None:
        self.parts = list(parts)
        self.starts = [0, *accumulate(len(indices) for _, indices in self.parts)]
        self.names = list(dict.fromkeys(name for rows, _ in self.parts for name in rows.names))

    def __len__(self) -> int:
        return self.starts[-1]

    def row(self, index: int) -> dict[str, Any]:
        rows, position = self._locate(index)
        return rows.row(position)

    def cell(self, index: int, name: str) -> Any:
        return self.row(index).get(name)

    def cells(self, name: str) -> Iterator[Any]:
        for rows, indices in self.parts:
            if name in rows.names:
                yield from islice(rows.cells(name), indices.start, indices.stop)
            else:
                yield from [None] * len(indices)

    def line(self, index: int) -> int:
        return 0

    def _locate(self, index: int) -> tuple[Rows, int]:
        number, position = _locate(self.starts, index)
        rows, indices = self.parts[number]
        return rows, indices[position]


def _locate(starts: Sequence[int], index: int) -> tuple[int, int]:
    """Return the number of the part that holds a row, and the row's position in it."""
    number = bisect_right(starts, index) - 1
    return number, index - starts[number]
