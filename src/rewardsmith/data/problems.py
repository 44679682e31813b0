"""A data source's opened tables (`OpenSource`), and its problems, each of which is built only when it is needed."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
import xxhash

from rewardsmith.answers.choices import CHOICES
from rewardsmith.cache import key_of, remembered
from rewardsmith.data.prompts import (
    PromptIndex,
    index_prompts,
    read_prompt,
    with_addition,
    with_choices,
    with_system_prompt,
)
from rewardsmith.data.starters import STARTER_COLUMNS, with_starter
from rewardsmith.data.tables import Table
from rewardsmith.episodes import Problem, Prompt
from rewardsmith.errors import InputError
from rewardsmith.recipe.schema import Settings, Source

Numbers = np.ndarray[Any, np.dtype[Any]]

_PROMPTS_AT_ONCE = 4096


@dataclass(frozen=True)
class DataSpec:
    """What reading and splitting the data needs to know of a recipe."""

    path: Path
    settings: Settings
    validates: bool
    """Whether training needs validation prompts."""
    columns: set[str]
    """The columns that the rewards may read."""


@dataclass(frozen=True)
class PromptAddition:
    """What a reward adds to each prompt of the tasks that it applies to."""

    identity: str
    columns: Sequence[str]
    applies_to: Callable[[str | None], bool]
    text: Callable[[Prompt, Mapping[str, Any]], str]


@dataclass(frozen=True)
class OpenSource:
    """One of a recipe's sources, with its tables opened. `number` is its position among the sources."""

    number: int
    source: Source
    train: Table
    test: Table | None
    validation: Table | None
    unread: Sequence[Path] = ()
    """The data files in its folder that it does not use."""
    shows_starters: bool = False
    """A reward runs the model's programs, so each prompt gets its row's starter code."""
    additions: Sequence[PromptAddition] = ()
    _tasks: dict[Table, list[str | None]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def tables(self) -> list[Table]:
        """The tables that have rows. A source that is held out has no training rows."""
        return [table for table in (self.train, self.test, self.validation) if table]

    def tasks(self, table: Table) -> list[str | None]:
        """Return each row's task. The source's `task` overrides the table's column."""
        if table not in self._tasks:
            if self.source.task or "task" not in table.columns:
                self._tasks[table] = [self.source.task and self.source.task.strip()] * len(table)
            else:
                self._tasks[table] = remembered(("tasks", table.identity("task")), lambda: _read_tasks(table))
        return self._tasks[table]


def _read_tasks(table: Table) -> list[str | None]:
    known: dict[str, str] = {}  # Equal tasks are one object, so that a row costs only a pointer.
    names = (None if cell is None else str(cell).strip() for cell in table.cells("task"))
    return [name and known.setdefault(name, name) for name in names]


@dataclass(frozen=True, eq=False)
class ProblemTable:
    """One of a source's tables, read as problems."""

    origin: OpenSource
    table: Table
    as_chat: bool
    seed: int

    @cached_property
    def id_prefix(self) -> str:
        splits = {self.origin.validation: "validation", self.origin.test: "test", self.origin.train: "train"}
        return f"{self.origin.number}/{splits[self.table]}"

    @cached_property
    def index(self) -> PromptIndex:
        if self.origin.source.environment:
            depends_on = "rows", self.table.identity(*self.table.columns), self.seed, self.id_prefix
            return remembered(depends_on, self._index_by_row)
        return self._index_by_prompt()

    def _index_by_row(self) -> PromptIndex:
        """Key each problem by its whole row, since an environment's rows often share a prompt.

        If all rows are equal, each is keyed by its position.
        """
        index = index_prompts(map(_or_blank_message, self.table.cells("prompt")), self.seed)
        columns = [self.table.cells(name) for name in sorted(self.table.columns)]
        keys = [xxhash.xxh3_64_intdigest(ascii((self.seed, cells)).encode()) for cells in zip(*columns, strict=True)]
        if len(set(keys)) == 1:
            keys = [
                xxhash.xxh3_64_intdigest(f"{self.seed}/{self.id_prefix}/{row}".encode()) for row in range(len(keys))
            ]
        return replace(index, keys=np.array(keys, np.uint64), blank_chats=[])

    def _index_by_prompt(self) -> PromptIndex:
        cells = self.table.cells("prompt")
        if CHOICES in self.table.columns:  # Many questions are the same but for their options.
            cells = map(with_choices, cells, self.table.cells(CHOICES))
        depends_on = "prompts", self.table.identity("prompt", CHOICES), self.seed
        return remembered(depends_on, lambda: index_prompts(cells, self.seed))

    @property
    def identity(self) -> tuple[object, ...]:
        """All that its problems' ids, prompts and tasks depend on."""
        source = self.origin.source
        columns = self.table.identity("prompt", "task", CHOICES, *STARTER_COLUMNS)
        additions = [(addition.identity, self.table.identity(*addition.columns)) for addition in self.origin.additions]
        settings = source.system_prompt, source.task, self.origin.shows_starters, bool(source.environment)
        return columns, self.id_prefix, self.as_chat, additions, *settings

    def usable(self) -> "Problems":
        """Return the problems of the rows that have a prompt, in the table's order."""
        first_chat = self.index.first_chat
        if not self.as_chat and first_chat is not None:
            raise InputError(
                f"{self.table.place(first_chat)}: the prompt is chat messages, but prompts go to this model as plain "
                "text. Set prompt_format: chat, and chat_template if the model has none."
            )
        return self.problems(np.delete(np.arange(len(self.table)), list(self.index.faults)))

    def problems(self, rows: Iterable[int] | Numbers) -> "Problems":
        rows = np.asarray(rows, np.int64)
        return Problems((self,), np.zeros(len(rows), np.int16), rows)

    def question(self, row: int) -> Prompt:
        """Return a row's prompt as the data has it."""
        cell = self.table.cell(row, "prompt")
        if CHOICES in self.table.columns:
            cell = with_choices(cell, self.table.cell(row, CHOICES))
        return read_prompt(_or_blank_message(cell) if self.origin.source.environment else cell)

    def prompt(self, row: int, with_its_starter: bool = True) -> Prompt:
        prompt = self.question(row)
        if with_its_starter and self.origin.shows_starters:
            prompt = with_starter(prompt, *(self.table.cell(row, name) for name in STARTER_COLUMNS))
        for addition in self.origin.additions:
            if addition.applies_to(self.origin.tasks(self.table)[row]):
                cells = {name: self.table.cell(row, name) for name in addition.columns}
                prompt = with_addition(prompt, addition.text(prompt, cells))
        return with_system_prompt(prompt, self.origin.source.system_prompt, self.as_chat)


def _or_blank_message(cell: Any) -> Any:
    is_blank = not cell or (isinstance(cell, str) and cell.isspace())
    return [{"role": "user", "content": ""}] if is_blank else cell


@dataclass(frozen=True)
class ProblemRef:
    """Says where a problem is. Its prompt, and its row, which may be large, are read on demand."""

    source: ProblemTable
    index: int

    @property
    def id(self) -> str:
        return f"{self.source.id_prefix}/{self.index}"

    @property
    def table(self) -> Table:
        return self.source.table

    @property
    def task(self) -> str | None:
        return self.source.origin.tasks(self.table)[self.index]

    @property
    def prompt(self) -> Prompt:
        return self.source.prompt(self.index)

    @property
    def place(self) -> str:
        return self.table.place(self.index)

    def cell(self, name: str) -> Any:
        return self.table.cell(self.index, name)

    def load(self) -> Problem:
        row = self.table.row(self.index, self.task)
        return Problem(self.id, self.prompt, row, self.task, self.place, self.source.origin.number)


@dataclass(frozen=True, eq=False)
class Problems(Sequence[ProblemRef]):
    """A sequence of problems, held as two numbers for each."""

    tables: tuple[ProblemTable, ...] = ()
    table_numbers: Numbers = field(default_factory=lambda: np.zeros(0, np.int16))
    """Each problem's table, by its position in `tables`."""
    rows: Numbers = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def joined(cls, parts: Iterable["Problems"]) -> "Problems":
        return sum(parts, cls())

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, which: int) -> ProblemRef: ...

    @overload
    def __getitem__(self, which: slice | Numbers) -> Self: ...

    def __getitem__(self, which: int | slice | Numbers) -> "ProblemRef | Problems":
        """Return one problem or, for a slice, a mask or an array of positions, several."""
        if isinstance(which, slice | np.ndarray):
            return Problems(self.tables, self.table_numbers[which], self.rows[which])
        return ProblemRef(self.tables[self.table_numbers[which]], int(self.rows[which]))

    def __iter__(self) -> Iterator[ProblemRef]:
        for chunk in self.chunks():
            for number, row in zip(chunk.table_numbers.tolist(), chunk.rows.tolist(), strict=True):
                yield ProblemRef(self.tables[number], row)

    def __add__(self, other: "Problems") -> "Problems":
        tables = tuple(dict.fromkeys(self.tables + other.tables))
        renumbered = np.array([tables.index(table) for table in other.tables], np.int16)[other.table_numbers]
        return Problems(
            tables, np.concatenate([self.table_numbers, renumbered]), np.concatenate([self.rows, other.rows])
        )

    @property
    def identity(self) -> str:
        """It changes with the problems, their order and their prompts."""
        return key_of([table.identity for table in self.tables], _hash(self.table_numbers), _hash(self.rows))

    @property
    def prompt_keys(self) -> Numbers:
        """For each problem, a random number that is equal for equal prompts in the data."""
        return self._from_indexes("keys", np.uint64)

    @property
    def prompt_sizes(self) -> Numbers:
        return self._from_indexes("sizes", np.int64)

    def shuffled(self) -> "Problems":
        """Return the problems in a seeded order, which depends on neither the rows' order nor the system prompt."""
        return self[np.argsort(self.prompt_keys, kind="stable")]

    def in_row_order(self) -> "Problems":
        order: Numbers = np.lexsort([self.rows, self.table_numbers])
        return self[order]

    def of_table(self, table: Table) -> "Problems":
        numbers = [number for number, known in enumerate(self.tables) if known.table is table]
        return self[np.isin(self.table_numbers, numbers)]

    def with_an_environment(self, has_one: bool) -> "Problems":
        numbers = [number for number, table in enumerate(self.tables) if table.origin.source.environment]
        return self[np.isin(self.table_numbers, numbers, invert=not has_one)]

    def only(self, ids: Collection[str]) -> "Problems":
        return self[self._are_among(ids)]

    def without(self, ids: Collection[str]) -> "Problems":
        return self[~self._are_among(ids)]

    def with_tasks(self, is_wanted: Callable[[str | None], bool]) -> "Problems":
        is_kept = np.zeros(len(self), bool)
        for number, source in enumerate(self.tables):
            tasks = source.origin.tasks(source.table)
            wanted = set(filter(is_wanted, set(tasks)))
            by_row = np.fromiter(map(wanted.__contains__, tasks), bool)
            is_of_this_table = self.table_numbers == number
            is_kept[is_of_this_table] = by_row[self.rows[is_of_this_table]]
        return self[is_kept]

    def tasks(self) -> list[str | None]:
        return [problem.task for problem in self]

    def chunks(self) -> Iterator["Problems"]:
        for start in range(0, len(self), _PROMPTS_AT_ONCE):
            yield self[start : start + _PROMPTS_AT_ONCE]

    def prompts(self, with_starters: bool = True) -> list[Prompt]:
        """Read all the prompts. They are fetched in the order of the rows, which is many times as fast."""
        prompts: list[Any] = [None] * len(self)
        order = np.lexsort([self.rows, self.table_numbers])
        for position, problem in zip(order.tolist(), self[order], strict=True):
            prompts[position] = problem.source.prompt(problem.index, with_starters)
        return prompts

    def _are_among(self, ids: Collection[str]) -> Numbers:
        are_among = np.zeros(len(self), bool)
        for number, table in enumerate(self.tables):
            prefix = f"{table.id_prefix}/"
            rows = [int(row_id.removeprefix(prefix)) for row_id in ids if row_id.startswith(prefix)]
            are_among |= (self.table_numbers == number) & np.isin(self.rows, rows)
        return are_among

    def _from_indexes(self, name: str, kind: type) -> Numbers:
        values: Numbers = np.zeros(len(self), kind)
        for number, table in enumerate(self.tables):
            is_of_this_table = self.table_numbers == number
            values[is_of_this_table] = getattr(table.index, name)[self.rows[is_of_this_table]]
        return values


def _hash(numbers: Numbers) -> str:
    return xxhash.xxh3_128_hexdigest(numbers.tobytes())
