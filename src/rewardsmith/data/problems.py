"""A data source's opened tables (`OpenSource`), and a problem whose row loads on demand (`ProblemRef`)."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rewardsmith.data.prompts import read_prompt, with_system_prompt
from rewardsmith.data.starters import STARTER_COLUMNS, with_starter
from rewardsmith.data.tables import Table
from rewardsmith.episodes import Problem, Prompt
from rewardsmith.errors import InputError
from rewardsmith.recipe.schema import Settings, Source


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
class ProblemRef:
    """A problem without its row, which may be large. The splits are lists of these."""

    id: str
    prompt: Prompt
    fingerprint: bytes
    """Equal for equal prompts in the data, whatever the recipe puts around them."""
    task: str | None
    table: Table
    index: int
    bare_prompt: Prompt
    """The prompt without the row's starter code. A run's digest of its data is taken over this."""

    @property
    def place(self) -> str:
        return self.table.place(self.index)

    def load(self) -> Problem:
        return Problem(self.id, self.prompt, self.table.row(self.index, self.task), self.task, self.place)


@dataclass(frozen=True)
class OpenSource:
    """One of a recipe's sources, with its tables opened. `number` is its position among the sources."""

    number: int
    source: Source
    train: Table
    test: Table | None
    validation: Table | None
    shows_starters: bool = False
    """A reward runs the model's programs, so each prompt gets its row's starter code."""

    @property
    def tables(self) -> list[Table]:
        """The tables that have rows. A source that is held out has no training rows."""
        return [table for table in (self.train, self.test, self.validation) if table]

    def tasks(self, table: Table) -> list[str | None]:
        """Return each row's task. The source's `task` overrides the table's column."""
        cells = [self.source.task] * len(table) if self.source.task else table.column("task")
        return [None if cell is None else str(cell).strip() for cell in cells]

    def problems(self, table: Table, as_chat: bool, indices: Iterable[int] | None = None) -> list[ProblemRef]:
        """Return the problems in one of this source's tables: those at `indices`, or else all of them."""
        if indices is None:
            indices = range(len(table))
        cells = table.column("prompt")
        tasks = self.tasks(table)
        starters = [table.column(name) for name in STARTER_COLUMNS if self.shows_starters]
        id_prefix = f"{self.number}/{self._split_name(table)}"
        problems = []
        for index in indices:
            prompt = read_prompt(cells[index], table.place(index))
            if not as_chat and not isinstance(prompt, str):
                raise InputError(
                    f"{table.place(index)}: the prompt is chat messages, but prompts go to this model as plain text. "
                    "Set prompt_format: chat, and chat_template if the model has none."
                )
            fingerprint = hashlib.sha256(json.dumps(prompt, sort_keys=True).encode()).digest()
            shown = with_starter(prompt, *(column[index] for column in starters)) if starters else prompt
            bare = with_system_prompt(prompt, self.source.system_prompt, as_chat)
            full = bare if shown is prompt else with_system_prompt(shown, self.source.system_prompt, as_chat)
            problems.append(ProblemRef(f"{id_prefix}/{index}", full, fingerprint, tasks[index], table, index, bare))
        return problems

    def _split_name(self, table: Table) -> str:
        if table is self.train:
            return "train"
        if table is self.test:
            return "test"
        return "validation"
