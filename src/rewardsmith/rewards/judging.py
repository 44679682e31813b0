"""The base class of a reward that asks a judge: where that runs, its limits, and the verdicts that are kept."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, PositiveFloat, PositiveInt, PrivateAttr, field_validator, model_validator

from rewardsmith.cache import key_of
from rewardsmith.errors import InputError
from rewardsmith.judges.questions import Question
from rewardsmith.judges.store import VerdictStore
from rewardsmith.judges.verdicts import Judge, Verdict
from rewardsmith.options import locate
from rewardsmith.rewards.base import Reward
from rewardsmith.rewards.context import Context


@dataclass
class _Memory:
    """What a reward and its copies have asked so far."""

    stores: dict[Path | None, VerdictStore] = field(default_factory=dict)
    calls: int = 0


class JudgeReward(Reward):
    """A reward that asks a language model yes-or-no questions."""

    speed_options: ClassVar[set[str]] = {
        "endpoint", "api_key_env", "concurrency", "requests_per_minute", "timeout_s", "device",
    }  # fmt: skip

    model: str
    """The judge model: its name at `endpoint`. Without an endpoint, a Hub id or a folder."""
    endpoint: str | None = None
    """An OpenAI-compatible server, such as http://host:8000/v1. Default: run the judge in this process."""
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the endpoint's key."""
    concurrency: PositiveInt = 64
    """The most requests in flight, summed over all ranks. Each rank is allowed at least one."""
    requests_per_minute: PositiveFloat | None = None
    """The most requests per minute, summed over all ranks."""
    timeout_s: PositiveFloat = 180
    """Seconds to wait for a reply. No retry starts later than this after the first try."""
    max_tokens: PositiveInt = 1024
    """The most tokens in the judge's reply. Raise it for a reasoning model."""
    generation_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Further fields of each request, such as reasoning_effort. The temperature is 0 unless it is set here."""
    device: str | None = None
    """Where a local judge runs. Default: the rank's GPU, or else the CPU."""

    _memory: _Memory = PrivateAttr(default_factory=_Memory)

    @model_validator(mode="before")
    @classmethod
    def _find_a_local_model(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """A served model's name is sent as it is, even if a folder here has that name."""
        if keys.get("endpoint") or "model" not in keys:
            return keys
        return {**keys, "model": locate(keys["model"])}

    @field_validator("endpoint")
    @classmethod
    def _is_an_address(cls, endpoint: str | None) -> str | None:
        if endpoint is not None and not endpoint.startswith(("http://", "https://")):
            raise ValueError("it is not an http or https address. Write it like http://localhost:8000/v1.")
        return endpoint

    @property
    def resource(self) -> str | None:
        """Rewards with one endpoint take turns. A local judge stays on the thread that has the rank's GPU."""
        return self.endpoint

    @property
    def is_slow(self) -> bool:
        return bool(self.endpoint)

    @property
    def is_reentrant(self) -> bool:
        return True  # All calls share the limit of `concurrency`.

    @property
    def calls_made(self) -> int:
        return self._memory.calls

    def prepare(self) -> None:
        if self.endpoint and self.api_key_env != "OPENAI_API_KEY" and not os.environ.get(self.api_key_env):
            raise InputError(f"api_key_env names {self.api_key_env}, which is not set. Export the key in it.")
        self._judge()

    def verdicts(self, questions: Sequence[Question], context: Context) -> dict[Question, Verdict]:
        """Ask each distinct question once, unless its verdict is kept from before."""
        folder = context.run_folder and context.run_folder / "verdicts"
        store = self._memory.stores.setdefault(folder, VerdictStore(folder))
        store.read_new_lines()
        judge = self.model, bool(self.endpoint), self.generation_kwargs
        keys = {question: key_of(judge, question.text) for question in questions}
        verdicts = {question: kept for question, key in keys.items() if (kept := store.get(key))}

        def keep(question: Question, verdict: Verdict) -> None:
            verdicts[question] = verdict
            if verdict.is_decided:
                store.add(keys[question], verdict)

        new = [question for question in keys if question not in verdicts]
        if new:
            self._memory.calls += len(new)
            self._judge().ask(new, keep)
        return verdicts

    def _judge(self) -> Judge:
        if not self.endpoint:
            from rewardsmith.judges.local import LocalJudge

            return LocalJudge(self.model, self.device)
        ranks = int(os.environ.get("WORLD_SIZE") or 1)
        concurrency = max(self.concurrency // ranks, 1)
        rate = self.requests_per_minute and self.requests_per_minute / ranks
        request = {"model": self.model, "temperature": 0, "max_tokens": self.max_tokens} | self.generation_kwargs
        return _served_judge(self.endpoint, self.api_key_env, json.dumps(request), concurrency, rate, self.timeout_s)


@cache
def _served_judge(
    url: str, key_variable: str, request: str, concurrency: int, rate: float | None, timeout_s: float
) -> Judge:
    """Rewards with the same judge and the same limits share those limits."""
    from rewardsmith.judges.served import Limits, ServedJudge

    return ServedJudge(url, key_variable, json.loads(request), Limits(concurrency, rate, timeout_s))
