"""A `Table` is the rows of a file or of a split, under the column names that a recipe knows them by."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any, Self

from rewardsmith.answers.choices import CHOICES, survey_readings, with_choice_gold
from rewardsmith.answers.evidence import GoldColumn, survey_column
from rewardsmith.data.cells import float_reader
from rewardsmith.data.column_names import name_columns
from rewardsmith.data.rows import Rows
from rewardsmith.dotted import cell_at, split_path
from rewardsmith.episodes import Row

_Reader = tuple[str, Callable[[Any], Any] | None]
"""The stored column that a name stands for, and what to apply to its cells, if anything."""


@dataclass(frozen=True, eq=False)
class Table:
    """Rows under named columns. A table may be larger than memory, so prefer `cells` to `column`."""

    name: str
    rows: Rows
    key: str
    """It changes when the rows do, so that what is derived from them can be cached."""
    columns: Mapping[str, str]
    """The name that each column goes by here, and its name in the rows. That may be a dotted path into a cell."""
    files: tuple[tuple[str, int], ...] = ()
    """The files that the rows were read from, each with its number of rows."""
    _surveys: dict[str, GoldColumn] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, name: str, rows: Rows, key: str, expected: Collection[str], **more: Any) -> Self:
        """Build a table in which the `expected` columns are found, whatever their case and spacing."""
        return cls(name, rows, key, name_columns(rows, expected, name), **more)

    @property
    def is_arrow(self) -> bool:
        """Whether the rows have Arrow's types, as those of a Parquet file do."""
        return self.rows.schema is not None

    def __len__(self) -> int:
        return len(self.rows)

    def row(self, index: int, task: str | None = None) -> Row:
        """Return a row's cells under the names that they go by here. `task` replaces the row's own."""
        stored = self.rows.row(index)
        cells = {}
        for name, (root, read) in self._readers.items():
            cell = stored.get(root)
            cells[name] = read(cell) if read else cell
        if task is not None:
            cells["task"] = task
        return Row(cells, self.survey)

    def cell(self, index: int, name: str) -> Any:
        """Return one cell. It is None if the table lacks the column."""
        if name not in self.columns:
            return None
        root, read = self._readers[name]
        cell = self.rows.cell(index, root)
        return read(cell) if read else cell

    def cells(self, name: str) -> Iterator[Any]:
        """Iterate over a column. Its cells are all None if the table lacks it."""
        if name not in self.columns:
            return repeat(None, len(self))
        root, read = self._readers[name]
        return map(read, self.rows.cells(root)) if read else self.rows.cells(root)

    def stored_cells(self, name: str) -> Iterator[Any]:
        """Iterate over a column as it is stored, where a 32-bit 19.99 is 19.989999771. Digests are taken over this."""
        if self.columns[name] in self._stored_names:
            return self.rows.cells(self.columns[name])
        return self.cells(name)

    def column(self, name: str) -> list[Any]:
        return list(self.cells(name))

    def survey(self, name: str) -> GoldColumn:
        """Return what the golds in a column have in common. Each column is surveyed once."""
        if name not in self._surveys:
            column = survey_column(self.cells(name))
            if CHOICES in self.columns:
                column = replace(column, choice_reading=survey_readings(self.cells(name), self.cells(CHOICES)))
            self._surveys[name] = column
        return self._surveys[name]

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """Let each new name stand for the old one that it maps to, where the table has that."""
        found = {new: self.columns[old] for new, old in names.items() if old in self.columns}
        columns = {**self.columns, **found}
        # A `prompt` column that is replaced may still hold the code that a row's tests need.
        old_prompt = self.columns.get("prompt")
        if old_prompt and columns["prompt"] != old_prompt:
            columns = {"original_prompt": old_prompt, **columns}
        return replace(self, columns=with_choice_gold(columns))

    def identity(self, *names: str) -> tuple[object, ...]:
        """Return all that the cells of these columns depend on."""
        return self.key, [self.columns.get(name) for name in names]

    def place(self, index: int) -> str:
        """Return where a user finds a row, as in "train.jsonl, line 18"."""
        name = self.name
        position = index
        for name, size in self.files:  # noqa: B007
            if position < size:
                break
            position -= size
        line = self.rows.line(index)
        return f"{name}, line {line}" if line else f"{name}, row {position + 1}"

    @cached_property
    def _stored_names(self) -> set[str]:
        return set(self.rows.names)

    @cached_property
    def _readers(self) -> dict[str, _Reader]:
        readers = {name: self._reader_of(stored) for name, stored in self.columns.items()}
        for name, stored in self.columns.items():
            root, steps = split_path(stored, self._stored_names)
            may_be_a_gold = name in ("answer", "solution", stored)
            if may_be_a_gold and steps == ["-1", "content"] and root == self.columns.get("prompt"):
                readers[name] = root, _final_assistant_text
        return readers

    def _reader_of(self, stored: str) -> _Reader:
        root, steps = split_path(stored, self._stored_names)
        schema = self.rows.schema
        with_short_floats = None if schema is None else float_reader(schema.field(root).type)
        if not steps:
            return root, with_short_floats
        if with_short_floats:
            return root, lambda cell: cell_at(with_short_floats(cell), steps)
        return root, lambda cell: cell_at(cell, steps)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_readers"}


def _final_assistant_text(messages: Any) -> Any:
    """Return the last message's text if it is the assistant's. A question must not become its own gold."""
    return cell_at(messages, ["-1", "content"]) if cell_at(messages, ["-1", "role"]) == "assistant" else None
