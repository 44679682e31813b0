"""How tools are offered to a model, and how its calls and their results are written.

A chat template may have a format of its own, which `local/template_format.py` finds. For any other there is the plain
one, which needs only user and assistant messages.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Protocol

from rewardsmith.answers.code_blocks import code_blocks, fenced
from rewardsmith.answers.completion import Messages, message_text, read_completion
from rewardsmith.episodes import Conversation, ToolCall, ToolSpec, Turn

LANDMARK = "landmark7f3a"
"""Text that we give a template, to find our place in what it renders."""
CALL_OPENING = re.compile(r'<[^<> ]*(?:call|function)[^<> ]*>|<function\b|\[TOOL_CALLS\]|to=functions\.|\{"name"')
"""What starts a call in a template's own format."""
_ANSWER = re.compile(r"<answer>.*?(?:</answer>|\Z)", re.DOTALL)
_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)
_FENCED_CALL = re.compile(r"(?im)^[ \t]*(?:```|~~~)+ *py")
_CALL_FORM = '<tool_call>{"name": "NAME", "arguments": {"PARAMETER": VALUE}}</tool_call>'


class ToolFormat(Protocol):
    def messages(self, conversation: Conversation) -> Messages:
        """Return the conversation as a chat template takes it."""

    def template_options(self, tools: Sequence[ToolSpec]) -> Mapping[str, Any]:
        """Return what else the template needs to offer these tools."""

    def with_calls(self, turn: Turn, written: str, tools: Sequence[ToolSpec]) -> Turn:
        """Return the turn with the calls that it makes. `written` is its text with all special tokens."""

    def stand_in(self, tool: str) -> Turn:
        """Return a turn that calls the tool, and whose last words are the LANDMARK."""


class PlainFormat:
    """The prompt describes the tools. A call is a fenced block or JSON in tags, and a result is a user's message."""

    def messages(self, conversation: Conversation) -> Messages:
        assert not isinstance(conversation.prompt, str), "the checks refuse tools on prompts that are plain text"
        messages = list(_with_description(conversation.prompt, conversation.tools))
        for role, turns in groupby(conversation.turns, key=lambda turn: turn.role):
            if role == "tool":
                messages.append({"role": "user", "content": "\n\n".join(f"Output:\n{turn.text}" for turn in turns)})
            else:
                messages += [{"role": role, "content": _with_its_opening(turn)} for turn in turns]
        return messages

    def template_options(self, tools: Sequence[ToolSpec]) -> Mapping[str, Any]:
        return {}

    def with_calls(self, turn: Turn, written: str, tools: Sequence[ToolSpec]) -> Turn:
        """What stands in the reasoning or in answer tags is no call."""
        response = _ANSWER.sub("", read_completion(turn.text, starts_in_reasoning=turn.opened).response)
        calls = []
        for index, piece in enumerate(_CALL.split(response)):
            calls += [_call_in_tags(piece)] if index % 2 else _fenced_calls(piece, tools)
        return replace(turn, calls=calls)

    def stand_in(self, tool: str) -> Turn:
        return Turn(LANDMARK)


def _with_its_opening(turn: Turn) -> str:
    return f"<think>{turn.text}" if turn.opened else turn.text


def _with_description(prompt: Messages, tools: Sequence[ToolSpec]) -> Messages:
    """Add to the first message, since some templates take no system message."""
    if not tools:
        return prompt
    first, *others = prompt
    parts = [message_text(first), _describe(tools)]
    if first["role"] != "system":
        parts.reverse()
    return [{**first, "content": "\n\n".join(parts)}, *others]


def _describe(tools: Sequence[ToolSpec]) -> str:
    lines = [f"To run code, write a ```{tool.fence} block. You will see its output." for tool in tools if tool.fence]
    functions = [json.dumps(tool.schema["function"], ensure_ascii=False) for tool in tools if not tool.fence]
    if functions:
        lines += ["You have these tools:", *functions, f"To call one, write {_CALL_FORM}. You will see its output."]
    return "\n".join([*lines, "A reply with no call is your final answer."])


def written_plainly(call: ToolCall, tool: ToolSpec | None) -> str:
    if tool and tool.fence and len(call.arguments) == 1:
        (code,) = call.arguments.values()
        return fenced(str(code), tool.fence)
    return f"<tool_call>{json.dumps(call.as_json()['function'], ensure_ascii=False)}</tool_call>"


def _call_in_tags(text: str) -> ToolCall:
    try:
        return ToolCall.from_json(json.loads(text, strict=False))
    except (ValueError, RecursionError) as error:
        return ToolCall.malformed(f"the call is not valid JSON ({error}). Write {_CALL_FORM}")


def _fenced_calls(text: str, tools: Sequence[ToolSpec]) -> list[ToolCall]:
    """The end of the turn closes a block that is still open."""
    calls = []
    for block in code_blocks(f"{text}\n```"):
        for tool in tools:
            if tool.fence == block.language:
                (parameter,) = tool.parameters
                calls.append(ToolCall(tool.name, {parameter: block.code.rstrip()}))
    return calls


def messages_with_calls(conversation: Conversation, arguments_as_text: bool) -> Messages:
    """Return the conversation with its calls and results in fields of their own, as OpenAI's protocol has them."""
    assert not isinstance(conversation.prompt, str)
    messages = list(conversation.prompt)
    unanswered: list[str] = []
    for turn in conversation.turns:
        message: dict[str, Any] = {"role": turn.role, "content": before_its_calls(turn)}
        for number, call in enumerate(turn.calls):
            call_id = call.id or f"call{len(messages) % 1000:03}{number % 100:02}"  # Mistral wants 9 characters.
            arguments = json.dumps(call.arguments) if arguments_as_text else call.arguments
            as_json = {"id": call_id, **replace(call, arguments=arguments).as_json()}  # type: ignore[arg-type]
            message.setdefault("tool_calls", []).append(as_json)
            unanswered.append(call_id)
        if turn.role == "tool":
            message |= {"name": turn.tool, "tool_call_id": unanswered.pop(0) if unanswered else "call00000"}
        messages.append(message)
    return messages


def before_its_calls(turn: Turn) -> str:
    """Calls that were read from the text would otherwise be shown twice. A malformed one stays as it was written."""
    text = _with_its_opening(turn)
    if not turn.calls or any(call.fault or call.id for call in turn.calls):
        return text
    response = text.rfind("</think>") + 1
    opening = CALL_OPENING.search(text, response) or _FENCED_CALL.search(text, response)
    return text[: opening.start()].rstrip() if opening else text
