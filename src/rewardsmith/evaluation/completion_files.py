"""Read a file of completions for `rewardsmith score`."""

import json
import logging
from contextlib import suppress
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

_OUR_COLUMNS = ("completion", "prompt", "completion_ids", "finished")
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
    renames = {"prompt": recipe.settings.dataset_prompt_column, **recipe.settings.dataset_columns}
    wanted = {*_OUR_COLUMNS, *renames.values(), *signal.columns()}
    if labels:
        wanted.add(labels)
    table = read_table(path, wanted)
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
    """Return whether each row is labelled right or wrong, and None for a blank cell."""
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
    """Turn each row into an episode. If a reward counts tokens, a completion without token ids is tokenized."""
    tokenizer = None
    if recipe.signal.token_counters and any(ids in (None, "") for ids in table.column("completion_ids")):
        tokenizer = _load_tokenizer(recipe)
    parser = EpisodeParser(recipe.settings.layout, recipe.model.max_completion_length)
    return [_read_episode(table.row(index), table.place(index), parser, tokenizer) for index in range(len(table))]


def _read_episode(row: dict[str, Any], where: str, parser: EpisodeParser, tokenizer: Any) -> Episode:
    output = _text_or_messages(row, "completion", where)
    prompt = _text_or_messages(row, "prompt", where)
    if output is None:
        raise InputError(f"{where}: the row has no completion. Add one, or remove the row.")
    token_ids = _json_cell(row, "completion_ids", list, "a list of token ids", where)
    finished = _json_cell(row, "finished", bool, "true or false", where)
    if token_ids is None and tokenizer:
        if finished is None:
            finished = True  # Only the model's own ids can show that it was cut off.
        text = read_completion(output).text.encode(errors="replace").decode()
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


def _load_tokenizer(recipe: Recipe) -> Any:
    """Return the tokenizer of the recipe's model, or None if the recipe names no model."""
    model = recipe.model.model_name_or_path
    if not model:
        return None
    try:
        return load_fast_tokenizer(model, recipe.model.model_revision)
    except InputError as error:
        raise InputError(f"{recipe.path}: {error} Check the name, or give each row its `completion_ids`.") from None
