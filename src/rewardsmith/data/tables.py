"""The one reader of users' tables: JSONL, JSON, CSV, TSV and Parquet."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from rewardsmith.answers.evidence import GoldColumn, survey_column
from rewardsmith.data.cells import WrittenFloat, size_of
from rewardsmith.episodes import Row
from rewardsmith.errors import InputError, read_text
from rewardsmith.limits import ROW_CHARACTERS

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_HEADER_SEARCH_ROWS = 20
_ROWS_AT_ONCE = 32


@dataclass(frozen=True)
class Table:
    name: str
    rows: Any
    """A list of mappings, or a `datasets.Dataset`, whose large columns stay on disk."""
    columns: Mapping[str, str]
    """The name that each column goes by here, and its name in the rows."""
    lines: Sequence[int] = ()
    _surveys: dict[str, GoldColumn] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def is_arrow(self) -> bool:
        return not isinstance(self.rows, list) or self.name.lower().endswith(".parquet")

    def __len__(self) -> int:
        return len(self.rows)

    def row(self, index: int, task: str | None = None) -> Row:
        stored = self.rows[index]
        cells = {name: stored.get(original) for name, original in self.columns.items()}
        return Row(cells | ({} if task is None else {"task": task}), self.survey)

    def survey(self, name: str) -> GoldColumn:
        if name not in self._surveys:
            self._surveys[name] = survey_column(self.cells(name))
        return self._surveys[name]

    def column(self, name: str) -> list[Any]:
        if name not in self.columns:
            return [None] * len(self)
        if isinstance(self.rows, list):
            return [row.get(self.columns[name]) for row in self.rows]
        return list(self.rows[self.columns[name]][:])

    def cells(self, name: str) -> Iterator[Any]:
        """A column without holding all of it, for one that may be larger than memory."""
        if isinstance(self.rows, list) or name not in self.columns:
            return iter(self.column(name))
        batches = self.rows.select_columns(self.columns[name]).iter(batch_size=_ROWS_AT_ONCE)
        return (cell for batch in batches for cell in batch[self.columns[name]])

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """Let each new name stand for the old one that it maps to, where the table has that."""
        found = {new: self.columns[old] for new, old in names.items() if old in self.columns}
        # A `prompt` column that gives way may still hold the code that a row's tests need.
        own = self.columns.get("prompt")
        displaced = {"original_prompt": own} if own and found.get("prompt", own) != own else {}
        return replace(self, columns={**displaced, **self.columns, **found})

    def place(self, index: int) -> str:
        return f"{self.name}, line {self.lines[index]}" if self.lines else f"{self.name}, row {index + 1}"


def name_columns(found: Iterable[str], expected: Collection[str], table: str) -> dict[str, str]:
    """Let `Answer ` serve as `answer`, unless the table has that column too."""
    columns = {name: name for name in found}
    for wanted in set(expected) - set(columns):
        matches = [name for name in columns if _folded(name) == _folded(wanted)]
        if len(matches) > 1:
            raise InputError(f"{table}: the columns {matches} could each be {wanted!r}. Rename all but one.")
        if matches:
            columns[wanted] = columns[matches[0]]
    return columns


def read_table(path: Path, expected: Collection[str]) -> Table:
    """`expected` holds the column names that the caller looks for. They locate the header of a CSV file."""
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path}: no such file. Check the path.")
    if path.is_dir() or (path.is_file() and suffix not in (*SUFFIXES, "")):
        raise InputError(f"{path}: not a table that can be read. Use a file that ends in {', '.join(SUFFIXES)}.")
    lines: list[int] = []
    if suffix == ".parquet":
        rows = _read_parquet(path)
    elif suffix in (".csv", ".tsv"):
        rows, lines = _read_delimited(path, expected)
    else:
        rows, lines = _read_json(path)
    if not rows:
        raise InputError(f"{path}: the file is empty: it has no rows.")
    found = dict.fromkeys(name for row in rows for name in row)
    table = Table(str(path), rows, name_columns(found, expected, str(path)), lines)
    may_be_large = not 0 < path.stat().st_size <= ROW_CHARACTERS or suffix == ".parquet"
    for index, size in enumerate(map(size_of, rows) if may_be_large else ()):
        if size > ROW_CHARACTERS:
            raise InputError(
                f"{table.place(index)}: the row has {size:,} characters, and the limit is {ROW_CHARACTERS:,}. "
                "Remove it."
            )
    return table


def _read_parquet(path: Path) -> list[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        return list(pyarrow.parquet.ParquetFile(path).read().to_pylist())
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path}: not a readable Parquet file: {error}") from None


def _read_json(path: Path) -> tuple[list[dict[str, Any]], list[int]]:
    text = read_text(path)
    rows, lines = _parse_json(text, path, json.JSONDecoder())
    # Only a number that is a whole cell keeps its spelling. One inside a cell may be a program's argument.
    if any(isinstance(cell, float) for row in rows for cell in row.values()):
        for row, again in zip(
            rows, _parse_json(text, path, json.JSONDecoder(parse_float=WrittenFloat))[0], strict=True
        ):
            row |= {name: cell for name, cell in again.items() if isinstance(cell, float)}
    return rows, lines


def _parse_json(text: str, path: Path, decoder: json.JSONDecoder) -> tuple[list[dict[str, Any]], list[int]]:
    """Objects one after another, as in JSON Lines, or a list of them, alone or under one key."""
    blank, rows, lines, position, line = re.compile(r"[\s\ufeff]*"), [], [], 0, 1
    while (gap := blank.match(text, position)) and gap.end() < len(text):
        line += gap[0].count("\n")
        try:
            row, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            at = getattr(error, "lineno", line) if text[gap.end()] == "[" else line
            raise InputError(
                f"{path}, line {at}: not valid JSON: {getattr(error, 'msg', error)}. Mend that line."
            ) from None
        rows.append(row)
        lines.append(line)
        line += text.count("\n", gap.end(), position)
    if len(rows) == 1:
        only = rows[0]
        wrapped = isinstance(only, dict) and len(only) == 1 and path.suffix.lower() == ".json"
        if isinstance(inner := next(iter(only.values())) if wrapped else only, list):
            rows, lines = inner, []
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            place = f"line {lines[index]}" if lines else f"row {index + 1}"
            raise InputError(f"{path}, {place}: a row must be an object with named columns, not {row!r:.60}.")
    return rows, lines


def _read_delimited(path: Path, expected: Collection[str]) -> tuple[list[dict[str, Any]], list[int]]:
    text = read_text(path)
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    delimiter, header_index = _find_header(text, expected, "\t,;" if path.suffix.lower() == ".tsv" else ",;\t|")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, lines, line = [], [], 1
    try:
        header = [name.strip() for name in next(islice(reader, header_index, None), [])]
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"{path}: the column {repeated[0]!r} appears twice in the header. Rename one.")
        line = reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append(_delimited_row(header, cells, delimiter, expected, f"{path}, line {line}"))
                lines.append(line)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'{path}, line {line}: {error}. Quote a cell that holds quotes, and write each " in it as "".'
        ) from None
    return rows, lines


def _find_header(text: str, expected: Collection[str], delimiters: str) -> tuple[str, int]:
    """The separator and row that show the most expected names. Rows above the header are a title."""
    wanted = set(map(_folded, expected))
    best, best_score = (delimiters[0], 0), (0, 0)
    for delimiter in delimiters:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        for index, cells in enumerate(islice(rows, _HEADER_SEARCH_ROWS)):
            score = (len(wanted.intersection(map(_folded, cells))), -index)
            if score[0] and score > best_score:
                best, best_score = (delimiter, index), score
    return best


def _delimited_row(
    header: Sequence[str], cells: Sequence[str], delimiter: str, expected: Collection[str], place: str
) -> dict[str, Any]:
    """Cells stay text, so that a gold such as 007 or 1/2 is never retyped."""
    if any(cell.strip() for cell in cells[len(header) :]) or any(header[len(cells) :]):
        raise InputError(
            f"{place}: {len(cells)} cells under a header of {len(header)}. "
            f"Give every row one cell per column, and quote a cell that holds {delimiter!r}."
        )
    row: dict[str, Any] = {name: cell for name, cell in zip(header, cells, strict=False) if name}
    for name, cell in row.items():
        ambiguous = delimiter == ";" and re.fullmatch(r"-?\d[\d. ]*,\d+ ?%?", cell.strip())
        if ambiguous and _folded(name) in map(_folded, expected):
            raise InputError(
                f"{place}: {name} is {cell!r}, where the comma may mark decimals, thousands or a list. "
                "Write decimals with a point, and put a space after a list's commas."
            )
    return row


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
