"""The one reader of users' tables: JSONL, JSON, CSV, TSV and Parquet."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rewardsmith.answers.evidence import GoldColumn, survey_column
from rewardsmith.data.cells import size_of
from rewardsmith.data.column_names import name_columns
from rewardsmith.data.csv_files import read_csv
from rewardsmith.data.json_files import read_json
from rewardsmith.episodes import Row
from rewardsmith.errors import InputError
from rewardsmith.limits import ROW_CHARACTERS

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_ROWS_AT_ONCE = 32


@dataclass(frozen=True)
class Table:
    """The rows of a file, or of one split of a Hub data set."""

    name: str
    rows: Any
    """A list of mappings, or a `datasets.Dataset`, whose large columns stay on disk."""
    columns: Mapping[str, str]
    """The name that each column goes by here, and its name in the rows."""
    lines: Sequence[int] = ()
    """The line of the file that each row starts on. It is empty for a format without a line to each row."""
    _surveys: dict[str, GoldColumn] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def is_arrow(self) -> bool:
        """Whether the rows came through Arrow, from a Parquet file or the `datasets` library."""
        return not isinstance(self.rows, list) or self.name.lower().endswith(".parquet")

    def __len__(self) -> int:
        return len(self.rows)

    def row(self, index: int, task: str | None = None) -> Row:
        """Return a row's cells under the names that they go by here. `task` replaces the row's own."""
        stored = self.rows[index]
        cells = {name: stored.get(original) for name, original in self.columns.items()}
        if task is not None:
            cells["task"] = task
        return Row(cells, self.survey)

    def survey(self, name: str) -> GoldColumn:
        """Return what the golds in a column have in common. Each column is surveyed once."""
        if name not in self._surveys:
            self._surveys[name] = survey_column(self.cells(name))
        return self._surveys[name]

    def column(self, name: str) -> list[Any]:
        """Return a column's cells. They are all None if the table lacks it."""
        if name not in self.columns:
            return [None] * len(self)
        if isinstance(self.rows, list):
            return [row.get(self.columns[name]) for row in self.rows]
        return list(self.rows[self.columns[name]][:])

    def cells(self, name: str) -> Iterator[Any]:
        """Iterate over a column without holding all of it, since it may be larger than memory."""
        if isinstance(self.rows, list) or name not in self.columns:
            return iter(self.column(name))
        batches = self.rows.select_columns(self.columns[name]).iter(batch_size=_ROWS_AT_ONCE)
        return (cell for batch in batches for cell in batch[self.columns[name]])

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """Let each new name stand for the old one that it maps to, where the table has that."""
        found = {new: self.columns[old] for new, old in names.items() if old in self.columns}
        columns = {**self.columns, **found}
        # A `prompt` column that is replaced may still hold the code that a row's tests need.
        old_prompt = self.columns.get("prompt")
        if old_prompt and columns["prompt"] != old_prompt:
            columns = {"original_prompt": old_prompt, **columns}
        return replace(self, columns=columns)

    def place(self, index: int) -> str:
        """Return where a user finds a row, as in "train.jsonl, line 18"."""
        if self.lines:
            return f"{self.name}, line {self.lines[index]}"
        return f"{self.name}, row {index + 1}"


def read_table(path: Path, expected: Collection[str]) -> Table:
    """Read a file. `expected` holds the column names that the caller looks for, which locate a CSV file's header."""
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path}: no such file. Check the path.")
    if path.is_dir() or (path.is_file() and suffix not in (*SUFFIXES, "")):
        raise InputError(f"{path}: not a table that can be read. Use a file that ends in {', '.join(SUFFIXES)}.")
    lines: list[int] = []
    if suffix == ".parquet":
        rows = _read_parquet(path)
    elif suffix in (".csv", ".tsv"):
        rows, lines = read_csv(path, expected)
    else:
        rows, lines = read_json(path)
    if not rows:
        raise InputError(f"{path}: the file is empty: it has no rows.")

    found = dict.fromkeys(name for row in rows for name in row)
    table = Table(str(path), rows, name_columns(found, expected, str(path)), lines)
    if _may_hold_a_large_row(path):
        _check_row_sizes(table)
    return table


def _may_hold_a_large_row(path: Path) -> bool:
    """A file's size bounds that of its rows, unless it is compressed, or is a pipe, whose size is 0."""
    size = path.stat().st_size
    return size > ROW_CHARACTERS or size == 0 or path.suffix.lower() == ".parquet"


def _check_row_sizes(table: Table) -> None:
    for index, row in enumerate(table.rows):
        size = size_of(row)
        if size > ROW_CHARACTERS:
            raise InputError(
                f"{table.place(index)}: the row has {size:,} characters, and the limit is {ROW_CHARACTERS:,}. "
                "Remove it."
            )


def _read_parquet(path: Path) -> list[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        return list(pyarrow.parquet.ParquetFile(path).read().to_pylist())
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path}: not a readable Parquet file: {error}") from None
