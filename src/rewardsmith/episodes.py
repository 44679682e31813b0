"""The types that every command shares: a problem, the turns that are taken on it, and the episode that results.

    Problem -> (Policy + Environment) -> Episode -> (Signal) -> Rollout

`generation/policy.py` and `environments/` hold the model's side and the environment's, and `rollouts/` the loop
that joins them.
"""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from rewardsmith.answers.completion import Completion, Layout, Messages, message_text, read_completion
from rewardsmith.answers.evidence import GoldColumn
from rewardsmith.errors import Unavailable

Prompt = str | Messages
Status = Literal["finished", "out of tokens", "out of turns", "out of calls", "out of time", "failed"]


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
    source: int = 0
    """The position of its data source in the recipe, which decides its tools and its environment."""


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
    memory: Any = field(default=None, compare=False, repr=False)
    """What our decoder keeps until the episode's next turn, so that it need not read the history again."""

    def first(self, tokens: int) -> "Trace":
        """Return the trace of the turn's first so many tokens."""
        logprobs = self.logprobs and self.logprobs[:tokens]
        return replace(self, logprobs=logprobs, candidates=self.candidates and self.candidates[:tokens])


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any]
    id: str | None = None
    """A server's name for the call, which the result must repeat."""
    fault: str | None = None
    """Why the call cannot be read. It then has the name "unknown"."""

    @classmethod
    def malformed(cls, fault: str) -> Self:
        return cls("unknown", {}, fault=fault)

    @classmethod
    def from_json(cls, call: Any) -> Self:
        """Read a call as chat messages hold it. Its arguments may be JSON text, as they are in OpenAI's protocol."""
        if not isinstance(call, Mapping):
            return cls.malformed("a call must be a JSON object with `name` and `arguments`")
        function = call["function"] if isinstance(call.get("function"), Mapping) else call
        arguments = function.get("arguments") or function.get("parameters") or {}
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments)
        if not isinstance(function.get("name"), str):
            return cls.malformed("the call has no `name`")
        if not isinstance(arguments, Mapping):
            return replace(cls.malformed("the call's `arguments` must be a JSON object"), id=call.get("id"))
        return cls(function["name"], arguments, call.get("id"))

    def as_json(self) -> dict[str, Any]:
        return {"type": "function", "function": {"name": self.name, "arguments": self.arguments}}


@dataclass(frozen=True)
class Turn:
    """One message of an episode, by the model or by its environment."""

    text: str
    role: str = "assistant"
    """A tool's result has the role "tool", and an environment's observation "user"."""
    finished: bool = True
    """False if the length limit cut the turn off."""
    opened: bool = False
    """True if the prompt ended in `<think>`, so that the text begins inside the reasoning."""
    token_ids: Sequence[int] | None = None
    trace: Trace | None = None
    parsed: Mapping[str, Any] | None = None
    """The message as a user's trainer or file gave it, perhaps with reasoning and tool calls in fields of their own."""
    calls: Sequence[ToolCall] = ()
    """The calls that the model makes in this turn. A turn that has any gives no answer."""
    tool: str | None = None
    """The name of the tool whose result this is."""
    is_error: bool = False
    """The tool or the environment reports an error."""

    @property
    def message(self) -> Mapping[str, Any]:
        """The turn as TRL gives it to a reward function."""
        if self.parsed:
            return self.parsed
        message: dict[str, Any] = {"role": self.role, "content": self.text}
        if self.calls:
            message["tool_calls"] = [call.as_json() for call in self.calls]
        if self.tool:
            message["name"] = self.tool
        if self.is_error:
            message["is_error"] = True
        return message

    @classmethod
    def from_message(cls, message: Mapping[str, Any]) -> Self:
        """Reverse `message`."""
        role = message.get("role", "assistant")
        text = read_completion([{**message, "tool_calls": None}]).text if role == "assistant" else message_text(message)
        calls = tuple(map(ToolCall.from_json, message.get("tool_calls") or ()))
        return cls(text, role, calls=calls, tool=message.get("name"), is_error=bool(message.get("is_error")))


