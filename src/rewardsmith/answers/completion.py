"""Split a model's output into its reasoning and its response. Every reward reads completions through this."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

Layout = Literal["think_answer", "think"]
Messages = Sequence[Mapping[str, Any]]

TAG = re.compile(r"</?(?:think|answer)>")
# Each model family's marks around its reasoning. gpt-oss has channels, which read "analysis...assistantfinal" once
# their special tokens are dropped.
REASONING_MARK = re.compile(
    r"""
    (?=[<\[◁a]) (?:  # Most characters start no mark, and fail here at once.
      (?P<opens> <(?:seed:)?(?:think|thinking|thought|reasoning)> | \[THINK\] | ◁think▷ | <\|channel>
               | <\|(?:begin_of_thought|START_THINKING)\|> | <\|channel\|>analysis | \Aanalysis(?=.*assistantfinal) )
    | </(?:seed:)?(?:think|thinking|thought|reasoning)> | \[/THINK\] | ◁/think▷ | <channel\|>
    | <\|(?:end_of_thought|END_THINKING)\|> | <\|channel\|>(?:final(?:<\|message\|>)?|commentary) | assistantfinal
    )
    """,
    re.VERBOSE | re.DOTALL,
)
_MAY_HOLD_A_MARK = ("think", "thought", "reasoning>", "THINK", "channel", "assistantfinal")


@dataclass(frozen=True)
class Completion:
    """A model's output, split into its reasoning and its response."""

    text: str
    """The whole output, with the `<think>` in front if the prompt supplied one."""
    reasoning: str
    response: str
    """The text outside the reasoning."""
    finished: bool
    """False when generation was cut off at the length limit."""
    layout: Layout

    @cached_property
    def answer_blocks(self) -> list[str]:
        """The text inside each pair of answer tags. The end of a finished completion closes an open pair."""
        response = self.response + "</answer>" if self.finished else self.response
        pieces = response.split("<answer>")[1:]
        blocks = [piece.partition("</answer>")[0].strip() for piece in pieces if "</answer>" in piece]
        return list(dict.fromkeys(block for block in blocks if block))

    @cached_property
    def answer_text(self) -> str:
        """The answer as free text, for rewards that read all of it. Empty when there is none, or several."""
        if self.answer_blocks:
            return self.answer_blocks[0] if len(self.answer_blocks) == 1 else ""
        return self.plain_response if self.finished else ""

    @property
    def plain_response(self) -> str:
        return TAG.sub("", self.response).strip()


def read_completion(
    output: str | Messages, *, starts_in_reasoning: bool = False, finished: bool = True, layout: Layout = "think_answer"
) -> Completion:
    text = output if isinstance(output, str) else _assistant_text(output)
    if starts_in_reasoning and (isinstance(output, str) or not text.startswith("<think>")):
        text = "<think>" + text
    if not any(map(text.__contains__, _MAY_HOLD_A_MARK)):
        return Completion(text, "", text, finished, layout)
    reasoning: list[str] = []
    response: list[str] = []
    section, position = response, 0
    for mark in REASONING_MARK.finditer(text):
        section.append(text[position : mark.start()])
        if not mark["opens"] and section is response and "<|channel" not in mark[0]:
            # This closes reasoning that was never opened, so all that came before it was reasoning.
            reasoning += response
            response.clear()
        section = reasoning if mark["opens"] else response
        position = mark.end()
    section.append(re.sub(r"<\|(?:return|end)\|>\s*$", "", text[position:]))
    return Completion(text, "\n".join(reasoning), "\n".join(response), finished, layout)


def opens_reasoning(prompt: str | Messages | None) -> bool:
    """Return whether a prompt leaves the model inside `<think>`, as the templates of many reasoning models do."""
    if not prompt:
        return False
    text = prompt if isinstance(prompt, str) else message_text(prompt[-1])
    return text.rstrip().endswith("<think>")


def is_messages(value: object) -> bool:
    return isinstance(value, (list, tuple)) and all(isinstance(item, Mapping) for item in value)


def message_text(message: Mapping[str, Any]) -> str:
    content = message.get("content")
    if not isinstance(content, str) and is_messages(content):
        return "".join(part.get("text") or "" for part in message["content"])
    return "" if content is None else str(content)


def _assistant_text(messages: Messages) -> str:
    """Rebuild the last assistant turn as it was written. Response parsers move reasoning and calls to other fields."""
    turn = next((turn for turn in reversed(messages) if turn.get("role", "assistant") == "assistant"), {})
    reasoning = turn.get("reasoning_content") or turn.get("reasoning") or turn.get("thinking")
    calls = [f"\n<tool_call>{json.dumps(call, default=str)}</tool_call>" for call in turn.get("tool_calls") or ()]
    return (f"<think>{reasoning}</think>" if reasoning else "") + message_text(turn) + "".join(calls)
