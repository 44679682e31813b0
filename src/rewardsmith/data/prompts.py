"""Turn a cell into the prompt that the model is given."""

import json
from contextlib import suppress
from typing import Any

from rewardsmith.answers.completion import Messages, is_messages, message_text
from rewardsmith.data.cells import size_of
from rewardsmith.errors import InputError
from rewardsmith.limits import TEXT_CHARACTERS


def unpack_messages(cell: Any) -> Any:
    """A CSV file can hold chat messages only as JSON text."""
    if isinstance(cell, str) and cell.lstrip().startswith("[") and '"role"' in cell:
        with suppress(ValueError, RecursionError):
            if is_messages(messages := json.loads(cell)):
                return messages
    return cell


def check_length(cell: Any, what: str, place: str) -> None:
    if (length := size_of(cell)) > TEXT_CHARACTERS:
        raise InputError(
            f"{place}: the {what} has {length:,} characters, and the limit is {TEXT_CHARACTERS:,}. Remove the row."
        )


def read_prompt(cell: Any, place: str) -> str | Messages:
    check_length(cell, "prompt", place)
    cell = unpack_messages(cell)
    if isinstance(cell, str) and cell.strip():
        return cell
    if not cell or isinstance(cell, str):
        raise InputError(f"{place}: the prompt is empty. Fill it in, or remove the row.")
    if not is_messages(cell) or not all("role" in message and "content" in message for message in cell):
        raise InputError(
            f"{place}: a prompt is text, or a list of messages with `role` and `content`, not {cell!r:.80}."
        )
    if cell[-1]["role"] == "assistant":
        raise InputError(
            f"{place}: the prompt ends with the assistant's own message, which would give the answer away. "
            "Move that message to a column of its own."
        )
    # Arrow gives every message the fields of all the others, as None.
    return [
        {key: value for key, value in message.items() if value is not None} | {"content": message_text(message)}
        for message in cell
    ]


def with_system_prompt(prompt: str | Messages, system_prompt: str | None, as_chat: bool) -> str | Messages:
    """A row's own system message takes the place of the recipe's."""
    if isinstance(prompt, str):
        if not as_chat:
            return f"{system_prompt}\n\n{prompt}" if system_prompt else prompt
        prompt = [{"role": "user", "content": prompt}]
    if system_prompt and prompt[0]["role"] != "system":
        return [{"role": "system", "content": system_prompt}, *prompt]
    return prompt