@dataclass(frozen=True)
class Payment:
    """The reward that an episode's environment gave."""

    amount: float | None
    """None if the environment failed to say."""
    why: str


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
    stopped: Status | None = None
    """The limit that ended it. None if it is a task of one turn, and "finished" if it reached no limit."""
    failure: str | None = None
    """Why it could not be played, through no fault of the model's. Such an episode is left ungraded."""
    fails_its_group: bool = False
    """Its failure leaves the rest of its group ungraded too."""
    payment: Payment | None = None
    instance: Any = field(default=None, compare=False)
    """The object of the user's environment class, which a reward function may read. It is dropped after grading."""
    close: Callable[[], None] | None = field(default=None, compare=False)
    """Closes that object. Whoever grades the episode calls this."""

    @classmethod
    def of(cls, problem: Problem, turns: Sequence[Turn], layout: Layout, group: Hashable) -> Self:
        """Build an episode that is chat if its prompt is."""
        return cls(problem, turns, layout, group, is_chat=not isinstance(problem.prompt, str))

    @property
    def last_turn(self) -> Turn:
        """The model's last turn. What a tool or an environment said is never the model's answer."""
        return self.turns[last_of_the_model(self.turns)]

    @cached_property
    def completion(self) -> Completion:
        """The model's last turn, split into its reasoning and its response."""
        turn = self.last_turn
        read = read_completion(turn.text, starts_in_reasoning=turn.opened, finished=turn.finished, layout=self.layout)
        return replace(read, response="") if turn.calls else read

    @property
    def status(self) -> Status:
        if self.failure:
            return "failed"
        if not self.last_turn.finished:
            return "out of tokens"
        return self.stopped or "finished"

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

    def to_send(self) -> Self:
        """Return the episode without what only grading reads, for another process."""
        return self.with_row({}).without_object()

    def without_traces(self) -> Self:
        """The traces are large, and only training on the episode needs them."""
        return replace(self, turns=[replace(turn, trace=None) for turn in self.turns])

    def without_object(self) -> Self:
        return replace(self, instance=None, close=None)


@dataclass(frozen=True)
class ToolSpec:
    """What the model is told about a tool."""

    schema: Mapping[str, Any]
    """Its name, description and parameters, as a chat template takes them."""
    fence: str | None = None
    """Where the template has no format for calls, a code block in this language calls it."""

    @property
    def name(self) -> str:
        return str(self.schema["function"]["name"])

    @property
    def parameters(self) -> Mapping[str, Any]:
        return dict(self.schema["function"]["parameters"]["properties"])


@dataclass(frozen=True)
class Conversation:
    """An episode so far, which the model is to continue. With only a prompt, it is a task of one turn."""

    prompt: Prompt
    turns: Sequence[Turn] = ()
    tools: Sequence[ToolSpec] = ()
    tokens_left: int | None = None
    """The most that the next turn may have. With None, the policy's own limit applies."""
    max_length: int | None = None
    """The most tokens that may follow the prompt, with those of tools. It is None if no reply can follow."""

    @property
    def models_turns(self) -> list[Turn]:
        return [turn for turn in self.turns if turn.role == "assistant"]

    @property
    def replies(self) -> Sequence[Turn]:
        """What has been said since the model's last turn."""
        return self.turns[last_of_the_model(self.turns) + 1 :]


def last_of_the_model(turns: Sequence[Turn]) -> int:
    """Return the index of the model's last turn."""
    for index in reversed(range(len(turns))):
        if turns[index].role == "assistant":
            return index
    raise AssertionError("an episode has a turn of the model's")


def prompt_text(prompt: Prompt) -> str:
    """Return all the text of a prompt, without its roles."""
    return prompt if isinstance(prompt, str) else "\n".join(map(message_text, prompt))
