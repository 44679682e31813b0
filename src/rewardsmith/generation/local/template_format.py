"""Find and use a chat template's own format for tool calls. transformers parses it, by one of TRL's descriptions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from trl import chat_template_utils

from rewardsmith.answers.completion import Messages
from rewardsmith.episodes import Conversation, ToolCall, ToolSpec, Turn
from rewardsmith.errors import InputError
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.generation.tool_formats import CALL_OPENING, LANDMARK, messages_with_calls

_NAME = "look_up"
_PARAMETERS = {
    "type": "object",
    "properties": {"key": {"type": "string", "description": "A key."}},
    "required": ["key"],
}
_TOOL = ToolSpec({"type": "function", "function": {"name": _NAME, "description": "Look.", "parameters": _PARAMETERS}})
_QUESTION = "question7f3a"
_RESULT = "result7f3a"
_MISTRALS_CALLS = (
    {
        "open_pattern": r"\[TOOL_CALLS\](?P<name>[\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\]",
        "close_pattern": r"(?=\[TOOL_CALLS\])|</s>",
        "repeats": True,
        "content": "json",
        "transform": {"name": "{name}", "arguments": "{content}"},
    },
    {"open": "[TOOL_CALLS]", "close": "</s>", "content": "json"},
)
"""Its newer and its older format, neither of which TRL describes."""


@dataclass(frozen=True)
class TemplateFormat:
    tokenizer: ChatTokenizer
    response_template: Mapping[str, Any]
    opening: str
    arguments_as_text: bool

    def messages(self, conversation: Conversation) -> Messages:
        return messages_with_calls(conversation, self.arguments_as_text)

    def template_options(self, tools: Sequence[ToolSpec]) -> Mapping[str, Any]:
        return {"tools": [tool.schema for tool in tools]}

    def with_calls(self, turn: Turn, written: str, tools: Sequence[ToolSpec]) -> Turn:
        """What stands in the reasoning is no call."""
        response = ("<think>" * turn.opened + written).rpartition("</think>")[2].partition("<think>")[0]
        fault = "it is incomplete"
        try:
            schemas = [tool.schema for tool in tools]
            parsed = self.tokenizer.tokenizer.parse_response(response, self.response_template, prefix="", tools=schemas)
            calls = [ToolCall.from_json(call) for call in parsed.get("tool_calls") or ()]
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            calls = []
            fault = str(error.__cause__ or error).partition("\n")[0][:200]
        if not calls and self.opening in response:
            calls = [ToolCall.malformed(f"the call cannot be read: {fault}")]
        return replace(turn, calls=calls)

    def stand_in(self, tool: str) -> Turn:
        return _calling(tool)


def template_format(tokenizer: ChatTokenizer) -> TemplateFormat | None:
    """Return None unless the template shows tools, calls and results, and a call that it writes can be read back."""
    for arguments_as_text in (False, True):
        with suppress(InputError, TypeError, ValueError):  # A template may refuse such messages in any way.
            written = _write_a_call(tokenizer, arguments_as_text)
            opening = CALL_OPENING.search(written)
            for response_template in _response_templates(tokenizer) if opening else ():
                assert opening
                found = TemplateFormat(tokenizer, response_template, opening[0], arguments_as_text)
                calls = found.with_calls(Turn(""), written, [_TOOL]).calls
                if [(call.name, call.arguments) for call in calls] == [(_NAME, {"key": LANDMARK})]:
                    return found
    return None


def _calling(tool: str) -> Turn:
    return Turn("", calls=[ToolCall(tool, {"key": LANDMARK})])


def _write_a_call(tokenizer: ChatTokenizer, arguments_as_text: bool) -> str:
    """Return a turn with a call as the template writes it, or "" if the template drops a part of the exchange."""

    def render(*turns: Turn, **options: Any) -> str:
        conversation = Conversation([{"role": "user", "content": _QUESTION}], turns)
        return tokenizer.render(messages_with_calls(conversation, arguments_as_text), **options)

    offers_tools = _NAME in render(tools=[_TOOL.schema])
    shows_results = _RESULT in render(_calling(_NAME), Turn(_RESULT, "tool", tool=_NAME))
    if not (offers_tools and shows_results):
        return ""
    return render(_calling(_NAME), add_generation_prompt=False).partition(_QUESTION)[2]


def _response_templates(tokenizer: ChatTokenizer) -> Iterator[Mapping[str, Any]]:
    """TRL knows a template only by its exact text. Trying each of its descriptions also serves an edited one."""
    declared = getattr(tokenizer.tokenizer, "response_template", None)
    if declared:
        yield declared
    with suppress(ValueError):
        yield chat_template_utils.add_response_schema(copy(tokenizer.tokenizer)).response_template
    for value in vars(chat_template_utils).values():
        if isinstance(value, dict) and "tool_calls" in value.get("fields", ()):
            yield value
    for calls in _MISTRALS_CALLS:
        yield {"start_anchor": "[/INST]", "fields": {"tool_calls": calls, "content": {"content": "text"}}}
