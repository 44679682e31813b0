"""Lay a written conversation out as tokens to fine-tune on, just as if the model had taken its turns itself.

Each of the assistant's turns is rendered as the last of a conversation, where templates keep its reasoning, and is then
joined to what came before as a sampled turn would be.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os.path import commonprefix
from typing import Any, NamedTuple

from rewardsmith.answers.completion import opens_reasoning, read_completion
from rewardsmith.episodes import Conversation, Prompt, ToolSpec, Trace, Turn
from rewardsmith.errors import InputError
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.generation.tool_formats import LANDMARK, PlainFormat, written_plainly
from rewardsmith.generation.transcriber import Transcriber

NO_LOSS = -100
_QUESTION = {"role": "user", "content": "?"}
_TOKENS_OF_CONTEXT = 16


class Example(NamedTuple):
    input_ids: list[int]
    labels: list[int]


class ExampleWriter:
    def __init__(self, tokenizer: ChatTokenizer) -> None:
        self.tokenizer = tokenizer
        self.transcriber = Transcriber(tokenizer)

    def example(
        self, prompt: Prompt, turns: Sequence[Turn], has_loss: Sequence[bool], tools: Sequence[ToolSpec]
    ) -> Example:
        conversation = Conversation(prompt, (), tools)
        ids: list[int] = []
        labels: list[int] = []
        for turn, is_trained in zip(turns, has_loss, strict=True):
            if turn.role == "assistant":
                context = self.transcriber.context(conversation, None, None).ids
                written = self._ids_of(turn, conversation, context)
                labels += [NO_LOSS] * (len(context) - len(labels))
                labels += written if is_trained else [NO_LOSS] * len(written)
                ids = context + written
                turn = replace(turn, token_ids=written, trace=Trace(context))
            conversation = replace(conversation, turns=[*conversation.turns, turn])
        return Example(ids, labels)

    def _ids_of(self, turn: Turn, conversation: Conversation, context: Sequence[int]) -> list[int]:
        """Return the turn's tokens, through the one that ends it."""
        before = self.tokenizer.text_with_all_tokens(context[-_TOKENS_OF_CONTEXT:])
        text = turn.text if isinstance(conversation.prompt, str) else self._as_the_template_writes(turn, conversation)
        if before.rstrip().endswith("</think>") and read_completion(turn.text).reasoning.strip():
            raise InputError(
                "it has reasoning, and the chat template closes <think> itself. Set chat_template_kwargs: "
                "{enable_thinking: true}"
            )
        if opens_reasoning(before) and "</think>" in text:
            text = text.lstrip().removeprefix("<think>")
            text = text.lstrip() if before[-1].isspace() else text
        elif opens_reasoning(before):
            text = f"</think>\n\n{text}"

        # Some tokenizers put a space in front of a text, which a turn that continues its context does not have.
        known, joined = self.tokenizer.encode(before), self.tokenizer.encode(before + text)
        ids = joined[len(known) :] if joined[: len(known)] == known else self.tokenizer.encode(text)
        end = None
        for length in range(len(ids), 0, -1):
            if self.tokenizer.finished(ids[length - 1 : length]):
                end = length
            elif self.tokenizer.text_with_all_tokens(ids[length - 1 : length]).strip():
                break
        return ids[:end] if end else [*ids, self.tokenizer.tokenizer.eos_token_id]

    def _as_the_template_writes(self, turn: Turn, conversation: Conversation) -> str:
        tool_format = self.transcriber.format_of(conversation)
        if isinstance(tool_format, PlainFormat) and turn.calls:
            tools = {tool.name: tool for tool in conversation.tools}
            calls = [written_plainly(call, tools.get(call.name)) for call in turn.calls]
            turn = Turn("\n".join([turn.text, *calls]).lstrip("\n"))
        message = tool_format.messages(Conversation([_QUESTION], [turn]))[-1]
        completion = read_completion(message["content"])
        reasoning = completion.reasoning
        if not reasoning.strip():
            return self._rendered(message)

        # A template may have a place of its own for reasoning, keep it within the content, or drop it.
        if self._has_a_place_for_reasoning:
            return self._rendered({**message, "content": completion.response.lstrip(), **_in_fields(reasoning)})
        written = self._rendered(message)
        if "</think>" in written or "</think>" not in message["content"]:
            return written
        return f"<think>{reasoning}</think>{written}"

    @cached_property
    def _has_a_place_for_reasoning(self) -> bool:
        return LANDMARK in self._rendered({"role": "assistant", "content": "Yes.", **_in_fields(LANDMARK)})

    @cached_property
    def _openings(self) -> list[str]:
        """What may stand before a turn: the prompt for generation, or that without the <think> which it adds."""
        marked = self._after_a_question({"role": "assistant", "content": LANDMARK})
        return [self.tokenizer.render([_QUESTION]), marked.partition(LANDMARK)[0]]

    def _rendered(self, message: Mapping[str, Any]) -> str:
        """Return what the template writes for this message, after the header of the assistant's turn."""
        whole = self._after_a_question(message)
        for opening in self._openings:
            if whole.startswith(opening):
                return whole.removeprefix(opening)
        return whole.removeprefix(commonprefix([whole, self._openings[0]]))  # noqa: RUF071 (These are no paths.)

    def _after_a_question(self, message: Mapping[str, Any]) -> str:
        return self.tokenizer.render([_QUESTION, message], add_generation_prompt=False)


def _in_fields(reasoning: str) -> dict[str, str]:
    """Qwen's templates read the first, and gpt-oss's the second."""
    return {"reasoning_content": reasoning, "thinking": reasoning}
