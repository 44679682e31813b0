"""Policies for a model behind a server. Each turn is one request, so that no episode waits for another."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import xxhash

from rewardsmith.answers.completion import opens_reasoning, read_completion
from rewardsmith.background import in_background
from rewardsmith.episodes import Conversation, TokenCount, ToolCall, Trace, Turn
from rewardsmith.errors import PromptRefusedError, PromptTooLongError
from rewardsmith.generation.policy import TRL_MAX_COMPLETION_LENGTH, Sampling, TurnRequest
from rewardsmith.generation.stop_strings import for_vllm, through_first_stop, without_stop_strings
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.generation.tool_formats import PlainFormat, ToolFormat, messages_with_calls
from rewardsmith.generation.transcriber import Transcriber, defused

if TYPE_CHECKING:
    from rewardsmith.generation.client import Client

REQUESTS_AT_ONCE = 64

_NEUTRAL_SAMPLING = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
"""Left unset, a server takes these from the model or from its own defaults. Some refuse them."""


@dataclass(frozen=True)
class ServedPolicy:
    """What the two policies share: a request for each turn, with a seed of its own."""

    client: "Client"
    model: str
    sampling: Sampling
    seed: int
    capacity: int
    _asked: Counter[int] = field(default_factory=Counter, init=False)
    """How often each prompt has been sampled, by its hash."""

    works_in_batches = False

    def generate(self, requests: Sequence[TurnRequest], greedy: bool) -> None:
        for request in requests:
            conversation = request.conversation
            in_background(partial(self._turn, conversation, self._next_seed(conversation), greedy), request.turn)

    def rest(self) -> None:
        """It holds nothing between episodes."""

    def _turn(self, conversation: Conversation, seed: int, greedy: bool) -> Turn:
        raise NotImplementedError

    def _next_seed(self, conversation: Conversation) -> int:
        """A seed depends on the text and on which of its samples this is, and not on the order of the requests."""
        text = ascii(conversation.prompt) + "".join(ascii(turn.text) for turn in conversation.turns)
        key = xxhash.xxh3_64_intdigest(text.encode())
        self._asked[key] += 1
        return xxhash.xxh32_intdigest(f"{self.seed}/{key}/{self._asked[key]}".encode()) >> 1

    def _post(
        self, conversation: Conversation, request: Mapping[str, Any], extras: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """A later turn may have whatever room is left in the server's context. A first turn needs its full limit."""
        path = "chat/completions" if "messages" in request else "completions"
        if not conversation.turns:
            reply = self.client.post(path, request, extras)
            _refuse_a_shortened_limit(reply, request)
            return reply
        try:
            return self.client.post(path, request, extras)
        except PromptTooLongError:
            return self.client.post(path, {**request, "max_tokens": None}, extras)

    def _request(self, generation_kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the part of a request that says how to sample. It has vLLM's own keys only if the recipe sets them."""
        sampling = self.sampling
        request: dict[str, Any] = {
            "model": self.model,
            "max_tokens": sampling.max_completion_length or TRL_MAX_COMPLETION_LENGTH,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
        }
        for key, neutral in _NEUTRAL_SAMPLING.items():
            value = getattr(sampling, key)
            if value and value != neutral:
                request[key] = value
        # One seed for every request would make a prompt's samples equal.
        return request | {key: value for key, value in generation_kwargs.items() if key != "seed"}


@dataclass(frozen=True)
class VllmServerPolicy(ServedPolicy):
    """A model on a vLLM server that has its tokenizer. Prompts and replies travel as token ids, as in training."""

    transcriber: Transcriber
    stop_ids: Sequence[int]

    def _turn(self, conversation: Conversation, seed: int, greedy: bool) -> Turn:
        request: dict[str, Any] = {**_NEUTRAL_SAMPLING, "seed": seed}
        request |= {"stop_token_ids": self.stop_ids, "return_token_ids": True}
        request |= self._request(for_vllm(self.sampling.generation_kwargs))
        context = self.transcriber.context(conversation, request["max_tokens"], positions=None)
        request |= {"prompt": context.ids, "max_tokens": context.max_tokens}
        if greedy:
            request["temperature"] = 0.0
        ids = self._post(conversation, request)["choices"][0]["token_ids"]
        return self.transcriber.turn(conversation, ids, Trace(context.ids))


@dataclass(frozen=True)
class EndpointPolicy(ServedPolicy):
    """A model on any OpenAI-compatible server. Prompts travel as text or messages."""

    software: str
    """What `servers.software_of` found."""
    template_options: Mapping[str, Any]
    transcriber: Transcriber | None
    """With the recipe's tokenizer, which need not be the served model's. None if that cannot be had."""
    renders: bool
    """Whether chat prompts are sent as text, because the recipe has a template that the server lacks."""

    @property
    def tokenizer(self) -> ChatTokenizer | None:
        return self.transcriber.tokenizer if self.transcriber else None

    def _turn(self, conversation: Conversation, seed: int, greedy: bool) -> Turn:
        request, extras = self._options()
        extras["seed"] = seed
        request["max_tokens"] = conversation.tokens_left or request["max_tokens"]
        if greedy:
            request["temperature"] = 0.0
        request |= self._input(conversation)
        prompt = conversation.prompt
        if not isinstance(prompt, str) or (self.tokenizer and self.tokenizer.has_start_token(prompt)):
            extras["add_special_tokens"] = False

        reply = self._post_with_tools(conversation, request, extras)
        try:
            return self._read_ids(reply, conversation) or self._read_text(reply, conversation)
        except (LookupError, TypeError, AttributeError):
            raise self.client.error(f"the reply is not a completion: {reply!r:.200}. Check the address.") from None

    def _format_of(self, conversation: Conversation) -> ToolFormat:
        return self.transcriber.format_of(conversation) if self.transcriber else PlainFormat()

    def _input(self, conversation: Conversation) -> dict[str, Any]:
        """Return the part of a request that says what to continue."""
        if self.transcriber and self.software == "vllm" and conversation.turns and conversation.models_turns[-1].trace:
            # The server has shown that it shares our vocabulary, so the episode continues in ids, as in training.
            context = self.transcriber.context(conversation, None, positions=None)
            return {"prompt": context.ids, "max_tokens": context.max_tokens}
        if isinstance(conversation.prompt, str):
            return {"prompt": conversation.prompt}

        turns = [turn if turn.role == "assistant" else self._defused(turn) for turn in conversation.turns]
        conversation = replace(conversation, turns=turns)
        tool_format = self._format_of(conversation)
        tools = tool_format.template_options(conversation.tools)
        if self.tokenizer and self.renders:
            return {"prompt": self.tokenizer.render(tool_format.messages(conversation), **tools)}
        options = {"chat_template_kwargs": self.template_options} if self.template_options else {}
        if tools:
            return {"messages": messages_with_calls(conversation, arguments_as_text=True), **tools, **options}
        return {"messages": tool_format.messages(conversation), **options}

    def _defused(self, reply: Turn) -> Turn:
        return replace(reply, text=defused(reply.text, self.tokenizer))

    def _post_with_tools(
        self, conversation: Conversation, request: dict[str, Any], extras: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Without a parser for calls, vLLM still shows the model its tools if it is told not to look for calls."""
        try:
            return self._post(conversation, request, extras)
        except PromptRefusedError as error:
            if "tools" not in request or "--enable-auto-tool-choice" not in str(error):
                raise
            reply = self._post(conversation, request | {"tool_choice": "none"}, extras)
            if not self._read_ids(reply, conversation):
                raise  # It is another model, whose calls we may not be able to read.
            return reply

    def _options(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the options that the server must take, and those that are dropped if it refuses them."""
        extras: dict[str, Any] = _NEUTRAL_SAMPLING | {"return_token_ids": True, "skip_special_tokens": False}
        if self.software == "vllm":
            return self._request(for_vllm(self.sampling.generation_kwargs)), extras
        # Other servers cut a stop string from the reply without saying so. We cut the reply ourselves.
        request = self._request(without_stop_strings(self.sampling.generation_kwargs))
        if self.software == "llamacpp":
            extras["repeat_penalty"] = request.pop("repetition_penalty", 1.0)
            extras["repeat_last_n"] = -1  # As in transformers, the penalty covers the whole sequence.
            extras["reasoning_format"] = "none"
            extras["preserved_tokens"] = ["<think>", "</think>", "<answer>", "</answer>"]
        return request, extras

    def _read_ids(self, reply: Mapping[str, Any], conversation: Conversation) -> Turn | None:
        """Decode the very tokens that the model wrote, if the server gives them and they are our tokenizer's."""
        choice = reply["choices"][0]
        prompt_ids = reply.get("prompt_token_ids") or choice.get("prompt_token_ids")
        ids = choice.get("token_ids")
        if not (self.transcriber and ids and prompt_ids):
            return None
        is_known = conversation.turns and conversation.models_turns[-1].trace
        if not is_known and (
            conversation.turns or not self.transcriber.tokenizer.recognizes(prompt_ids, conversation.prompt)
        ):
            return None
        turn = self.transcriber.turn(conversation, ids, Trace(prompt_ids))
        reached_a_stop_string = turn.text.endswith(self.sampling.stop_strings)
        return replace(turn, finished=reached_a_stop_string or choice["finish_reason"] != "length")

    def _read_text(self, reply: Mapping[str, Any], conversation: Conversation) -> Turn:
        choice, prompt = reply["choices"][0], conversation.prompt
        message = dict(choice.get("message") or {})
        # Without tools to run, a call is the model's answer.
        calls = message.pop("tool_calls", None) if conversation.tools else None
        text = _as_written(message, has_calls=bool(calls)) if "message" in choice else choice["text"]
        opened = self.tokenizer.starts_in_reasoning(prompt) if self.tokenizer else opens_reasoning(prompt)
        if opened and "message" in choice:
            text = text.removeprefix("<think>")
        finished = choice["finish_reason"] != "length"
        token_ids = self._token_ids(reply, text)

        stopped = through_first_stop(text, self.sampling.stop_strings)
        if stopped is not None:
            if stopped != text and self.tokenizer:
                token_ids = self.tokenizer.encode(stopped)
            text, finished = stopped, True
        turn = Turn(text, finished=finished, opened=opened, token_ids=token_ids)
        if not (conversation.tools and finished):
            return turn
        if calls:
            return replace(turn, calls=[ToolCall.from_json(call) for call in calls])
        return self._format_of(conversation).with_calls(turn, text, conversation.tools)

    def _token_ids(self, reply: Mapping[str, Any], text: str) -> Sequence[int] | None:
        ids: list[int] | None = reply["choices"][0].get("token_ids")
        if ids:
            return ids
        count = (reply.get("usage") or {}).get("completion_tokens")
        if count is not None:
            return TokenCount(count, "the endpoint gives no token ids")
        return self.tokenizer.encode(text) if self.tokenizer else None


def _refuse_a_shortened_limit(reply: Mapping[str, Any], request: Mapping[str, Any]) -> None:
    """A server whose context is nearly full cuts a completion off early. That is no wrong answer of the model's."""
    usage = reply.get("usage")
    if not isinstance(usage, Mapping):
        return
    prompt_tokens, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
    was_cut_off = reply["choices"][0]["finish_reason"] == "length"
    if was_cut_off and prompt_tokens and written is not None and written < request["max_tokens"]:
        raise PromptTooLongError(f"after its {prompt_tokens} tokens, the server had room for only {written}")


def _as_written(message: Mapping[str, Any], has_calls: bool) -> str:
    """Put back the reasoning and the tool calls that a server has moved to fields of their own."""
    text = read_completion([message]).text
    if message.get("content") or message.get("tool_calls") or has_calls:
        return text
    return text.removesuffix("</think>")  # Nothing shows that the model ever closed its reasoning.
