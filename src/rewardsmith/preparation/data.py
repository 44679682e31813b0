"""Open a recipe's data, and check that it suits the recipe's rewards. This needs no tokenizer."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rewardsmith.data.conversations import COLUMNS as SFT_COLUMNS
from rewardsmith.data.problems import DataSpec, OpenSource, PromptAddition
from rewardsmith.data.sources import open_source
from rewardsmith.data.starters import STARTER_COLUMNS
from rewardsmith.data.tables import Table
from rewardsmith.errors import Faults, suggest
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.base import fingerprint
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.rewards.signal import Signal

log = logging.getLogger(__name__)

_COUNTED_SHARD = re.compile(r"(?P<name>.*?)\d+-of-(?P<count>\d+)[^/]*$")


def open_sources(recipe: Recipe) -> list[OpenSource]:
    """Raise every fault that `examine_sources` finds."""
    with Faults() as faults:
        _, sources = examine_sources(recipe, faults)
    for warning in doubts_about_files(sources):
        log.warning("warning: %s", warning)
    return sources


def examine_sources(recipe: Recipe, faults: Faults) -> tuple[Recipe, list[OpenSource]]:
    """Return the recipe with those rewards that can grade the data, and the sources that open."""
    signal = recipe.signal.passing(lambda entry: entry.reward.prepare(), faults)
    if not recipe.settings.sources():
        faults.add(no_data(recipe), "data")
    expected = signal.columns() | (set(SFT_COLUMNS) if recipe.settings.method == "sft" else set())
    sources = []
    for number, source in enumerate(recipe.settings.sources()):
        with faults.collecting("data"):
            tables = open_source(
                source,
                expected,
                recipe.model.validates,
                recipe.settings.dataset_seed,
                recipe.reads_data_as_in_0_1,
            )
            shows_starters = signal.columns().issuperset(STARTER_COLUMNS)
            sources.append(OpenSource(number, source, *tables, shows_starters, _prompt_additions(signal)))

    known_tasks = {task for source in sources for task in set(source.tasks(source.tables[0])) if task}
    for opened in sources:
        for table in _graded_tables(recipe, opened):
            filled = _filled_columns(table, signal)
            if known_tasks:
                filled.add("task")
            tasks = opened.tasks(table)
            check = partial(RewardEntry.check_table, columns=filled, cells=table.cells, tasks=tasks, data=table.name)
            signal = signal.passing(check, faults)

    if faults.passed("rewards", "data"):
        _check_tasks(recipe, sources, known_tasks, faults)
    return replace(recipe, signal=signal), sources


def _graded_tables(recipe: Recipe, source: OpenSource) -> list[Table]:
    """Under SFT the training rows need no gold, unless some of them are held out."""
    if recipe.settings.method == "grpo":
        return source.tables
    lends_rows = (not source.test and recipe.settings.dataset_test_size) or (
        recipe.model.validates and not source.validation
    )
    return [table for table in source.tables if recipe.signal.entries and (table is not source.train or lends_rows)]


def _prompt_additions(signal: Signal) -> list[PromptAddition]:
    additions = []
    for entry in signal.entries.values():
        reward = entry.reward
        if reward.adds_to_prompts:
            identity = f"{fingerprint(reward)}{entry.options.tasks}"
            additions.append(PromptAddition(identity, reward.columns.names, entry.applies_to, reward.prompt_addition))
    return additions


def doubts_about_files(sources: Sequence[OpenSource]) -> list[str]:
    tables = [table for source in sources for table in source.tables]
    return _unread_files(sources) + [warning for table in tables for warning in _incomplete_shards(table)]


def _incomplete_shards(table: Table) -> Iterator[str]:
    """Warn where the names of a table's files, such as train-00001-of-00004, show a gap or a leftover."""
    counts_by_name = defaultdict(list)
    for file, _ in table.files if len(table.files) > 1 else ():
        shard = _COUNTED_SHARD.match(file)
        if shard:
            counts_by_name[shard["name"]].append(int(shard["count"]))
    for name, counts in counts_by_name.items():
        if len(set(counts)) > 1:
            stated = " and of ".join(map(str, sorted(set(counts))))
            yield f"{name}*: there are shards of {stated}, and all are read. Delete those of an earlier export."
        elif len(counts) != counts[0]:
            yield f"{name}*: there are {len(counts)} shards, and their names say {counts[0]}. Only those are read."


def _unread_files(sources: Sequence[OpenSource]) -> list[str]:
    """Return a warning for each source with data files in its folder that no source of the recipe reads."""
    read = {Path(name).resolve() for source in sources for table in source.tables for name, _ in table.files}
    warnings = []
    for source in sources:
        names = [file.name for file in source.unread if file.resolve() not in read]
        if names:
            listed = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")
            warnings.append(
                f"{source.source.name}: not used: {listed}. To use one, give its path as dataset_test_name or as a "
                "source of its own, or number all of a split's files, as in train-1.jsonl. A validation file serves "
                "eval_strategy."
            )
    return warnings


def data_spec(recipe: Recipe) -> DataSpec:
    return DataSpec(recipe.path, recipe.settings, recipe.model.validates, recipe.signal.columns())


def no_data(recipe: Recipe) -> str:
    return f"{recipe.path}: no data is named. Set dataset_name to a Hub id, a file or a folder."


def no_training_data(recipe: Recipe) -> str:
    return f"{recipe.path}: every source is held out, which suits only `eval`. Add one to train on."


def _filled_columns(table: Table, signal: Signal) -> set[str]:
    """A column that a reward reads counts as missing if it is blank in every row."""
    read = signal.columns() & table.columns.keys()
    blank = {name for name in read if all(cell in (None, "") for cell in table.cells(name))}
    return set(table.columns) - blank


def _check_tasks(recipe: Recipe, sources: Sequence[OpenSource], known: set[str], faults: Faults) -> None:
    """Every task that a reward names must be in the data, and every task in the data must have a reward."""
    signal = recipe.signal
    for entry in signal.entries.values():
        for task in sorted(set(entry.options.tasks or ()) - known):
            message = f"{signal.where}{entry.name}.tasks: no row has the task {task!r}. {suggest(task, known)}"
            faults.add(message, "rewards")
    for source in sources:
        for table in _graded_tables(recipe, source):
            unrewarded = [task for task in dict.fromkeys(source.tasks(table)) if not signal.applies_to(task)]
            if unrewarded:
                faults.add(
                    f"{recipe.path}: no reward applies to the rows of {table.name} whose task is "
                    f"{' or '.join(map(repr, unrewarded[:10]))}. List it under a reward's `tasks`, or set the source's "
                    "`task`.",
                    "rewards",
                )
