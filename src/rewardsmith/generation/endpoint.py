"""Policies for a model behind a server. Each turn is one request, so that no episode waits for another."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import xxhash

from rewardsmith.answers.completion import opens_reasoning, read_completion
from rewardsmith.episodes import TRL_MAX_COMPLETION_LENGTH, Prompt, Sampling, TokenCount, Turn
from rewardsmith.errors import PromptTooLongError
from rewardsmith.generation.stop_strings import for_vllm, through_first_stop, without_stop_strings
from rewardsmith.generation.tokenizer import ChatTokenizer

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

    def generate(self, prompts: Sequence[Prompt], greedy: bool) -> list[Future[Turn]]:
        return [_in_background(partial(self._turn, prompt, self._next_seed(prompt), greedy)) for prompt in prompts]

    def _turn(self, prompt: Prompt, seed: int, greedy: bool) -> Turn:
        raise NotImplementedError

    def _next_seed(self, prompt: Prompt) -> int:
        """A seed depends on the prompt and on which of its samples this is, and not on the order of the requests."""
        key = xxhash.xxh3_64_intdigest(ascii(prompt).encode())
        self._asked[key] += 1
        return xxhash.xxh32_intdigest(f"{self.seed}/{key}/{self._asked[key]}".encode()) >> 1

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

    tokenizer: ChatTokenizer
    stop_ids: Sequence[int]

    def _turn(self, prompt: Prompt, seed: int, greedy: bool) -> Turn:
        request = _NEUTRAL_SAMPLING | {"stop_token_ids": self.stop_ids, "return_token_ids": True, "seed": seed}
        request |= self._request(for_vllm(self.sampling.generation_kwargs))
        request["prompt"] = self.tokenizer.prompt_ids(prompt)
        if greedy:
            request["temperature"] = 0.0
        reply = self.client.post("completions", request)
        _refuse_a_shortened_limit(reply, request)
        return self.tokenizer.turn(prompt, reply["choices"][0]["token_ids"])


@dataclass(frozen=True)
class EndpointPolicy(ServedPolicy):
    """A model on any OpenAI-compatible server. Prompts travel as text or messages."""

    software: str
    """What `servers.software_of` found."""
    template_options: Mapping[str, Any]
    tokenizer: ChatTokenizer | None
    """The recipe's, which need not be the served model's. None if it cannot be had."""
    renders: bool
    """Whether chat prompts are sent as text, because the recipe has a template that the server lacks."""

    def _turn(self, prompt: Prompt, seed: int, greedy: bool) -> Turn:
        request, extras = self._options()
        extras["seed"] = seed
        if greedy:
            request["temperature"] = 0.0
        if self.tokenizer and self.renders:
            request["prompt"] = self.tokenizer.render(prompt)
        elif isinstance(prompt, str):
            request["prompt"] = prompt
        else:
            request["messages"] = prompt
            if self.template_options:
                request["chat_template_kwargs"] = self.template_options
        if not isinstance(prompt, str) or (self.tokenizer and self.tokenizer.has_start_token(prompt)):
            extras["add_special_tokens"] = False

        reply = self.client.post("chat/completions" if "messages" in request else "completions", request, extras)
        try:
            _refuse_a_shortened_limit(reply, request)
            return self._read_ids(reply, prompt) or self._read_text(reply, prompt)
        except (LookupError, TypeError, AttributeError):
            raise self.client.error(f"the reply is not a completion: {reply!r:.200}. Check the address.") from None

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

    def _read_ids(self, reply: Mapping[str, Any], prompt: Prompt) -> Turn | None:
        """Decode the very tokens that the model wrote, if the server gives them and they are our tokenizer's."""
        choice = reply["choices"][0]
        prompt_ids = reply.get("prompt_token_ids") or choice.get("prompt_token_ids")
        ids = choice.get("token_ids")
        if not (self.tokenizer and ids and prompt_ids and self.tokenizer.recognizes(prompt_ids, prompt)):
            return None
        turn = self.tokenizer.turn(self.tokenizer.text_with_all_tokens(prompt_ids), ids)
        reached_a_stop_string = turn.text.endswith(self.sampling.stop_strings)
        return replace(turn, finished=reached_a_stop_string or choice["finish_reason"] != "length")

    def _read_text(self, reply: Mapping[str, Any], prompt: Prompt) -> Turn:
        choice = reply["choices"][0]
        text = _as_written(choice["message"]) if "message" in choice else choice["text"]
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
        return Turn(text, finished=finished, opened=opened, token_ids=token_ids)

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
    usage = reply.get("usage") or {}
    prompt_tokens, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
    was_cut_off = reply["choices"][0]["finish_reason"] == "length"
    if was_cut_off and prompt_tokens and written is not None and written < request["max_tokens"]:
        raise PromptTooLongError(f"after its {prompt_tokens} tokens, the server had room for only {written}")


def _as_written(message: Mapping[str, Any]) -> str:
    """Put back the reasoning and the tool calls that a server has moved to fields of their own."""
    text = read_completion([message]).text
    if message.get("content") or message.get("tool_calls"):
        return text
    return text.removesuffix("</think>")  # Nothing shows that the model ever closed its reasoning.


def _in_background(take_turn: Callable[[], Turn]) -> Future[Turn]:
    """Run on a daemon thread. An executor's threads would keep a failed or interrupted command from exiting."""
    future: Future[Turn] = Future()

    def run() -> None:
        try:
            future.set_result(take_turn())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
