"""What a reward module is given, and what it returns."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from rewardsmith.answers.completion import Completion, Messages
from rewardsmith.answers.evidence import GoldColumn
from rewardsmith.errors import Unavailable
from rewardsmith.options import Options

Role = Literal["correctness", "shaping"]
Failure = Literal["error", "time-out", "outage", "no score", "out of range"]
"""How a user's function failed to give a score."""
Need = tuple[str, ...]
"""Column names, of which the data must have at least one."""
Column = Callable[[str], Iterable[Any]]
"""The cells of a column, in the rows that a reward applies to. They are None if there is no such column."""


class Row(dict[str, Any]):
    """The cells of a table's row. `survey` says what the golds in one of that table's columns have in common."""

    def __init__(self, cells: Mapping[str, Any], survey: Callable[[str], GoldColumn]) -> None:
        super().__init__(cells)
        self.survey = survey


@dataclass(frozen=True)
class TokenCount(Sequence[int]):
    """In place of token ids of which only the number is known. A function that reads one leaves its row ungraded."""

    tokens: int
    why: str

    def __len__(self) -> int:
        return self.tokens

    def __getitem__(self, index: Any) -> Any:
        raise Unavailable(f"{self.why}, only their number")


@dataclass(frozen=True)
class Sample:
    """One completion, with the data set row that it answers."""

    completion: Completion
    row: Mapping[str, Any]
    output: str | Messages
    """The completion in the form that a TRL reward function expects."""
    prompt: str | Messages | None = None
    token_ids: Sequence[int] | None = None
    group: Hashable = None
    """Equal for the completions of one prompt."""
    extras: dict[str, Any] = field(default_factory=dict)
    """Cells that a user's function adds to TRL's table of completions."""

    @property
    def tokens(self) -> int:
        assert self.token_ids is not None, "the signal checks for token ids before it grades"
        return len(self.token_ids)


@dataclass(frozen=True)
class Grade:
    """An unweighted score and its reason. None means that we could not grade, through no fault of the completion."""

    score: float | None
    why: str
    verdict: str | None = None
    """One of the reward's `verdict_names`."""
    failure: Failure | None = None
    """Beside a score, it means that the completion made the function fail, and is wrong whatever that score is."""


NOT_APPLICABLE = Grade(None, "does not apply to this task")


def places_by_group(samples: Sequence[Sample]) -> dict[Hashable, list[int]]:
    places: dict[Hashable, list[int]] = {}
    for place, sample in enumerate(samples):
        places.setdefault(sample.group, []).append(place)
    return places


@dataclass(frozen=True)
class Context:
    """What holds for a whole batch."""

    max_completion_length: int
    step: int = 0
    """Optimizer steps already taken."""
    trainer_state: Any = None
    log_metric: Callable[[str, float], None] | None = None
    side_by_side: bool = True


class Reward(Options):
    """A reward module. Its fields are its options in a recipe, and the docstring's first line describes its score."""

    type: ClassVar[str]
    role: ClassVar[Role] = "shaping"
    full_marks: ClassVar[float] = 1.0
    reads: ClassVar[str] = "none"
    """The columns that it reads, in words."""
    also_reads: ClassVar[tuple[str, ...]] = ()
    """Columns that it reads where the data has them."""
    verdict_names: ClassVar[tuple[str, ...]] = ()
    """Kinds of outcome, whose shares are logged."""
    counts_tokens: ClassVar[bool] = False
    compares_within_group: ClassVar[bool] = False
    """Whether `grade` must see even the completions that `requires` withholds it from."""
    needs_whole_groups: ClassVar[bool] = False
    """Whether a group that straddles ranks is first brought together on one."""
    pays_for_layout: ClassVar[bool] = False
    """Whether it wants the tags of the recipe's layout, which a prompt must then ask for."""

    @property
    def is_penalty(self) -> bool:
        """Whether a right answer can score below 0."""
        return self.passing_score <= 0

    @property
    def passing_score(self) -> float:
        """Full marks, for a type whose options move them."""
        return self.full_marks

    @property
    def usual_role(self) -> Role:
        """The role, for a type whose options change it."""
        return self.role

    @property
    def is_users_code(self) -> bool:
        """If so, a call may be slow or cost money, and it may want its answers in a form that we do not know."""
        return False

    @property
    def code_file(self) -> Path | None:
        """The user's file that it runs. With one, it may score differently though its options are the same."""
        return None

    @property
    def speed_options(self) -> set[str]:
        """The options that decide only where and how fast it runs."""
        return {"device", "workers"}

    @property
    def lane(self) -> Hashable | None:
        """Slow rewards of different lanes grade side by side, each lane in a thread. None is the caller's thread."""
        return None

    def fingerprint(self) -> str:
        """Equal for equal options, apart from where and how fast it runs. It gives no secret away."""
        options = self.model_dump_json(exclude=self.speed_options)
        return hashlib.sha256(f"{self.type}{options}".encode()).hexdigest()[:12]

    def needs(self) -> list[Need]:
        return []

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        """What the row shows to be a right answer, as a model might write it, plainest first."""
        return []

    def check_files(self) -> None:
        """Raise InputError for a missing file that an option names. Unlike `prepare`, it loads and runs nothing."""

    def prepare(self) -> None:
        """Load what grading depends on, so that a fault shows before training starts."""

    def check_data(self, column: Column) -> None:
        """Raise InputError for rows that this reward, as it is set up, could never grade."""

    def grade(self, samples: Sequence[Sample], context: Context) -> list[Grade]:
        return [self.grade_one(sample, context) for sample in samples]

    def grade_one(self, sample: Sample, context: Context) -> Grade:
        raise NotImplementedError
