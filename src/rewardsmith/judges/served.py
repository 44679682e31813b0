"""A judge behind an OpenAI-compatible server, asked concurrently and within limits."""

import os
import re
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from rewardsmith.answers.completion import message_text
from rewardsmith.errors import EndpointBusyError, EndpointError, PromptRefusedError, PromptTooLongError
from rewardsmith.generation.client import Client, ClientOptions
from rewardsmith.judges.questions import AGAINST_A_REFERENCE, Question, in_a_fence, write_question
from rewardsmith.judges.verdicts import Keeper, Verdict, read_reply
from rewardsmith.redaction import redact_message

BACKOFF_S = (0.1, 0.2, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
"""Seconds to wait before each retry. They start short, because the whole step waits for the last verdict."""

_HARMLESS = write_question(AGAINST_A_REFERENCE, in_a_fence("2"), {"question": "What is 1 + 1?", "reference": "2"})
_FILTERED = re.compile(r"content.?(?:filter|policy|management)|moderation|flagged", re.IGNORECASE)
_ONLY_A_VERDICT = {"structured_outputs": {"choice": ["Verdict: yes", "Verdict: no"]}}
"""vLLM's structured output option, which limits the reply to one of the two verdicts."""


@dataclass(frozen=True)
class Limits:
    """One process's share of the limits on requests to the judge."""

    concurrency: int
    requests_per_minute: float | None
    timeout_s: float


class ServedJudge:
    """A judge behind an OpenAI-compatible server. An instance is safe to share between threads."""

    def __init__(self, url: str, key_variable: str, request: Mapping[str, Any], limits: Limits) -> None:
        """`request` holds the model's name and its sampling parameters."""
        self._request = request
        self._limits = limits
        self._slots = threading.Semaphore(limits.concurrency)
        self._schedule = threading.Lock()
        self._next_start = 0.0
        options = ClientOptions(BACKOFF_S, limits.timeout_s, key_variable, True, self._wait_for_a_turn)
        self._client = Client(url, os.environ.get(key_variable, "").strip(), options=options)

    def ask(self, questions: list[Question], keep: Keeper) -> None:
        outage: list[Verdict] = []

        def settle(question: Question) -> None:
            with self._slots:
                # Once the server is known to be down, waiting for it again with each question could take hours.
                keep(question, outage[0] if outage else self._verdict(question, outage))

        # With more threads than a minute's requests, the last would use up its time in waiting for its turn.
        threads = min(self._limits.concurrency, self._limits.requests_per_minute or self._limits.concurrency)
        pool = ThreadPoolExecutor(max(int(threads), 1))
        try:
            list(pool.map(settle, questions))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _verdict(self, question: Question, outage: list[Verdict]) -> Verdict:
        """Ask one question, and tell an outage from a failure that the response causes.

        After a failure, a harmless question probes the server. If the probe succeeds and the retry fails too, the
        response is the cause.
        """
        try:
            return self._ask_until_readable(question)
        except EndpointError:
            pass
        try:
            if not outage:
                self._call(_HARMLESS.for_a_bare_verdict)
        except EndpointError as error:
            advice = " If it is only slow, lower concurrency or raise timeout_s." if "Timeout" in str(error) else ""
            outage.append(Verdict("outage", f"the judge is down: {error}{advice}"))
        if outage:
            return outage[0]
        try:
            return self._ask_until_readable(question)
        except EndpointBusyError as error:
            return Verdict("outage", f"the judge is busy: {error}")
        except EndpointError as error:
            if outage:
                return outage[0]
            return Verdict("refused", f"the judge fails on this response alone: {error}")

    def _ask_until_readable(self, question: Question) -> Verdict:
        verdict = self._call(question.for_a_reasoned_verdict)
        if verdict.outcome == "unreadable":
            second = self._call(question.for_a_bare_verdict, _ONLY_A_VERDICT)
            prompt_tokens = verdict.prompt_tokens + second.prompt_tokens
            return replace(second, prompt_tokens=prompt_tokens, reply_tokens=verdict.reply_tokens + second.reply_tokens)
        return verdict

    def _call(self, text: str, constraint: Mapping[str, Any] | None = None) -> Verdict:
        request = {"model": self._request["model"], "messages": [{"role": "user", "content": text}]}
        try:
            # Some hosted models refuse `temperature` or `max_tokens`, so those go as extras.
            reply = self._client.post("chat/completions", request, {**self._request, **(constraint or {})})
        except PromptTooLongError as error:
            return Verdict("too long", f"too long for the judge: {error}")
        except PromptRefusedError as error:
            if not _FILTERED.search(str(error)):
                raise
            return Verdict("refused", f"the judge's filter refused it: {error}")
        usage = reply.get("usage") or {}
        return replace(
            _read_choice(reply["choices"][0]),
            prompt_tokens=usage.get("prompt_tokens") or 0,
            reply_tokens=usage.get("completion_tokens") or 0,
        )

    def _wait_for_a_turn(self) -> None:
        """Space the requests evenly, retries included."""
        if not self._limits.requests_per_minute:
            return
        with self._schedule:
            start = max(self._next_start, time.monotonic())
            self._next_start = start + 60 / self._limits.requests_per_minute
        time.sleep(max(start - time.monotonic(), 0))


def _read_choice(choice: Mapping[str, Any]) -> Verdict:
    message = choice.get("message") or {}
    if choice["finish_reason"] == "content_filter" or message.get("refusal"):
        return Verdict("refused", "the judge's filter refused it")
    if choice["finish_reason"] == "length":
        return Verdict("unreadable", "the judge reached max_tokens before its verdict")
    return read_reply(redact_message(message_text(message)))
