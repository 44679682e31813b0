"""Read Parquet files a few rows at a time, however large their row groups are."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow
import pyarrow.parquet

from rewardsmith.data import rows as stores
from rewardsmith.data.cells import check_row_size
from rewardsmith.errors import InputError

_MOST_ROWS_AT_ONCE = 64
"""A file's own sizes say little about how large its rows are, since it stores a repeated cell once."""


class ParquetFiles:
    """Files that are read as one table, with every column that any of them has."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.sizes = []
        """The number of rows in each file."""
        schemas = []
        for path in paths:
            with _opened(path) as file:
                self.sizes.append(file.metadata.num_rows)
                schemas.append(_without_dictionaries(file.schema_arrow))
        try:
            self.schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
        except pyarrow.ArrowException as error:
            raise InputError(f"{paths[0].parent}: the Parquet files' columns are incompatible: {error}") from None

    def batches(self) -> Iterator[pyarrow.RecordBatch]:
        pieces: list[pyarrow.RecordBatch] = []
        size = 0
        for path in self.paths:
            for piece in self._pieces_of(path):
                pieces.append(piece)
                size += piece.get_total_buffer_size()
                if size >= stores.BATCH_BYTES:
                    yield pyarrow.concat_batches(pieces)
                    pieces = []
                    size = 0
        if pieces:
            yield pyarrow.concat_batches(pieces)

    def _pieces_of(self, path: Path) -> Iterator[pyarrow.RecordBatch]:
        first_row = 1
        with _opened(path) as file:
            for piece in file.iter_batches(_rows_at_once(file.metadata), use_threads=False):
                _check_row_sizes(piece, path, first_row)
                first_row += len(piece)
                yield self._with_every_column(piece)

    def _with_every_column(self, piece: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
        if piece.schema == self.schema:
            return piece
        columns = []
        for field in self.schema:
            if field.name in piece.schema.names:
                columns.append(piece.column(field.name).cast(field.type))
            else:
                columns.append(pyarrow.nulls(len(piece), field.type))
        return pyarrow.RecordBatch.from_arrays(columns, schema=self.schema)


def has_encoded_cells(path: Path) -> bool:
    """Return whether `datasets` wrote the file with a feature that it decodes on reading."""
    with _opened(path) as file:
        features = (file.schema_arrow.metadata or {}).get(b"huggingface", b"")
    return bool(re.search(rb'"_type": ?"(?:Json|Image|Audio|Video|Pdf)"', features))


@contextmanager
def _opened(path: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except MemoryError:
        raise InputError(f"{path}: memory ran out while it was read, though the file may be valid.") from None
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path}: not a readable Parquet file: {error}") from None


def _without_dictionaries(schema: pyarrow.Schema) -> pyarrow.Schema:
    """Give categorical columns their plain type. One Arrow file cannot hold a different dictionary for each batch."""
    for index, field in enumerate(schema):
        if pyarrow.types.is_dictionary(field.type):
            schema = schema.set(index, field.with_type(field.type.value_type))
    return schema


def _rows_at_once(metadata: pyarrow.parquet.FileMetaData) -> int:
    size = sum(metadata.row_group(number).total_byte_size for number in range(metadata.num_row_groups))
    fitting = stores.BATCH_BYTES * metadata.num_rows // max(size, 1)
    return int(min(max(fitting, 1), _MOST_ROWS_AT_ONCE))


def _check_row_sizes(piece: pyarrow.RecordBatch, path: Path, first_row: int) -> None:
    if piece.get_total_buffer_size() > stores.BATCH_BYTES:
        for position in range(len(piece)):
            row = piece.slice(position, 1)
            if row.nbytes > stores.BATCH_BYTES:
                check_row_size(row.to_pylist()[0], row.nbytes, f"{path}, row {first_row + position}")
