"""Turn a table's cell into the prompt that the model is given."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rewardsmith.answers.completion import Messages, is_messages, message_text
from rewardsmith.data.cells import size_of
from rewardsmith.errors import InputError
from rewardsmith.limits import TEXT_CHARACTERS


def unpack_messages(cell: Any) -> Any:
    """Decode chat messages from JSON text, the only form that a CSV file can hold. Return any other cell as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith("[") and '"role"' in cell:
        with suppress(ValueError, RecursionError):
            messages = json.loads(cell)
            if is_messages(messages):
                return messages
    return cell


def check_length(cell: Any, what: str, where: str) -> None:
    """Refuse a cell that is too long. `what` names it in the error, as "prompt" or "completion"."""
    length = size_of(cell)
    if length > TEXT_CHARACTERS:
        raise InputError(
            f"{where}: the {what} has {length:,} characters, and the limit is {TEXT_CHARACTERS:,}. Remove the row."
        )


def read_prompt(cell: Any, where: str) -> str | Messages:
    """Check that a cell is a usable prompt, and return it as text or as messages whose content is text."""
    check_length(cell, "prompt", where)
    cell = unpack_messages(cell)
    if isinstance(cell, str) and cell.strip():
        return cell
    if not cell or isinstance(cell, str):
        raise InputError(f"{where}: the prompt is empty. Fill it in, or remove the row.")
    if not is_messages(cell) or not all("role" in message and "content" in message for message in cell):
        raise InputError(
            f"{where}: a prompt is text, or a list of messages with `role` and `content`, not {cell!r:.80}."
        )
    if cell[-1]["role"] == "assistant":
        raise InputError(
            f"{where}: the prompt ends with the assistant's own message, which would give the answer away. "
            "Move that message to a column of its own."
        )
    return [_plain_message(message) for message in cell]


def _plain_message(message: Mapping[str, Any]) -> dict[str, Any]:
    # Arrow gives every message the fields of all the others, as None.
    fields = {key: value for key, value in message.items() if value is not None}
    fields["content"] = message_text(message)
    return fields


def with_system_prompt(prompt: str | Messages, system_prompt: str | None, as_chat: bool) -> str | Messages:
    """Put the recipe's system prompt first, unless the row has its own. With `as_chat`, text becomes a user message."""
    if isinstance(prompt, str):
        if not as_chat:
            return f"{system_prompt}\n\n{prompt}" if system_prompt else prompt
        prompt = [{"role": "user", "content": prompt}]
    if system_prompt and prompt[0]["role"] != "system":
        return [{"role": "system", "content": system_prompt}, *prompt]
    return prompt
