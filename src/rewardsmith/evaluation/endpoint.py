"""A model behind an OpenAI-compatible server, such as vLLM's."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import httpx

from rewardsmith.answers.completion import read_completion
from rewardsmith.data.problems import Problem
from rewardsmith.errors import InputError
from rewardsmith.redaction import redact_message, remember_secrets
from rewardsmith.rewards.base import Sample, TokenCount
from rewardsmith.rewards.function import Reader

BACKOFF_S = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
_LONGEST_PAUSE_S = 120
_TIMEOUT = httpx.Timeout(1800, connect=10)
_ENDINGS = {"stop", "length", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence", "end_turn"}
_PASSING_FAULTS = {408, 409, 429, 500, 502, 503, 504}
# Left unset, vLLM takes these from the model's generation config. Other servers may refuse them.
_NEUTRAL = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0, "return_token_ids": True, "add_special_tokens": False}


@dataclass
class Endpoint:
    url: str
    model: str
    keys: Mapping[str, Any]
    """TRL's keys, with their defaults."""
    reader: Reader
    renders: bool
    """Whether chat prompts are sent as text, because the recipe has a template that the server lacks."""
    completions_at_once: int
    _refused: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if not (parts := re.fullmatch(r"(https?://[^/\s]+)(\S*?)(?:(?:/chat)?/completions)?/?", self.url)):
            raise InputError("--endpoint is not an http or https address. Write it like http://localhost:8000/v1.")
        self.url = parts[1] + (parts[2] or "/v1")

    def sample(self, problems: Sequence[Problem], greedy: bool) -> list[Sample]:
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        limits = httpx.Limits(max_connections=self.completions_at_once)
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        threads = ThreadPoolExecutor(self.completions_at_once)
        try:
            with httpx.Client(base_url=self.url, headers=headers, timeout=_TIMEOUT, limits=limits) as client:
                return list(threads.map(partial(self._complete, client, greedy), problems))
        except (InputError, httpx.InvalidURL) as error:
            remember_secrets({"url": self.url, "api_key": key})
            raise InputError(redact_message(f"{self.url}: {error}")) from None
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _complete(self, client: httpx.Client, greedy: bool, problem: Problem) -> Sample:
        keys, prompt, decoder = self.keys, problem.prompt, self.reader.decoder
        request = _NEUTRAL | {key: keys[key] for key in ("top_k", "min_p", "repetition_penalty") if keys[key]}
        request |= {"model": self.model, "max_tokens": self.reader.context().max_completion_length}
        request |= {"temperature": keys["temperature"], "top_p": keys["top_p"], **(keys["generation_kwargs"] or {})}
        request |= {"temperature": 0.0} if greedy else {}
        if isinstance(prompt, str):
            del request["add_special_tokens"]
            request["prompt"] = prompt
        elif self.renders and decoder:
            request["prompt"] = decoder.render(prompt)
        else:
            request |= {"messages": prompt} | {key: keys[key] for key in ["chat_template_kwargs"] if keys[key]}
        reply = self._post(client, "chat/completions" if "messages" in request else "completions", request, problem)
        try:
            return self._read(reply.json(), problem)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"the reply is not a completion: {reply.text[:200]!r}. Check the address.") from None

    def _post(self, client: httpx.Client, path: str, request: Mapping[str, Any], problem: Problem) -> httpx.Response:
        neutral, pauses = {key for key in _NEUTRAL if request.get(key) == _NEUTRAL[key]}, iter(BACKOFF_S)
        for tries in count(1):
            asked = 0.0
            sent = {key: value for key, value in request.items() if key not in neutral & self._refused}
            try:
                reply = client.post(path, json=sent)
            except httpx.RequestError as error:
                cause = f"{type(error).__name__}: {error}"
            else:
                if reply.is_success and not _was_aborted(reply):
                    return reply
                cause = f"HTTP {reply.status_code}: {' '.join(reply.text.split())[:300]}"
                named = {key for key in neutral & sent.keys() if key in reply.text}
                if reply.status_code in (400, 422) and named:
                    self._refused |= named
                    continue
                if not reply.is_success and reply.status_code not in _PASSING_FAULTS:
                    raise InputError(f"{cause} {_advice(reply.status_code, problem)}")
                asked = float(after) if (after := reply.headers.get("Retry-After", "")).isdecimal() else 0.0
            if (pause := next(pauses, None)) is None:
                raise InputError(f"no completion after {tries} tries ({cause}). Check that the server is running.")
            time.sleep(min(max(pause, asked), _LONGEST_PAUSE_S))
        raise AssertionError

    def _read(self, reply: Mapping[str, Any], problem: Problem) -> Sample:
        choice, prompt, decoder = reply["choices"][0], problem.prompt, self.reader.decoder
        # A server may move the reasoning and the tool calls to fields of their own.
        text = read_completion([choice["message"]]).text if "message" in choice else choice["text"] + ""
        if decoder and decoder.starts_in_reasoning(prompt):
            text = text.removeprefix("<think>")
        ids: Sequence[int] | None = choice.get("token_ids")
        if not ids and (tokens := (reply.get("usage") or {}).get("completion_tokens")) is not None:
            ids = TokenCount(tokens, "the endpoint gives no token ids")
        elif not ids and decoder:
            ids = decoder.encode(text)
        output = text if isinstance(prompt, str) else [{"role": "assistant", "content": text}]
        return self.reader.sample(output, prompt, ids, problem.row(), problem.id, choice["finish_reason"] != "length")


def _was_aborted(reply: httpx.Response) -> bool:
    """A server that gives up half-way, or censors, still answers 200. That text is not the model's answer."""
    reasons = re.findall(r'(?<!\\)"finish_reason":\s*"?(\w*)', reply.text)
    return not _ENDINGS.issuperset(reasons)


def _advice(status: int, problem: Problem) -> str:
    if status in (401, 403):
        return "Set OPENAI_API_KEY to the server's key."
    if status == 404:
        return "Check the address, and that --model is a name that the server knows."
    return f"The prompt was that of {problem.place}."
