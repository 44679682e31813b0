"""The requests that a local engine works on together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rewardsmith.episodes import Trace
from rewardsmith.errors import PromptTooLongError
from rewardsmith.generation.local.decode import Memory, Start, decode, new_memory
from rewardsmith.generation.policy import TurnRequest
from rewardsmith.generation.transcriber import Context, Transcriber


class Batch:
    """It answers at once the requests that leave no room for a turn. `contexts` holds the others."""

    def __init__(
        self, requests: Sequence[TurnRequest], transcriber: Transcriber, max_tokens: int | None, positions: int | None
    ) -> None:
        """`max_tokens` is the limit for a task of one turn, and `positions` the engine's limit for a whole sequence."""
        self.transcriber = transcriber
        self.requests: list[TurnRequest] = []
        self.contexts: list[Context] = []
        for request in requests:
            is_a_repeat = self.requests and request.conversation == self.requests[-1].conversation
            try:
                if is_a_repeat and not request.conversation.turns:
                    context = self.contexts[-1]
                else:
                    context = transcriber.context(request.conversation, max_tokens, positions)
            except PromptTooLongError as error:
                request.turn.set_exception(error)
            else:
                self.requests.append(request)
                self.contexts.append(context)

    @property
    def max_tokens(self) -> int | None:
        """The limit for an engine that takes only one. `answer` cuts each turn to its own."""
        return max((context.max_tokens for context in self.contexts if context.max_tokens), default=None)

    def answer(self, index: int, ids: Sequence[int], **traced: Any) -> None:
        """Answer a request with the tokens written after its context. `traced` holds fields of their Trace."""
        request, context = self.requests[index], self.contexts[index]
        trace = Trace(context.ids, **traced).first(context.max_tokens or len(ids))
        turn = self.transcriber.turn(request.conversation, ids[: context.max_tokens], trace)
        if context.shortfall and not turn.finished:
            request.turn.set_exception(PromptTooLongError(context.shortfall))
        elif len(turn.token_ids or ()) < len(ids):
            request.turn.set_result(replace(turn, trace=turn.trace and replace(turn.trace, memory=None)))
        else:
            request.turn.set_result(turn)

    def decode(self, model: Any, config: Any, stop_ids: Sequence[int]) -> None:
        """Answer every request by our decoder."""
        if not self.contexts:
            return
        starts = []
        for request, context in zip(self.requests, self.contexts, strict=True):
            assert context.max_tokens, "our decoder is not used without a limit"
            starts.append(Start(context.ids, context.max_tokens, _memory_of(request)))
        for index, ids, memory in decode(model, starts, config, stop_ids, self.transcriber.tokenizer.has_just_stopped):
            self.answer(index, ids, memory=memory)


def _memory_of(request: TurnRequest) -> Memory | None:
    conversation = request.conversation
    if conversation.max_length is None:
        return None
    trace = conversation.models_turns[-1].trace if conversation.turns else None
    return (trace and trace.memory) or new_memory()
