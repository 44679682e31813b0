"""The interface of a reward. A new one needs its options, and `grade_one` or `grade`:

class Shouting(Reward):
    '''1 when the response is in capitals, else 0.'''

    type = "shouting"

    def grade_one(self, episode, context):
        return Grade(float(episode.completion.response.isupper()), "checked the letter case")
"""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from rewardsmith.episodes import Episode, Problem, Prompt
from rewardsmith.options import Options
from rewardsmith.rewards.context import Context

Role = Literal["correctness", "shaping"]
Failure = Literal["error", "time-out", "outage", "no score", "out of range", "no verdict"]
"""How a user's function, or a judge, failed to give a score."""
NO_VERDICT = ("unreadable", "too long", "refused")
"""The outcomes in which a judge says nothing about a completion, through that completion's doing."""
Cells = Callable[[str], Iterable[Any]]
"""Gives the cells of a column, in the rows that a reward applies to. They are None if there is no such column."""


@dataclass(frozen=True)
class Grade:
    """An unweighted score and its reason. None means that we could not grade, through no fault of the completion."""

    score: float | None
    why: str
    verdict: str | None = None
    """One of the reward's `verdicts`."""
    failure: Failure | None = None
    """If there is also a score, the completion made the function fail, and counts as wrong whatever the score."""
    extras: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Cells that a user's function adds to TRL's table of completions."""
    wait_s: float = field(default=0.0, compare=False)
    """How long a service that limits its rate has asked a user's function to wait."""


NOT_APPLICABLE = Grade(None, "does not apply to this task")


@dataclass(frozen=True)
class Traits:
    """What the rest of the program must know about how a reward grades."""

    role: Role = "shaping"
    full_marks: float = 1.0
    is_penalty: bool = False
    """A right answer can score below 0."""
    verdicts: tuple[str, ...] = ()
    """Kinds of outcome, whose shares are logged."""
    counts_tokens: bool = False
    compares: Literal["never", "perhaps", "always"] = "never"
    """Whether a score depends on the rest of the group. Unless it never does, the reward is given whole groups. If it
    always does, it is also given the episodes for which its `requires` gate is closed."""
    is_built_in: bool = True
    """False for a user's code, which may raise, and may expect answers in a format that we do not know."""
    is_costly: bool = False
    """A call may be slow or cost money, so the checks try it on a few rows only."""
    judging: Literal["verdicts", "scores"] | None = None
    """A model does the grading, and may be fooled. It gives verdicts, for a score of 0 to 1, or scores of any size."""
    blames_the_completion: bool = False
    """A grade with a `failure` is known to be the completion's doing, so nothing is tried again to find that out."""
    blind_spot: str | None = None
    """What full marks do not prove, and what to do about it. An audit prints it, unless `requires` is set."""
    sees_raw_text: bool = False
    """It gets a completion without the `<think>` that the prompt opened."""
    runs_programs: bool = False
    """Its answers are fenced programs, and its right answers the row's reference solutions."""
    pays_for_layout: bool = False
    """It rewards the tags of the recipe's layout, so the prompt must ask for them."""
    reasoning_steps: int = 0
    """The number of reasoning steps that it needs for full marks."""


@dataclass(frozen=True)
class Columns:
    """The columns of the data that a reward reads."""

    required: Sequence[tuple[str, ...]] = ()
    """The data must have at least one column of each tuple."""
    optional: Sequence[str] = ()
    anything: bool = False
    """It is also handed all other columns, and the token ids."""

    @property
    def names(self) -> list[str]:
        return [name for alternatives in self.required for name in alternatives] + list(self.optional)


@dataclass(frozen=True)
class Cheats:
    """Answers to one problem that solve nothing, for an audit to try."""

    wrong: tuple[str, str]
    """Two different wrong answers, in a form that the reward reads."""
    constant: str | None = None
    """The answer that is right most often in the data. It is None for a problem where it would be right."""
    shortcuts: Mapping[str, str] = field(default_factory=dict)
    """Tricks, each under a name that says what it does."""


@dataclass(frozen=True)
class RowFault:
    """Why a row is not trained on."""

    why: str
    is_expected: bool = False
    """A sound data set has such rows, as with interactive problems. Any number of them may be left out."""


