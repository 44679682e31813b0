"""Read the rows of a CSV or TSV file, whichever separator it uses and whatever title stands above its header."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rewardsmith.data.column_names import normalize_name
from rewardsmith.data.text_files import TextRow, format_of, open_text
from rewardsmith.errors import InputError
from rewardsmith.limits import ROW_CHARACTERS

_HEADER_SEARCH_ROWS = 20
_HEADER_SEARCH_CHARACTERS = 1 << 20
_NUMBER_WITH_A_COMMA = re.compile(r"-?\d[\d. ]*,\d+ ?%?")


def read_csv(path: Path, expected: Collection[str]) -> Iterator[TextRow]:
    """Yield the rows one at a time. The `expected` column names locate the header."""
    csv.field_size_limit(max(2 * ROW_CHARACTERS, csv.field_size_limit()))
    delimiters = "\t,;" if format_of(path) == ".tsv" else ",;\t|"
    with open_text(path) as file:
        first_lines = file.readlines(_HEADER_SEARCH_CHARACTERS)
        line = 1
        try:
            delimiter, header_index = _find_header(first_lines, expected, delimiters)
            reader = csv.reader(chain(first_lines, file), delimiter=delimiter, skipinitialspace=True, strict=True)
            header = _parse_header(next(islice(reader, header_index, None), []), path)
            line = reader.line_num + 1
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    row = _parse_row(header, cells, delimiter, expected, f"{path}, line {line}")
                    yield TextRow(row, line, sum(map(len, cells)))
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f'{path}, line {line}: {error}. Quote a cell that holds quotes, and write each " in it as "".'
            ) from None


def _find_header(lines: Sequence[str], expected: Collection[str], delimiters: str) -> tuple[str, int]:
    """Return the separator and the index of the row that show the most expected names. Rows above it are a title."""
    wanted = {normalize_name(name) for path in expected for name in (path, path.partition(".")[0])}
    best = (delimiters[0], 0)
    best_score = (0, 0)
    for delimiter in delimiters:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for index, cells in enumerate(islice(rows, _HEADER_SEARCH_ROWS)):
            matches = len(wanted.intersection(map(normalize_name, cells)))
            score = (matches, -index)  # The earlier row wins a tie.
            if matches and score > best_score:
                best = (delimiter, index)
                best_score = score
    return best


def _parse_header(cells: Sequence[str], path: Path) -> list[str]:
    header = [name.strip() for name in cells]
    for name in header:
        if name and header.count(name) > 1:
            raise InputError(f"{path}: the column {name!r} appears twice in the header. Rename one.")
    return header


def _parse_row(
    header: Sequence[str], cells: Sequence[str], delimiter: str, expected: Collection[str], where: str
) -> dict[str, Any]:
    """Name a row's cells. They stay text, so that a gold such as 007 or 1/2 is never retyped."""
    has_extra_cells = any(cell.strip() for cell in cells[len(header) :])
    lacks_cells = any(header[len(cells) :])
    if has_extra_cells or lacks_cells:
        raise InputError(
            f"{where}: {len(cells)} cells under a header of {len(header)}. "
            f"Give every row one cell per column, and quote a cell that holds {delimiter!r}."
        )
    row = {name: cell for name, cell in zip(header, cells, strict=False) if name}
    if delimiter == ";":
        _refuse_ambiguous_commas(row, expected, where)
    return row


def _refuse_ambiguous_commas(row: dict[str, str], expected: Collection[str], where: str) -> None:
    """Refuse a number such as 1,500 in an expected column. A file with semicolons often has decimal commas."""
    for name, cell in row.items():
        if _NUMBER_WITH_A_COMMA.fullmatch(cell.strip()) and normalize_name(name) in map(normalize_name, expected):
            raise InputError(
                f"{where}: {name} is {cell!r}, where the comma may mark decimals, thousands or a list. "
                "Write decimals with a point, and put a space after a list's commas."
            )
