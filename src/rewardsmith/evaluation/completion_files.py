"""Read a file of completions for `rewardsmith score`."""

import json
import logging
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from rewardsmith.answers.completion import is_messages, read_completion
from rewardsmith.data.cells import size_of
from rewardsmith.data.files import read_table
from rewardsmith.data.prompts import check_length, unpack_messages
from rewardsmith.data.tables import Table
from rewardsmith.episodes import Episode
from rewardsmith.errors import InputError, suggest
from rewardsmith.evaluation.given_episodes import with_its_calls
from rewardsmith.generation.adapters import with_a_tokenizer
from rewardsmith.generation.tokenizer import load_fast_tokenizer
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.parser import EpisodeParser
from rewardsmith.rewards.signal import Score
from rewardsmith.rollouts.scripts import in_environments
from rewardsmith.wording import join_with_and

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 4096
_CHARACTERS_AT_ONCE = 16_000_000
_OUR_COLUMNS = ("completion", "prompt", "completion_ids", "finished", "turns")
_FOLDERS_OF_ROLLOUTS = ("rollouts", "held_out_rollouts")
_LABELS: dict[str, bool | None] = {
    "": None,
    **dict.fromkeys(("true", "1", "1.0", "yes", "y", "right", "correct"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "n", "wrong", "incorrect"), False),
}


def open_completions(path: Path, recipe: Recipe, labels: str | None = None) -> Table:
    """Read the table under the recipe's column names, and check that its rewards can grade it.

    `labels` names a further column to read.
    """
    signal = recipe.signal
    renames = {"prompt": recipe.settings.dataset_prompt_column, **recipe.settings.renames}
    wanted = {*_OUR_COLUMNS, *renames.values(), *signal.columns()}
    if labels:
        wanted.add(labels)
    table = read_table(path, wanted)
    if "prompt" in table.columns:
        del renames["prompt"]  # The prompt as the model saw it, rather than the question in it.
    table = table.renamed(renames)

    if recipe.rules.has_several_turns and "completion" not in table.columns:
        table = table.renamed({"completion": "turns"})
    if "completion" not in table.columns:
        raise InputError(
            f"{path}: has no column 'completion', only: {', '.join(table.columns)}. Rename one, or add it."
        )
    tasks = table.column("task")
    try:
        signal.check_table(table.columns, table.cells, tasks, str(path))
    except InputError as error:
        if path.parent.name not in _FOLDERS_OF_ROLLOUTS or "why" not in table.columns:
            raise
        run = path.parent.parent
        raise InputError(
            f"{path} holds a run's rollouts, without the data's columns. Each line has its scores in `parts`, and "
            f"their reasons in `why`. To score the training rollouts again, name the run's folder, {run}."
        ) from error
    for task in dict.fromkeys(map(str, tasks)):
        if not signal.applies_to(task):
            log.warning("No reward applies to the rows whose task is %r, so their total is 0.", task)
    return table


def read_labels(table: Table, column: str) -> list[bool | None]:
    """Return whether each row is labelled right or wrong, and None for a blank cell."""
    if column not in table.columns:
        raise InputError(f"{table.name}: has no column {column!r} for --labels. {suggest(column, table.columns)}")
    labels = []
    for index, cell in enumerate(table.cells(column)):
        word = "" if cell is None else str(cell).strip().lower()
        if word not in _LABELS:
            raise InputError(
                f"{table.place(index)}: {column} is {cell!r:.60}. A label must be true or false, or blank."
            )
        labels.append(_LABELS[word])
    if labels.count(None) == len(labels):
        raise InputError(f"{table.name}: the column {column!r} is blank in every row. Fill in true or false.")
    return labels


def score_table(table: Table, recipe: Recipe, context: Context) -> Iterator[Score]:
    """Yield each row's score in order, holding only a part of the rows at a time."""
    read = _episode_reader(table, recipe)
    waiting: dict[int, Score] = {}
    next_index = 0
    for indices in _in_batches(table, keeps_groups=recipe.signal.needs_whole_groups):
        with in_environments(list(map(read, indices)), recipe.rules, recipe.signal.reads_environment) as episodes:
            scores = recipe.signal.score(episodes, context)
        waiting.update(zip(indices, scores, strict=True))
        while next_index in waiting:
            yield waiting.pop(next_index)
            next_index += 1


