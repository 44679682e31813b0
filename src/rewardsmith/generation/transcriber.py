"""Turn a conversation into the token ids that the model continues, and the ids that it writes into a turn.

An episode's ids only ever grow: each context is the one before, the model's turn as it was sampled, and the replies.
Nothing is rendered twice, so a template that drops earlier reasoning cannot change what is trained on.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rewardsmith.answers.completion import opens_reasoning
from rewardsmith.episodes import Conversation, Trace, Turn
from rewardsmith.errors import InputError, PromptTooLongError
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.generation.tool_formats import LANDMARK, PlainFormat, ToolFormat

_SEAM = "\uffff"
"""Unicode keeps this character for a program's own use. The text on either side of it is encoded apart."""
_TOKENS_OF_AN_OPENING = 8
_USUAL_CONTROL_TOKEN = r"<[|｜][^<>\s]{1,40}>|</?(?:s|bos|eos|think|tool_\w+|\w+_of_turn)>|\[/?(?:INST|TOOL_[A-Z]+)\]"


@dataclass(frozen=True)
class Context:
    """What an engine is to continue."""

    ids: list[int]
    max_tokens: int | None
    shortfall: str | None = None
    """Set if the prompt alone leaves less room than a turn is due. Being cut off is then not the model's doing."""


@dataclass(frozen=True)
class Transcriber:
    tokenizer: ChatTokenizer

    @cached_property
    def tool_format(self) -> ToolFormat:
        """Finding the template's own format imports TRL, so only a conversation with tools asks for this."""
        from rewardsmith.generation.local.template_format import template_format

        return template_format(self.tokenizer) or PlainFormat()

    def format_of(self, conversation: Conversation) -> ToolFormat:
        return self.tool_format if conversation.tools else PlainFormat()

    def context(self, conversation: Conversation, max_tokens: int | None, positions: int | None) -> Context:
        """`max_tokens` is for a conversation with no limit of its own. Raise PromptTooLongError if there is no room."""
        ids = self._ids(conversation)
        due = conversation.tokens_left or max_tokens
        limits = [due, positions and positions - len(ids)]
        if conversation.max_length and conversation.turns:
            prompt_length = len(_trace_of(conversation.models_turns[0]).prompt_ids)
            limits.append(prompt_length + conversation.max_length - len(ids))
        room = min((limit for limit in limits if limit is not None), default=None)
        if room == due:
            return Context(ids, room)
        assert room is not None
        cause = f"it has {len(ids):,} tokens, and the model {positions or 0:,} positions"
        if room <= 0:
            raise PromptTooLongError(cause)
        return Context(ids, room, shortfall=None if conversation.turns else cause)

    def turn(self, conversation: Conversation, ids: Sequence[int], trace: Trace) -> Turn:
        """Read the ids that the model wrote after the trace's. A turn that was cut off makes no call."""
        opened = opens_reasoning(self.tokenizer.text_with_all_tokens(trace.prompt_ids[-_TOKENS_OF_AN_OPENING:]))
        turn = self.tokenizer.read(ids, opened, trace)
        if not (conversation.tools and turn.finished):
            return turn
        written = self.tokenizer.text_with_all_tokens(turn.token_ids or ())
        return self.tool_format.with_calls(turn, written, conversation.tools)

    def _ids(self, conversation: Conversation) -> list[int]:
        if not conversation.turns:
            tool_format = self.format_of(conversation)
            prompt = tool_format.messages(conversation) if conversation.tools else conversation.prompt
            return self.tokenizer.prompt_ids(prompt, **tool_format.template_options(conversation.tools))
        last = conversation.models_turns[-1]
        return [*_trace_of(last).prompt_ids, *(last.token_ids or ()), *self._reply_ids(conversation, last)]

    def _reply_ids(self, conversation: Conversation, last: Turn) -> list[int]:
        """Return what the template puts between the end of the model's turn and the start of its next."""
        stand_in = Turn(LANDMARK)
        if last.calls:
            stand_in = self.format_of(conversation).stand_in(last.calls[0].name)
        replies = [replace(reply, text=self._with_seams(reply.text)) for reply in conversation.replies]
        ended = self._ids_from_the_landmark(conversation, [stand_in], add_generation_prompt=False)
        continued = self._ids_from_the_landmark(conversation, [stand_in, *replies], add_generation_prompt=True)

        end = next((index for index, token in enumerate(ended) if token != continued[index]), len(ended))
        written = last.token_ids or ()
        has_an_end_token = self.tokenizer.finished(written)
        if has_an_end_token and written[-1] in continued[: end + 1]:  # GLM stops on the token that opens the reply.
            return continued[continued.index(written[-1]) + 1 :]

        # The model has stopped on another token than the template's, or at a stop string.
        while not self.tokenizer.text_with_all_tokens(continued[end - 1 : end]).strip():
            end -= 1
        if not has_an_end_token and self.tokenizer.finished(continued[:end]):
            end -= 1
        return continued[end:]

    def _ids_from_the_landmark(
        self, conversation: Conversation, turns: Sequence[Turn], add_generation_prompt: bool
    ) -> list[int]:
        sketch = Conversation([{"role": "user", "content": "?"}], turns)
        messages = self.format_of(conversation).messages(sketch)
        text = self.tokenizer.render(messages, add_generation_prompt=add_generation_prompt)
        if LANDMARK not in text:
            raise InputError("the chat template drops the model's earlier turns. Set chat_template.")
        pieces = text[text.index(LANDMARK) :].split(_SEAM)
        return [token for piece in pieces for token in self.tokenizer.encode(piece)]

    def _with_seams(self, text: str) -> str:
        return self._control_token.sub(lambda token: f"{token[0][0]}{_SEAM}{token[0][1:]}", text)

    @cached_property
    def _control_token(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self.tokenizer.control_tokens)) or "(?!)")


def defused(text: str, tokenizer: ChatTokenizer | None) -> str:
    """For a server that tokenizes by itself, put an invisible space inside whatever may be a control token there."""
    known = tokenizer.control_tokens if tokenizer else []
    pattern = "|".join([_USUAL_CONTROL_TOKEN, *(re.escape(token) for token in known if token in text)])
    return re.sub(pattern, lambda token: f"{token[0][0]}\u200b{token[0][1:]}", text)


def _trace_of(turn: Turn) -> Trace:
    assert turn.trace, "a policy that works on ids gives each turn a trace"
    return turn.trace
