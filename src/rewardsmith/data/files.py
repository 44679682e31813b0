"""The one reader of users' tables: JSONL, JSON, CSV, TSV and Parquet, the text formats also compressed."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from rewardsmith.cache import key_of
from rewardsmith.data import rows as stores
from rewardsmith.data.cells import check_row_size
from rewardsmith.data.csv_files import read_csv
from rewardsmith.data.json_files import read_json
from rewardsmith.data.rows import ArrowRows, ListRows, PackedRows, Rows
from rewardsmith.data.tables import Table
from rewardsmith.data.text_files import COMPRESSIONS, TextRow, format_of
from rewardsmith.errors import InputError

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_STORE_FORMAT = 1
_BYTES_OF_A_ROW_ITSELF = 100


def is_a_table(path: Path) -> bool:
    return format_of(path) in SUFFIXES


def read_table(path: Path, expected: Collection[str]) -> Table:
    """Read a file. `expected` holds the column names that the caller looks for, which locate a CSV file's header."""
    return read_files([path], expected)


def read_files(paths: Sequence[Path], expected: Collection[str]) -> Table:
    """Read files of one kind as one table. If they are large, they are read once, into the cache."""
    for path in paths:
        _check_path(path)
    is_parquet = [format_of(path) == ".parquet" for path in paths]
    if any(is_parquet) and not all(is_parquet):
        raise InputError(f"{paths[0].parent}: one split has both Parquet and text files. Keep one kind.")
    name = str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"
    key = _key_of(paths, expected)
    rows, sizes = _read_parquet(paths, key) if all(is_parquet) else _read_text(paths, key, expected)
    if not len(rows):
        raise InputError(f"{name}: the file is empty: it has no rows.")
    return Table.of(name, rows, key, expected, files=tuple(zip(map(str, paths), sizes, strict=True)))


def _check_path(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path}: no such file. Check the path.")
    if path.is_dir() or (path.is_file() and format_of(path) not in (*SUFFIXES, "")):
        raise InputError(
            f"{path}: not a table that can be read. Use a file that ends in {', '.join(SUFFIXES)}, perhaps with "
            f"{' or '.join(COMPRESSIONS)} after that."
        )


def _key_of(paths: Sequence[Path], expected: Collection[str]) -> str:
    """Return a key that changes with the files' contents. That of a pipe is new each time."""
    parts: list[object] = [_STORE_FORMAT]
    for path in paths:
        status = path.stat()
        parts += [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if not path.is_file():
            parts.append(os.urandom(16))
        if format_of(path) in (".csv", ".tsv"):
            parts.append(sorted(expected))
    return key_of(*parts)


def _read_text(paths: Sequence[Path], key: str, expected: Collection[str]) -> tuple[Rows, list[int]]:
    """Return the rows, and how many each file has."""
    notes: dict[str, Any] = {"names": {}, "sizes": []}
    chunks = _in_chunks(_text_rows(paths, expected, notes["sizes"]))
    first = next(chunks, [])
    second = next(chunks, [])
    if not second:
        return ListRows([item.row for item in first], [item.line for item in first]), notes["sizes"]

    # Only now is pyarrow worth its time to import.
    from rewardsmith.data.batches import MappedBatches

    batches = (
        PackedRows.pack([item.row for item in chunk], [item.line for item in chunk], notes["names"])
        for chunk in chain([first, second], chunks)
    )
    stored = MappedBatches.find(key) or MappedBatches.write(key, paths, batches, notes)
    return PackedRows(stored, list(stored.notes["names"])), stored.notes["sizes"]


def _text_rows(paths: Sequence[Path], expected: Collection[str], sizes: list[int]) -> Iterator[TextRow]:
    """Yield the rows of all the files, and append each file's count to `sizes`."""
    for path in paths:
        is_csv = format_of(path) in (".csv", ".tsv")
        count = 0
        for count, item in enumerate(read_csv(path, expected) if is_csv else read_json(path), start=1):
            where = f"line {item.line}" if item.line else f"row {count}"
            check_row_size(item.row, item.characters, f"{path}, {where}")
            yield item
        sizes.append(count)


def _in_chunks(items: Iterable[TextRow]) -> Iterator[list[TextRow]]:
    chunk = []
    size = 0
    for item in items:
        chunk.append(item)
        size += item.characters + _BYTES_OF_A_ROW_ITSELF
        if size >= stores.BATCH_BYTES:
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk


def _read_parquet(paths: Sequence[Path], key: str) -> tuple[Rows, list[int]]:
    import pyarrow

    from rewardsmith.data.batches import HeldBatches, MappedBatches
    from rewardsmith.data.parquet_files import ParquetFiles

    files = ParquetFiles(paths)
    stored = MappedBatches.find(key)
    if stored:
        return ArrowRows(stored), files.sizes
    batches = files.batches()
    first = [batch for batch in (next(batches, None), next(batches, None)) if batch is not None]
    if len(first) < 2:
        return ArrowRows(HeldBatches(pyarrow.Table.from_batches(first, files.schema))), files.sizes
    return ArrowRows(MappedBatches.write(key, paths, chain(first, batches), {})), files.sizes
