"""A recipe's sources, checked against its rewards, and their rows as problems."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rewardsmith.answers.completion import Messages
from rewardsmith.data.prompts import read_prompt, with_system_prompt
from rewardsmith.data.sources import open_source
from rewardsmith.data.tables import Table
from rewardsmith.errors import Faults, InputError, suggest
from rewardsmith.recipe.load import Recipe
from rewardsmith.recipe.schema import Source
from rewardsmith.rewards.terms import Term


@dataclass(frozen=True)
class Problem:
    id: str
    """The source's number, its split, and the row's number: 0/train/17."""
    prompt: str | Messages
    fingerprint: bytes
    """Equal for equal prompts in the data, whatever the recipe puts around them."""
    task: str | None
    table: Table
    index: int

    @property
    def place(self) -> str:
        return self.table.place(self.index)

    def row(self) -> dict[str, Any]:
        return self.table.row(self.index, self.task)


@dataclass(frozen=True)
class OpenSource:
    number: int
    source: Source
    train: Table
    test: Table | None
    validation: Table | None

    @property
    def tables(self) -> list[Table]:
        return [table for table in (self.train, self.test, self.validation) if table]

    def tasks(self, table: Table) -> list[str | None]:
        cells = [self.source.task] * len(table) if self.source.task else table.column("task")
        return [None if cell is None else str(cell).strip() for cell in cells]

    def problems(self, table: Table, as_chat: bool, indices: Iterable[int] | None = None) -> list[Problem]:
        cells, tasks, problems = table.column("prompt"), self.tasks(table), []
        prefix = f"{self.number}/{'train' if table is self.train else 'test' if table is self.test else 'validation'}"
        for index in range(len(table)) if indices is None else indices:
            prompt = read_prompt(cells[index], table.place(index))
            if not as_chat and not isinstance(prompt, str):
                raise InputError(
                    f"{table.place(index)}: the prompt is chat messages, but prompts go to this model as plain text. "
                    "Set prompt_format: chat, and chat_template if the model has none."
                )
            fingerprint = hashlib.sha256(json.dumps(prompt, sort_keys=True).encode()).digest()
            prompt = with_system_prompt(prompt, self.source.system_prompt, as_chat)
            problems.append(Problem(f"{prefix}/{index}", prompt, fingerprint, tasks[index], table, index))
        return problems


def open_sources(recipe: Recipe) -> list[OpenSource]:
    """Read the data and check it against the rewards. This needs no tokenizer."""
    with Faults() as faults:
        return salvage_sources(recipe, faults)[1]


def salvage_sources(recipe: Recipe, faults: Faults) -> tuple[Recipe, list[OpenSource]]:
    """Add each mistake to `faults`. Return the recipe with the rewards that can grade, and the sources that open."""
    signal = recipe.signal.passing(lambda term: term.reward.prepare(), faults)
    sources, opened = recipe.settings.sources(), []
    for number, source in enumerate(sources):
        with faults.collecting("datasets"):
            opened.append(OpenSource(number, source, *open_source(source, signal.columns(), recipe.model.validates)))
    if not sources:
        faults.add(no_data(recipe), "datasets")
    known = {task for each in opened for task in each.tasks(each.tables[0]) if task}
    for each in opened:
        for table in each.tables:
            blank = {name for name in signal.columns() if all(cell in (None, "") for cell in table.cells(name))}
            filled = (set(table.columns) - blank) | ({"task"} if known else set())
            check = partial(Term.check_table, columns=filled, column=table.cells, tasks=each.tasks(table))
            signal = signal.passing(partial(check, data=table.name), faults)
    if not faults.keys & {"rewards", "datasets"}:
        with faults.collecting("rewards"):
            _check_tasks(recipe, opened, known)
    return replace(recipe, signal=signal), opened


def no_data(recipe: Recipe) -> str:
    return f"{recipe.path}: no data is named. Set dataset_name to a Hub id, a file or a folder."


def no_training_data(recipe: Recipe) -> str:
    return f"{recipe.path}: every source is held out, which suits only `eval`. Add one to train on."


def _check_tasks(recipe: Recipe, opened: Sequence[OpenSource], known: set[str]) -> None:
    signal = recipe.signal
    with Faults() as faults:
        for term in signal.terms.values():
            for task in sorted(set(term.placement.tasks or ()) - known):
                faults.add(f"{signal.where}{term.name}.tasks: no row has the task {task!r}. {suggest(task, known)}")
        for each in opened:
            for table in each.tables:
                if bare := [task for task in dict.fromkeys(each.tasks(table)) if not signal.applies_to(task)]:
                    faults.add(
                        f"{recipe.path}: no reward applies to the rows of {table.name} whose task is "
                        f"{' or '.join(map(repr, bare[:10]))}. List it under a reward's `tasks`, or set the source's "
                        "`task`."
                    )