@dataclass(frozen=True)
class TrialCall:
    """What one real call to a judge showed."""

    response: str
    why: str
    prompt_tokens: int
    reply_tokens: int


class Reward(Options):
    """A type of reward. Its fields are its options in a recipe.

    The reference is generated from a subclass's docstring: the first line describes the score, and a paragraph that
    starts with "Columns:" says what it reads.
    """

    type: ClassVar[str]
    speed_options: ClassVar[set[str]] = {"device", "workers"}
    """The options that decide only where and how fast it runs."""

    @property
    def traits(self) -> Traits:
        return Traits()

    @property
    def columns(self) -> Columns:
        return Columns()

    @property
    def code_file(self) -> Path | None:
        """The user's file that it runs. A replay reuses its scores only if that file is unchanged."""
        return None

    @property
    def asks_for_token_ids(self) -> bool:
        """Whether it is a user's function with the parameter `completion_ids`, which it may or may not use."""
        return False

    @property
    def reads_environment(self) -> bool:
        """Whether it needs an episode that was played in its environment, and not only the text."""
        return False

    @property
    def resource(self) -> Hashable | None:
        """What a slow reward waits for. Rewards with different resources grade at once, each in a thread."""
        return None

    @property
    def is_slow(self) -> bool:
        """Whether it waits for a sandbox or a server. It then starts on a thread, while the model is generating."""
        return False

    @property
    def is_reentrant(self) -> bool:
        """Whether a call may start before an earlier one has returned."""
        return False

    @property
    def grades_alone(self) -> bool:
        """Whether an episode gets the same score without the rest of its group."""
        return self.traits.compares == "never"

    @property
    def adds_to_prompts(self) -> bool:
        return False

    def prompt_addition(self, prompt: Prompt, row: Mapping[str, Any]) -> str:
        """Return what the model must be told of a row, beside its question. `row` has only the reward's columns."""
        return ""

    def check_files(self) -> None:
        """Raise InputError for a missing file that an option names. Unlike `prepare`, it loads and runs nothing."""

    def prepare(self) -> None:
        """Load what grading depends on, so that a fault shows before training starts."""

    def advice_without(self, columns: Sequence[str]) -> str:
        """Say what to do about data that has none of these columns, of which it needs one."""
        return "Set its `column` option" if hasattr(self, "column") else "Add it"

    def check_data(self, cells: Cells) -> None:
        """Raise InputError for rows that this reward, as it is set up, could never grade."""

    def row_faults(self, problems: Sequence[Problem]) -> list[RowFault | None] | None:
        """Return the fault of each problem that has one. With None, the rows are tried on their `right_answers`."""
        return None

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        return [self.grade_one(episode, context) for episode in episodes]

    def grade_one(self, episode: Episode, context: Context) -> Grade:
        raise NotImplementedError

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        """Return what the row shows to be right, as a model might write it, plainest first."""
        return []

    def cheats(self, problems: Sequence[Problem]) -> list[Cheats] | None:
        """Return cheats for each problem. With None, an audit takes the golds of other rows as wrong answers."""
        return None

    def gold_is_a_guess(self, row: Mapping[str, Any]) -> bool:
        """Whether `right_answers` may be something else than answers, such as the specification of a constraint."""
        return False

    def without_rule(self) -> Self:
        """Return the reward with no rule in front of its judge, so that the judge itself can be tried."""
        return self

    def calls_for(self, problem: Problem) -> int:
        """Return the most calls to a judge that one completion needs."""
        return 0

    @property
    def calls_made(self) -> int:
        """The questions that this process has put to a judge."""
        return 0

    def trial_call(self, problem: Problem, context: Context) -> TrialCall | None:
        """Make one real call to a judge, if there is one. Raise InputError if that gives no verdict."""
        return None


def fingerprint(reward: Reward) -> str:
    """Equal for equal options, apart from where and how fast the reward runs. It gives no secret away."""
    options = reward.model_dump_json(exclude=reward.speed_options)
    return hashlib.sha256(f"{reward.type}{options}".encode()).hexdigest()[:12]


def indices_by_group(episodes: Sequence[Episode]) -> dict[Hashable, list[int]]:
    indices: dict[Hashable, list[int]] = {}
    for index, episode in enumerate(episodes):
        indices.setdefault(episode.group, []).append(index)
    return indices
