"""Read a file of completions for `rewardsmith score`."""

import json
import logging
from pathlib import Path
from typing import Any

from rewardsmith.answers.completion import is_messages, read_completion
from rewardsmith.data.prompts import check_length, unpack_messages
from rewardsmith.data.tables import Table, read_table
from rewardsmith.episodes import Episode
from rewardsmith.errors import InputError, suggest
from rewardsmith.generation.tokenizer import load_fast_tokenizer
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.parser import EpisodeParser

log = logging.getLogger(__name__)

_OURS = ("completion", "prompt", "completion_ids", "finished")
_LABELS: dict[str, bool | None] = {"": None}
_LABELS |= dict.fromkeys(("true", "1", "1.0", "yes", "y", "right", "correct"), True)
_LABELS |= dict.fromkeys(("false", "0", "0.0", "no", "n", "wrong", "incorrect"), False)


def open_completions(path: Path, recipe: Recipe, labels: str | None = None) -> Table:
    signal, settings = recipe.signal, recipe.settings
    renames = {"prompt": settings.dataset_prompt_column, **settings.dataset_columns}
    table = read_table(path, {*_OURS, *renames.values(), *signal.columns(), *([labels] if labels else [])})
    if "prompt" in table.columns:
        del renames["prompt"]  # The prompt as the model saw it, rather than the question in it.
    table = table.renamed(renames)
    if "completion" not in table.columns:
        raise InputError(
            f"{path}: has no column 'completion', only: {', '.join(table.columns)}. Rename one, or add it."
        )
    signal.check_table(table.columns, table.cells, table.column("task"), str(path))
    for task in dict.fromkeys(map(str, table.column("task"))):
        if not signal.applies_to(task):
            log.warning("No reward applies to the rows whose task is %r, so their total is 0.", task)
    return table


def read_labels(table: Table, column: str) -> list[bool | None]:
    """None stands for a blank cell."""
    if column not in table.columns:
        raise InputError(f"{table.name}: has no column {column!r} for --labels. {suggest(column, table.columns)}")
    labels = []
    for index, cell in enumerate(table.column(column)):
        word = "" if cell is None else str(cell).strip().lower()
        if word not in _LABELS:
            raise InputError(
                f"{table.place(index)}: {column} is {cell!r:.60}. A label must be true or false, or blank."
            )
        labels.append(_LABELS[word])
    if labels.count(None) == len(labels):
        raise InputError(f"{table.name}: the column {column!r} is blank in every row. Fill in true or false.")
    return labels


def read_episodes(table: Table, recipe: Recipe) -> list[Episode]:
    needs_tokenizer = recipe.signal.token_counters and any(ids in (None, "") for ids in table.column("completion_ids"))
    tokenizer = _tokenizer(recipe) if needs_tokenizer else None
    parser = EpisodeParser(recipe.settings.layout, recipe.model.max_completion_length)
    episodes = []
    for index in range(len(table)):
        row, place = table.row(index), table.place(index)
        output, prompt = _text_or_messages(row, "completion", place), _text_or_messages(row, "prompt", place)
        if output is None:
            raise InputError(f"{place}: the row has no completion. Add one, or remove the row.")
        ids = _json_cell(row, "completion_ids", list, "a list of token ids", place)
        finished = _json_cell(row, "finished", bool, "true or false", place)
        if ids is None and tokenizer:
            finished = finished is not False  # Only the model's own ids can show that it was cut off.
            text = read_completion(output).text.encode(errors="replace").decode()
            ids = tokenizer.encode(text, add_special_tokens=False).ids
        episodes.append(parser.parse(row, prompt, output, ids, finished))
    return episodes


def _text_or_messages(row: dict[str, Any], column: str, place: str) -> Any:
    check_length(row.get(column), column, place)
    cell = unpack_messages(row.get(column))
    if isinstance(cell, dict) and "content" in cell:
        return [cell]
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return str(cell)
    if (
        cell is None
        or isinstance(cell, str)
        or (is_messages(cell) and all("role" in message or "content" in message for message in cell))
    ):
        return cell
    raise InputError(f"{place}: {column} must be text or a list of chat messages, not {cell!r:.80}.")


def _json_cell(row: dict[str, Any], column: str, kind: type, description: str, place: str) -> Any:
    """A value that a CSV file holds as text."""
    cell = row.get(column)
    try:
        value = json.loads(cell.strip().lower() or "null") if isinstance(cell, str) else cell
    except ValueError:
        value = cell
    if value is not None and not isinstance(value, kind):
        raise InputError(f"{place}: {column} must be {description}, not {cell!r:.80}.")
    return value


def _tokenizer(recipe: Recipe) -> Any:
    model = recipe.model.model_name_or_path
    try:
        return model and load_fast_tokenizer(model, recipe.model.model_revision)
    except InputError as error:
        raise InputError(f"{recipe.path}: {error} Check the name, or give each row its `completion_ids`.") from None
