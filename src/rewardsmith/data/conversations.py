"""Read the conversation that a row offers for supervised fine-tuning."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rewardsmith.answers.completion import Messages, is_messages, message_text
from rewardsmith.data.problems import ProblemRef
from rewardsmith.data.prompts import plain_message, unpack_messages, with_system_prompt
from rewardsmith.episodes import Prompt, ToolSpec, Turn

COLUMNS = ("messages", "completion", "tools", "input")
_ROLES = ("system", "developer", "user", "assistant", "tool")


class UnusableRowError(Exception):
    """A row has no assistant message to train on."""


class Demonstration(NamedTuple):
    prompt: Prompt
    turns: Sequence[Turn]
    """It begins and ends with a turn of the assistant's."""
    has_loss: Sequence[bool]
    """For each turn. An assistant's message with `weight: 0` has none."""
    tools: Sequence[ToolSpec]


def read_demonstration(problem: ProblemRef) -> Demonstration:
    messages = [plain_message(message) for message in _messages_of(problem)]
    _check_roles(messages)
    if problem.table.columns.get("prompt") == "instruction" and problem.table.cell(problem.index, "input"):
        raise UnusableRowError("its `input` would be missing from the prompt: add it to the end of `instruction`")
    has_loss = [message.get("role") == "assistant" and message.get("weight", 1) != 0 for message in messages]
    trained = [index for index, is_trained in enumerate(has_loss) if is_trained]
    if not trained:
        raise UnusableRowError(_why_nothing_has_loss(problem, messages))
    first, end = trained[0], trained[-1] + 1
    turns = [Turn.from_message(message) for message in messages[first:end]]
    if not turns[-1].text.strip() and not turns[-1].calls:
        raise UnusableRowError("the assistant's last message is empty")
    if not problem.source.as_chat:
        return Demonstration(problem.prompt, turns[-1:], [True], ())
    if not first:
        raise UnusableRowError("it begins with the assistant's message")
    prompt = [{key: value for key, value in message.items() if key != "weight"} for message in messages[:first]]
    return Demonstration(prompt, turns, has_loss[first:end], _tools_in(problem.table.cell(problem.index, "tools")))


def _check_roles(messages: Messages) -> None:
    for message in messages:
        if message.get("role") not in _ROLES:
            raise UnusableRowError(
                f"a message has the role {message.get('role')!r}, and not one of {', '.join(_ROLES)}"
            )


def _why_nothing_has_loss(problem: ProblemRef, messages: Messages) -> str:
    if problem.table.columns.keys().isdisjoint(["messages", "completion"]) and len(messages) <= 2:
        return "it has no answer of the assistant's: name that column, as in `dataset_columns: {completion: output}`"
    if messages[-1]["role"] == "assistant":
        return "every message of the assistant's has `weight: 0`"
    return f"it has no answer of the assistant's, after the last message of the {messages[-1]['role']}'s"


def _messages_of(problem: ProblemRef) -> Messages:
    """Return a row's conversation: from `messages`, from the prompt's cell, or as the prompt and `completion`."""
    table, row = problem.table, problem.index
    whole = unpack_messages(table.cell(row, "messages"))
    if whole and table.columns["messages"] != table.columns.get("prompt"):
        if not is_messages(whole) or not all("role" in message for message in whole):
            raise UnusableRowError(
                f"`messages` must be a list of messages with `role` and `content`, not {whole!r:.80}"
            )
        prompt = with_system_prompt(whole, problem.source.origin.source.system_prompt, as_chat=True)
        assert not isinstance(prompt, str)
        return prompt

    shown = problem.prompt
    shown = [{"role": "user", "content": shown}] if isinstance(shown, str) else shown
    cell = unpack_messages(table.cell(row, "prompt"))
    answered = [] if isinstance(cell, str) or not cell else cell[len(problem.source.question(row)) :]
    if answered:
        return [*shown, *answered]
    completion = unpack_messages(table.cell(row, "completion"))
    if completion is not None and not is_messages(completion):
        text = message_text(completion) if isinstance(completion, Mapping) else str(completion)
        completion = [{"role": "assistant", "content": text}]
    return [*({**message, "weight": 0} for message in shown), *(completion or ())]


def _tools_in(cell: Any) -> list[ToolSpec]:
    """Read TRL's column `tools`: JSON schemas, perhaps as text."""
    if isinstance(cell, str):
        with suppress(ValueError):
            cell = json.loads(cell)
    if not is_messages(cell):
        return []
    return [ToolSpec(tool if "function" in tool else {"type": "function", "function": tool}) for tool in cell]
