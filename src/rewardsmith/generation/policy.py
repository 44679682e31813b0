"""What the episode loop asks of a model, and how a turn is sampled."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from rewardsmith.episodes import Conversation, Turn

TRL_MAX_COMPLETION_LENGTH = 512
"""The limit where a recipe sets none."""
STOP_STRING_KEYS = ("stop_strings", "stop")
"""Under `generation_kwargs`, transformers' name for them and vLLM's."""


@dataclass(frozen=True)
class TurnRequest:
    """Asks for the model's next turn. The policy gives `turn` its result, or a PromptTooLongError."""

    conversation: Conversation
    turn: Future[Turn] = field(default_factory=Future)


class Policy(Protocol):
    """A model that takes turns: the one in training, a saved one, or one behind a server."""

    @property
    def capacity(self) -> int:
        """The most turns that it can work on at once."""

    @property
    def works_in_batches(self) -> bool:
        """Whether `generate` returns only when all its turns are done. If not, it returns at once."""

    def generate(self, requests: Sequence[TurnRequest], greedy: bool) -> None:
        """Answer each request as soon as its own turn is done. There may be none, while tools are running."""

    def rest(self) -> None:
        """Called whenever no episode is being played."""


@dataclass(frozen=True)
class Sampling:
    """How a turn is sampled. The fields are TRL's keys of the same names."""

    max_completion_length: int | None
    temperature: float
    top_p: float
    top_k: int | None
    min_p: float | None
    repetition_penalty: float = 1.0
    generation_kwargs: Mapping[str, Any] | None = None
    """Further options for the engine, which override the others."""

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> Self:
        return cls(**{name: keys[name] for name in cls.__dataclass_fields__ if name in keys})

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return stop_strings_in(self.generation_kwargs)

    @property
    def is_greedy(self) -> bool:
        """Whether the recipe itself leaves nothing to chance."""
        options = {"top_k": self.top_k, "temperature": self.temperature, **(self.generation_kwargs or {})}
        return options["top_k"] == 1 or options["temperature"] == 0 or options.get("do_sample") is False


def stop_strings_in(generation_kwargs: Mapping[str, Any] | None) -> tuple[str, ...]:
    """Each key may hold one string or a list."""
    found: list[Any] = []
    for key in STOP_STRING_KEYS:
        value = (generation_kwargs or {}).get(key)
        found += value if isinstance(value, list) else [value]
    return tuple(str(stop) for stop in found if stop not in (None, ""))
