"""The types that every command shares: a problem, the turns that are taken on it, and the episode that results.

    Problem -> (Policy + Environment) -> Episode -> (Signal) -> Rollout

`rollouts/` holds the loop that joins them.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Protocol, Self

from rewardsmith.answers.completion import Completion, Layout, Messages, message_text, read_completion
from rewardsmith.answers.evidence import GoldColumn
from rewardsmith.errors import Unavailable

Prompt = str | Messages
Status = Literal["finished", "out of tokens", "out of turns", "failed"]

TRL_MAX_COMPLETION_LENGTH = 512
"""The limit where a recipe sets none."""
STOP_STRING_KEYS = ("stop_strings", "stop")
"""Under `generation_kwargs`, transformers' name for them and vLLM's."""


class Row(dict[str, Any]):
    """The cells of a table's row. `survey` says what the golds in one of that table's columns have in common."""

    def __init__(self, cells: Mapping[str, Any], survey: Callable[[str], GoldColumn]) -> None:
        super().__init__(cells)
        self.survey = survey


@dataclass(frozen=True)
class Problem:
    """What the model is asked, with the data set row that the rewards read."""

    id: str
    """The source's number, its split and the row's number, as in 0/train/17."""
    prompt: Prompt
    """It is empty for a completion that a user gave without its prompt."""
    row: Mapping[str, Any]
    task: str | None = None
    place: str = ""
    """Where a user finds the row, as in "train.jsonl, line 18"."""


@dataclass(frozen=True)
class TokenCount(Sequence[int]):
    """Stands in for token ids of which only the number is known. A reward that reads one leaves its row ungraded."""

    tokens: int
    why: str

    def __len__(self) -> int:
        return self.tokens

    def __getitem__(self, index: Any) -> Any:
        raise Unavailable(f"{self.why}, only their number")


@dataclass(frozen=True)
class Trace:
    """What training needs to know about how a turn was sampled."""

    prompt_ids: Sequence[int]
    logprobs: Sequence[float] | None = None
    """The log-probability of each token under the engine that sampled it. Only vLLM gives them."""
    candidates: Sequence[Sequence[int]] | None = None
    """For each token, the ids that top-k and top-p left to choose from. TRL calls this the sampling mask."""

    def first(self, tokens: int) -> "Trace":
        """Return the trace of the turn's first so many tokens."""
        logprobs = self.logprobs and self.logprobs[:tokens]
        return Trace(self.prompt_ids, logprobs, self.candidates and self.candidates[:tokens])


@dataclass(frozen=True)
class Turn:
    """One message of an episode, by the model or by its environment."""

    text: str
    role: str = "assistant"
    finished: bool = True
    """False if the length limit cut the turn off."""
    opened: bool = False
    """True if the prompt ended in `<think>`, so that the text begins inside the reasoning."""
    token_ids: Sequence[int] | None = None
    trace: Trace | None = None
    parsed: Mapping[str, Any] | None = None
    """The message as a user's trainer or file gave it, perhaps with reasoning and tool calls in fields of their own."""

    @property
    def message(self) -> Mapping[str, Any]:
        return self.parsed or {"role": self.role, "content": self.text}


@dataclass(frozen=True)
class Episode:
    """One attempt at a problem. At least one of its turns is the model's."""

    problem: Problem
    turns: Sequence[Turn]
    layout: Layout
    group: Hashable
    """Equal for the episodes that are compared with each other."""
    is_chat: bool
    """Whether a user's function gets the turns as messages, or else as text."""
    out_of_turns: bool = False
    failure: str | None = None
    """Why it could not be played, through no fault of the model's. Such an episode is left ungraded."""

    @classmethod
    def of(cls, problem: Problem, turns: Sequence[Turn], layout: Layout, group: Hashable) -> Self:
        """Build an episode that is chat if its prompt is."""
        return cls(problem, turns, layout, group, is_chat=not isinstance(problem.prompt, str))

    @property
    def last_turn(self) -> Turn:
        """The model's last turn. What a tool or an environment said is never the model's answer."""
        for turn in reversed(self.turns):
            if turn.role == "assistant":
                return turn
        raise AssertionError("an episode has a turn of the model's")

    @cached_property
    def completion(self) -> Completion:
        """The model's last turn, split into its reasoning and its response."""
        turn = self.last_turn
        return read_completion(turn.text, starts_in_reasoning=turn.opened, finished=turn.finished, layout=self.layout)

    @property
    def status(self) -> Status:
        if self.failure:
            return "failed"
        if not self.last_turn.finished:
            return "out of tokens"
        return "out of turns" if self.out_of_turns else "finished"

    @property
    def row(self) -> Mapping[str, Any]:
        return self.problem.row

    @property
    def output(self) -> str | Messages:
        """The turns in the form that a TRL reward function expects."""
        if self.is_chat:
            return [turn.message for turn in self.turns]
        return self.last_turn.text

    @property
    def token_ids(self) -> Sequence[int] | None:
        """The tokens that the model wrote, over all of its turns."""
        known = [turn.token_ids for turn in self.turns if turn.token_ids is not None]
        if not known:
            return None
        if len(known) == 1:
            return known[0]
        if any(isinstance(ids, TokenCount) for ids in known):
            return TokenCount(sum(map(len, known)), "a turn has no token ids")
        return [token for ids in known for token in ids]

    @property
    def tokens(self) -> int:
        ids = self.token_ids
        assert ids is not None, "the signal checks for token ids before it grades"
        return len(ids)

    def with_turn(self, turn: Turn) -> Self:
        """Return another attempt at the same problem, which consists of this one turn."""
        return replace(self, turns=[turn])

    def with_row(self, row: Mapping[str, Any]) -> Self:
        return replace(self, problem=replace(self.problem, row=row))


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


class Policy(Protocol):
    """A model that takes turns: the one in training, a saved one, or one behind a server."""

    @property
    def capacity(self) -> int:
        """The most turns that it can work on at once."""

    def generate(self, prompts: Sequence[Prompt], greedy: bool) -> list[Future[Turn]]:
        """Start one turn after each prompt. A server finishes them one by one, and a local model all together."""


class Environment(Protocol):
    """What answers the model within one episode. It sees messages, and never tokens."""

    def reset(self, problem: Problem) -> Prompt:
        """Return what the model is shown first."""

    def step(self, turn: Turn) -> Sequence[Turn]:
        """Return the replies to a turn of the model's. No reply ends the episode."""

    def close(self) -> None:
        """Release what the episode held."""


def stop_strings_in(generation_kwargs: Mapping[str, Any] | None) -> tuple[str, ...]:
    """Each key may hold one string or a list."""
    found: list[Any] = []
    for key in STOP_STRING_KEYS:
        value = (generation_kwargs or {}).get(key)
        found += value if isinstance(value, list) else [value]
    return tuple(str(stop) for stop in found if stop not in (None, ""))


def prompt_text(prompt: Prompt) -> str:
    """Return all the text of a prompt, without its roles."""
    return prompt if isinstance(prompt, str) else "\n".join(map(message_text, prompt))


def already_generated(turns: Sequence[Turn]) -> list[Future[Turn]]:
    """Wrap the turns of a policy that generates a whole batch before it returns."""
    futures: list[Future[Turn]] = [Future() for _ in turns]
    for future, turn in zip(futures, turns, strict=True):
        future.set_result(turn)
    return futures
