"""Turn a table's cell into the prompt that the model is given."""

import hashlib
import json
import re
import sys
from array import array
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rewardsmith.answers.choices import Choices, read_choices
from rewardsmith.answers.completion import Messages, is_messages, message_text
from rewardsmith.data.cells import size_of
from rewardsmith.episodes import prompt_text
from rewardsmith.errors import InputError
from rewardsmith.limits import TEXT_CHARACTERS

_as_json = json.JSONEncoder(sort_keys=True).encode


class UnusablePromptError(Exception):
    """A row's prompt is empty, too long, or of the wrong type."""


@dataclass(frozen=True)
class PromptIndex:
    """What one pass over a table's prompts has found. The arrays are numpy's, with an item for each row."""

    keys: Any
    """Seeded random numbers, which are equal for equal prompts."""
    sizes: Any
    """The bytes of text."""
    faults: dict[int, str]
    """Why a prompt cannot be used, by its row."""
    first_chat: int | None
    """The first row whose prompt is chat messages."""
    answered: int
    """This many rows end in a message of the assistant's."""
    blank_chats: list[int]
    """The rows whose messages hold no text. They are left out after splitting, so that runs keep their splits."""

    @property
    def unusable(self) -> dict[int, str]:
        return self.faults | dict.fromkeys(self.blank_chats, "the prompt is empty")


def unpack_messages(cell: Any) -> Any:
    """Read chat messages from ShareGPT's form, or from JSON text as in a CSV file. Return any other cell as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith("[") and '"role"' in cell:
        with suppress(ValueError, RecursionError):
            messages = json.loads(cell)
            if is_messages(messages):
                return messages
    if isinstance(cell, list) and all(isinstance(turn, Mapping) and "from" in turn for turn in cell):
        return list(map(_from_sharegpt, cell))
    return cell


def _from_sharegpt(turn: Mapping[str, Any]) -> dict[str, Any]:
    role = {"human": "user", "gpt": "assistant"}.get(str(turn["from"]), turn["from"])
    return {"role": role, "content": turn.get("value"), "weight": turn.get("weight")}


def check_length(cell: Any, what: str, where: str) -> None:
    """Refuse a cell that is too long. `what` names it in the error, as "prompt" or "completion"."""
    length = size_of(cell)
    if length > TEXT_CHARACTERS:
        raise InputError(
            f"{where}: the {what} has {length:,} characters, and the limit is {TEXT_CHARACTERS:,}. Remove the row."
        )


def read_prompt(cell: Any) -> str | Messages:
    """Return a cell as text, or as messages whose content is text. Raise UnusablePromptError if it is neither.

    The assistant's messages at the end are dropped, since they would give the answer away.
    """
    length = len(cell) if isinstance(cell, str) else size_of(cell)
    if length > TEXT_CHARACTERS:
        raise UnusablePromptError(f"the prompt has {length:,} characters, and the limit is {TEXT_CHARACTERS:,}")
    cell = unpack_messages(cell)
    if isinstance(cell, str) and cell.strip():
        return cell
    if not cell or isinstance(cell, str):
        raise UnusablePromptError("the prompt is empty")
    if not is_messages(cell) or not all("role" in message and "content" in message for message in cell):
        raise UnusablePromptError(
            f"a prompt is text, or a list of messages with `role` and `content`, not {cell!r:.80}"
        )
    messages = [plain_message(message) for message in cell]
    while messages and messages[-1].get("role") == "assistant":
        messages.pop()
    if len(messages) < len(cell) and all(message.get("role") == "system" for message in messages):
        raise UnusablePromptError("the prompt holds only the assistant's own message")
    return messages


def index_prompts(cells: Iterable[Any], seed: int) -> PromptIndex:
    import numpy as np

    prefix = str(seed).encode()
    keys = bytearray()
    sizes = array("q")
    faults = {}
    first_chat = None
    answered = 0
    blank_chats = []
    for row, cell in enumerate(cells):
        try:
            prompt = read_prompt(cell)
        except UnusablePromptError as error:
            faults[row] = sys.intern(str(error))
            prompt = ""
        if not isinstance(prompt, str):
            first_chat = row if first_chat is None else first_chat
            answered += len(prompt) < len(unpack_messages(cell))
            if not prompt_text(prompt).strip():
                blank_chats.append(row)
        # Runs depend on these keys for their splits, so the way in which they are made must not change.
        fingerprint = hashlib.sha256(_as_json(prompt).encode()).digest()
        keys += hashlib.sha256(prefix + fingerprint).digest()[:8]
        sizes.append(len(prompt_text(prompt).encode(errors="replace")))
    as_numbers = np.frombuffer(keys, ">u8").astype(np.uint64)
    return PromptIndex(as_numbers, np.array(sizes), faults, first_chat, answered, blank_chats)


def plain_message(message: Mapping[str, Any]) -> dict[str, Any]:
    # Arrow gives every message the fields of all the others, as None.
    fields = {key: value for key, value in message.items() if value is not None}
    fields["content"] = message_text(message)
    return fields


def with_addition(prompt: str | Messages, addition: str) -> str | Messages:
    """Add a paragraph to the end of a prompt."""
    if not addition:
        return prompt
    if isinstance(prompt, str):
        return f"{prompt.rstrip()}\n\n{addition}"
    *earlier, last = prompt
    return [*earlier, {**last, "content": f"{last['content'].rstrip()}\n\n{addition}"}]


def with_choices(cell: Any, choices_cell: Any) -> Any:
    """Return a prompt's cell with its lettered options, unless it shows them already. A faulty one stays as it is."""
    choices = read_choices(choices_cell)
    with suppress(UnusablePromptError):
        prompt = read_prompt(cell)
        if choices and not _shows(prompt_text(prompt), choices):
            return with_addition(prompt, choices.shown())
    return cell


def _shows(text: str, choices: Choices) -> bool:
    pairs = zip(choices.letters, choices.texts, strict=True)
    return all(option in text and re.search(rf"\b{letter}[).:] *{re.escape(option)}", text) for letter, option in pairs)


def with_system_prompt(prompt: str | Messages, system_prompt: str | None, as_chat: bool) -> str | Messages:
    """Put the recipe's system prompt first, unless the row has its own. With `as_chat`, text becomes a user message."""
    if isinstance(prompt, str):
        if not as_chat:
            return f"{system_prompt}\n\n{prompt}" if system_prompt else prompt
        prompt = [{"role": "user", "content": prompt}]
    if system_prompt and prompt[0]["role"] != "system":
        return [{"role": "system", "content": system_prompt}, *prompt]
    return prompt