def _in_batches(table: Table, keeps_groups: bool) -> Iterator[list[int]]:
    """Yield the rows' numbers in batches. Every row is checked first, so that a faulty file costs no grading."""
    sizes = array("q")
    groups: dict[int, list[int]] = {}
    for index in range(len(table)):
        row = table.row(index)
        prompt, _, _, _ = _read_cells(row, table.place(index))
        sizes.append(size_of(row))
        if keeps_groups:
            groups.setdefault(xxhash.xxh3_64_intdigest(ascii(prompt).encode()), []).append(index)

    batch: list[int] = []
    size = 0
    for group in groups.values() if keeps_groups else ([index] for index in range(len(table))):
        batch += group
        size += sum(sizes[index] for index in group)
        if size >= _CHARACTERS_AT_ONCE or len(batch) >= _ROWS_AT_ONCE:
            yield sorted(batch)
            batch = []
            size = 0
    if batch:
        yield sorted(batch)


def _episode_reader(table: Table, recipe: Recipe) -> Callable[[int], Episode]:
    """Return a function that reads a row as an episode. It tokenizes a completion if a reward needs missing ids."""
    tokenizer = _tokenizer_if_needed(table, recipe)
    parser = EpisodeParser(recipe.settings.layout, recipe.model.max_completion_length)
    if not recipe.rules.has_several_turns:
        return lambda index: _read_episode(table.row(index), table.place(index), parser, tokenizer)

    def read_several_turns(index: int) -> Episode:
        row = table.row(index)
        row["completion"] = row.get("turns") or row["completion"]
        return with_its_calls(_read_episode(row, table.place(index), parser, tokenizer), recipe)

    return read_several_turns


def _read_cells(row: dict[str, Any], where: str) -> tuple[Any, Any, Any, Any]:
    """Return a row's prompt, completion, token ids, and whether it finished."""
    output = _text_or_messages(row, "completion", where)
    prompt = _text_or_messages(row, "prompt", where)
    if output is None:
        raise InputError(f"{where}: the row has no completion. Add one, or remove the row.")
    token_ids = _json_cell(row, "completion_ids", list, "a list of token ids", where)
    finished = _json_cell(row, "finished", bool, "true or false", where)
    return prompt, output, token_ids, finished


def _read_episode(row: dict[str, Any], where: str, parser: EpisodeParser, tokenizer: Any) -> Episode:
    prompt, output, token_ids, finished = _read_cells(row, where)
    if token_ids is None and tokenizer:
        if finished is None:
            finished = True  # Only the model's own ids can show that it was cut off.
        outputs = [output] if isinstance(output, str) else [[message] for message in output]
        text = "".join(read_completion(part).text for part in outputs).encode(errors="replace").decode()
        token_ids = tokenizer.encode(text, add_special_tokens=False).ids
    return parser.parse(row, prompt, output, token_ids, finished)


def _text_or_messages(row: dict[str, Any], column: str, where: str) -> Any:
    """Return a cell as text or as a list of chat messages, or None if it is empty."""
    check_length(row.get(column), column, where)
    cell = unpack_messages(row.get(column))
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, dict) and "content" in cell:
        return [cell]
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return str(cell)
    if is_messages(cell) and all("role" in message or "content" in message for message in cell):
        return cell
    raise InputError(f"{where}: {column} must be text or a list of chat messages, not {cell!r:.80}.")


def _json_cell(row: dict[str, Any], column: str, kind: type, description: str, where: str) -> Any:
    """Return a cell that must be of this type, or empty. Text is parsed as JSON, since a CSV file holds only text."""
    cell = row.get(column)
    value = cell
    if isinstance(cell, str):
        with suppress(ValueError):  # Text that is not JSON is refused below.
            value = json.loads(cell.strip().lower() or "null")
    if value is not None and not isinstance(value, kind):
        raise InputError(f"{where}: {column} must be {description}, not {cell!r:.80}.")
    return value


def _tokenizer_if_needed(table: Table, recipe: Recipe) -> Any:
    """Return a tokenizer if rows lack ids that a reward takes. A user's function is still called where none loads."""
    counters = recipe.signal.token_counters
    functions = [name for name, entry in recipe.signal.entries.items() if entry.reward.asks_for_token_ids]
    if not (counters or functions) or all(ids not in (None, "") for ids in table.cells("completion_ids")):
        return None
    if counters:
        return _load_tokenizer(recipe)
    cause = "Set model_name_or_path, or give each row its `completion_ids`."
    try:
        if tokenizer := _load_tokenizer(recipe):
            return tokenizer
    except InputError as error:
        cause = str(error)
    log.warning("There is no tokenizer, so %s will get None for `completion_ids`. %s", join_with_and(functions), cause)
    return None


def _load_tokenizer(recipe: Recipe) -> Any:
    """Return the tokenizer of the recipe's model, or None if the recipe names no model."""
    model = recipe.model.model_name_or_path
    if not model:
        return None
    try:
        return load_fast_tokenizer(*with_a_tokenizer(model, recipe.model.model_revision))
    except InputError as error:
        raise InputError(f"{recipe.path}: {error} Check the name, or give each row its `completion_ids`.") from None
