"""Policies for a model behind a server. Each turn is one request, so that no episode waits for another."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from rewardsmith.answers.completion import opens_reasoning, read_completion
from rewardsmith.episodes import TRL_MAX_COMPLETION_LENGTH, Prompt, Sampling, TokenCount, Turn
from rewardsmith.generation.client import Client
from rewardsmith.generation.tokenizer import ChatTokenizer

REQUESTS_AT_ONCE = 64

_NEUTRAL_SAMPLING = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
"""Left unset, vLLM takes these from the model's generation config. Other servers may refuse them."""


@dataclass(frozen=True)
class EndpointPolicy:
    """A model on any OpenAI-compatible server. Prompts and replies travel as text or messages."""

    client: Client
    model: str
    sampling: Sampling
    template_options: Mapping[str, Any]
    tokenizer: ChatTokenizer | None
    """None if the model's tokenizer cannot be had."""
    renders: bool
    """Whether chat prompts are sent as text, because the recipe has a template that the server lacks."""
    capacity: int = REQUESTS_AT_ONCE

    def generate(self, prompts: Sequence[Prompt], greedy: bool) -> list[Future[Turn]]:
        return [_in_background(partial(self._turn, prompt, greedy)) for prompt in prompts]

    def _turn(self, prompt: Prompt, greedy: bool) -> Turn:
        request = _request(self.model, self.sampling)
        if greedy:
            request["temperature"] = 0.0
        extras = _NEUTRAL_SAMPLING | {"return_token_ids": True}
        if not isinstance(prompt, str):
            extras["add_special_tokens"] = False  # The chat template has added them.

        if isinstance(prompt, str):
            reply = self.client.post("completions", request | {"prompt": prompt}, extras)
        elif self.renders and self.tokenizer:
            reply = self.client.post("completions", request | {"prompt": self.tokenizer.render(prompt)}, extras)
        else:
            if self.template_options:
                request["chat_template_kwargs"] = self.template_options
            reply = self.client.post("chat/completions", request | {"messages": prompt}, extras)

        try:
            return self._read(reply, prompt)
        except (LookupError, TypeError, AttributeError):
            raise self.client.error(f"the reply is not a completion: {reply!r:.200}. Check the address.") from None

    def _read(self, reply: Mapping[str, Any], prompt: Prompt) -> Turn:
        choice = reply["choices"][0]
        if "message" in choice:
            # A server may move the reasoning and the tool calls to fields of their own. This puts them back.
            text = read_completion([choice["message"]]).text
        else:
            text = read_completion(choice["text"]).text
        opened = self.tokenizer.starts_in_reasoning(prompt) if self.tokenizer else opens_reasoning(prompt)
        if opened:
            text = text.removeprefix("<think>")
        finished = choice["finish_reason"] != "length"
        return Turn(text, finished=finished, opened=opened, token_ids=self._token_ids(reply, text))

    def _token_ids(self, reply: Mapping[str, Any], text: str) -> Sequence[int] | None:
        ids: list[int] | None = reply["choices"][0].get("token_ids")
        if ids:
            return ids
        count = (reply.get("usage") or {}).get("completion_tokens")
        if count is not None:
            return TokenCount(count, "the endpoint gives no token ids")
        return self.tokenizer.encode(text) if self.tokenizer else None


@dataclass(frozen=True)
class VllmServerPolicy:
    """A model on a run's own vLLM server. Prompts and replies travel as token ids, just as they do in training."""

    client: Client
    model: str
    sampling: Sampling
    tokenizer: ChatTokenizer
    stop_ids: Sequence[int]
    capacity: int = REQUESTS_AT_ONCE

    def generate(self, prompts: Sequence[Prompt], greedy: bool) -> list[Future[Turn]]:
        return [_in_background(partial(self._turn, prompt, greedy)) for prompt in prompts]

    def _turn(self, prompt: Prompt, greedy: bool) -> Turn:
        request = _NEUTRAL_SAMPLING | _request(self.model, self.sampling)
        request["prompt"] = self.tokenizer.prompt_ids(prompt)
        request["stop_token_ids"] = self.stop_ids
        request["return_token_ids"] = True
        if greedy:
            request["top_k"] = 1
        reply = self.client.post("completions", request)
        return self.tokenizer.turn(prompt, reply["choices"][0]["token_ids"])


def _request(model: str, sampling: Sampling) -> dict[str, Any]:
    """The part of a request that says how to sample. It names vLLM's own keys only where the recipe uses them."""
    request: dict[str, Any] = {
        "model": model,
        "max_tokens": sampling.max_completion_length or TRL_MAX_COMPLETION_LENGTH,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
    }
    for key, neutral in _NEUTRAL_SAMPLING.items():
        value = getattr(sampling, key)
        if value and value != neutral:
            request[key] = value
    return request | dict(sampling.generation_kwargs or {})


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
