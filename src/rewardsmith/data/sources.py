"""Open a data source's training rows and, if it has them, its held-out and validation rows."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rewardsmith.answers.choices import CHOICES
from rewardsmith.cache import key_of
from rewardsmith.data.locations import Location, open_location
from rewardsmith.data.rows import ListRows
from rewardsmith.data.tables import Table
from rewardsmith.errors import InputError, suggest
from rewardsmith.gym import tasks as gym
from rewardsmith.recipe.schema import Source

_HELD_OUT_SPLITS = ("test", "validation")
_CHAT_COLUMNS = ("messages", "conversations")


class SourceTables(NamedTuple):
    train: Table
    """It is empty for a source that is held out."""
    test: Table | None
    validation: Table | None
    unread: list[Path]
    """The data files in the source's folders that none of these tables holds."""


@dataclass
class _Generated(Location):
    """A task of reasoning-gym."""

    source: Source
    seed: int
    is_one_table = True

    def open(self, split: str) -> Table:
        source = self.source
        rows = gym.generate_rows(source.config, source.size, self.seed, source.options)
        key = key_of(gym.installed_version(), source.config, source.size, self.seed, source.options)
        return Table.of(f"{self.name}/{source.config}", ListRows(rows, range(1, len(rows) + 1)), key, self.expected)


def open_source(
    source: Source, expected: Collection[str], validates: bool, seed: int = 0, as_in_0_1: bool = False
) -> SourceTables:
    """Open a source's tables. `expected` holds the column names to look for. For `as_in_0_1`, see `open_location`."""
    expected = {*expected, source.prompt_column, *source.renames.values()}
    if source.name == gym.SOURCE_NAME:
        location: Location = _Generated(source.name, expected, source, seed)
    else:
        location = open_location(source.name, source.config, expected, as_in_0_1)
    test_splits = (source.test_split,) if source.test_split else _HELD_OUT_SPLITS
    if source.held_out:
        # Many benchmarks have a single split, which the Hub calls train.
        benchmark = _require_split(location, test_splits if source.test_split else (*test_splits, "train"))
        nothing = Table(source.name, ListRows([], []), "", {})
        return SourceTables(nothing, _renamed(benchmark, source), None, location.unread_files())

    train = _require_split(location, (source.train_split,))
    unread: list[Path] = []
    if source.test_name:
        test_location = open_location(source.test_name, None, expected, as_in_0_1)
        test: Table | None = _require_split(test_location, test_splits)
        unread = test_location.unread_files()
    elif location.is_one_table:
        test = None
    elif source.test_split is not None:
        test = _require_split(location, test_splits)
    else:
        test = location.first_of(test_splits)

    validation = None
    if validates and test and not location.is_one_table:
        validation = location.first_of(("validation",))
        if validation and validation.name in (train.name, test.name):
            validation = None
    return SourceTables(
        _renamed(train, source),
        test and _renamed(test, source),
        validation and _renamed(validation, source),
        [*location.unread_files(), *unread],
    )


def open_split(name: str, config: str | None, split: str, expected: Collection[str]) -> Table:
    """Open one split of a file, a folder or a Hub data set."""
    return _require_split(open_location(name, config, expected), (split,))


def _require_split(location: Location, splits: tuple[str, ...]) -> Table:
    """Open the first of `splits` that exists. It is an error if none does."""
    table = location.first_of(splits)
    if table is not None:
        return table
    available = location.splits()
    message = f"{location.name}: has no split {splits[0]!r}. {suggest(splits[0], sorted(available))}"
    if available == {"test"}:
        message += " A benchmark goes under `datasets:`, with `held_out: true`."
    raise InputError(message)


def _renamed(table: Table, source: Source) -> Table:
    """Give the source's columns the names that the rewards read, and its prompts the name `prompt`."""
    wanted = {"prompt": source.prompt_column, **source.renames}
    lacks_a_prompt = source.prompt_column == "prompt" and "prompt" not in table.columns
    chats = [name for name in _CHAT_COLUMNS if name in table.columns]
    if lacks_a_prompt and chats:
        wanted["prompt"] = chats[0]
    elif lacks_a_prompt and source.environment:
        del wanted["prompt"]  # The environment's `reset` writes it.
    for name, original in wanted.items():
        if original not in table.columns:
            key = {"prompt": "dataset_prompt_column", CHOICES: "dataset_choices_column"}.get(name, f"columns.{name}")
            if name == "prompt" and list(table.columns) == ["text"]:
                raise InputError(
                    f"{table.name}: has only a column `text`. If that holds prompts, set {key}: text. For SFT, split "
                    "it into `prompt` and `completion`, since only the answer carries loss."
                )
            choices = ", ".join(_choices(table, original))
            raise InputError(f"{table.name}: has no column {original!r}. Set {key} to one of: {choices}.")
    return table.renamed(wanted)


def _choices(table: Table, wanted: str) -> list[str]:
    """Return the table's columns or, for a dotted path into one of them, the paths that its first row has."""
    root, dot, _ = wanted.partition(".")
    cell = table.cell(0, root)
    if dot and isinstance(cell, dict):
        return [f"{root}.{key}" for key in cell]
    return list(table.columns)
