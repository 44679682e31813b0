"""The recipe keys that rewardsmith adds to TRL's, with their types and defaults."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from rewardsmith.answers.choices import CHOICES
from rewardsmith.answers.completion import Layout
from rewardsmith.environments.options import Setup, Tools
from rewardsmith.errors import read_text
from rewardsmith.gym.tasks import SOURCE_NAME as GYM
from rewardsmith.options import Location, Options, locate
from rewardsmith.user_code.loading import Reference

TrainerKind = Literal["sync", "async", "sft"]
Share = Annotated[float, Field(gt=0, le=1)]
USUAL_EVAL_PROMPTS = 500
USUAL_TOOL_TOKENS = 4096
EPISODE_LIMITS = (
    "max_turns",
    "max_tool_calls",
    "max_tool_output",
    "max_episode_length",
    "max_episode_s",
    "tool_timeout_s",
)


def _template_text(template: Any) -> Any:
    """Text without a Jinja tag would be every prompt, so it can only be the name of a file."""
    if not isinstance(template, str) or not template or "{" in template:
        return template
    file = Path(locate(template))
    if not file.is_file():
        raise ValueError(f"{template!r:.200} is neither a Jinja template nor a file. Check the path.")
    return read_text(file)


class Source(Options):
    """One data set, under `datasets:`. The `dataset_*` keys of a recipe describe a single source."""

    name: Location
    """A Hub id, a file, or a folder that holds train.* and perhaps test.*."""
    config: str | None = None
    """The subset of a Hub data set."""
    train_split: str = "train"
    test_split: str | None = None
    """The held-out split. Default: `test`, else `validation`, else rows taken from the training split."""
    test_name: Location | None = None
    """Another Hub id, file or folder that holds the held-out rows."""
    held_out: bool = False
    """Never train on this source: it is a benchmark."""
    prompt_column: str = "prompt"
    choices_column: str | None = None
    """The column that holds a multiple-choice question's options."""
    size: int = Field(default=1000, ge=1, le=200_000)
    """For reasoning-gym: how many rows to generate."""
    options: dict[str, Any] = Field(default_factory=dict)
    """For reasoning-gym: the task's own settings, such as its difficulty."""
    columns: dict[str, str] = Field(default_factory=dict)
    """Maps a column that the rewards read to this source's name for it."""
    fraction: float = Field(1.0, gt=0, le=1)
    """The part of the training split's rows that is used, drawn by `dataset_seed`."""
    share: PositiveFloat | None = None
    """This source's part of the training prompts, relative to the other shares."""
    task: str | None = None
    """The `task` of every row."""
    system_prompt: str | None = None
    tools: Tools = Field(default_factory=dict)
    """This source's tools, in place of the recipe's."""
    environment: Reference | None = None
    """This source's environment, in place of the recipe's."""

    @property
    def renames(self) -> dict[str, str]:
        """Each name that the rewards read, with this source's name for that column."""
        return _renames(self.columns, self.choices_column)

    @model_validator(mode="after")
    def _only_a_generator_has_a_size(self) -> Self:
        if self.name != GYM and (self.options or self.size != Source.model_fields["size"].default):
            raise ValueError(f"`size` and `options` are for {GYM}. To use a part of other data, set `fraction`.")
        return self

    @property
    def setup(self) -> Setup:
        return Setup(self.tools, self.environment)


def _renames(columns: dict[str, str], choices_column: str | None) -> dict[str, str]:
    return {**columns, CHOICES: choices_column} if choices_column else columns


class GuardSettings(Options):
    """The thresholds under `guards:`. null switches a guard off."""

    window: int = Field(default=10, ge=2)
    """A warning's metric is averaged over this many of the latest steps."""
    flat_groups: Share | None = 0.9
    """Warn when this share of groups has equal rewards."""
    cut_off: Share | None = 0.9
    """Warn when this share of completions reaches `max_completion_length`."""
    constant_reward_steps: PositiveInt | None = 10
    """Warn if a reward varies within no group during this many of its first steps."""
    accuracy_drop: Share | None = 0.05
    """Warn when accuracy falls by this much, and by more than chance would explain, while a shaping reward rises."""
    importance_ratio: Share | None = 0.8
    """Under vLLM, warn when the mean importance weight is below this, or above its inverse."""
    ungraded: Share = 0.5
    """A step's grading has failed when one reward leaves this share of its completions ungraded."""
    ungraded_steps: PositiveInt | None = 10
    """Save and stop when grading has failed for this many steps in a row."""
    no_verdict: Share | None = 0.2
    """It has also failed when a judge gives no verdict on this share of those that it is asked about."""
    no_gradient_steps: PositiveInt | None = 50
    """Save and stop after this many steps in a row without a gradient."""
    left_out: Share = 0.5
    """Refuse to start when more than this share of a source's rows cannot be graded."""
    screening_s: PositiveFloat = 6
    """`check` spends at most this many seconds on finding the rows that cannot be graded."""


class Decontamination(Options):
    """The stricter form of `decontaminate`."""

    ngram: int = Field(ge=2, le=1000)
    """Also leave out a row that shares this many words in a row with a held-out prompt. Open R1 uses 8."""


class Settings(Options):
    """The top-level keys of a recipe that are ours, apart from `rewards` and `extends`."""

    method: Literal["grpo", "sft"] = "grpo"
    """`sft` fine-tunes on the rows' `messages`. Any rewards then only measure the held-out prompts."""
    dataset_name: Location | None = None
    """A Hub id, a file, or a folder that holds train.* and perhaps test.*."""
    dataset_config: str | None = None
    """The subset of a Hub data set."""
    dataset_train_split: str = "train"
    dataset_test_split: str | None = None
    """The held-out split. Default: `test`, else `validation`, else rows taken from the training split."""
    dataset_test_name: Location | None = None
    """Another Hub id, file or folder that holds the held-out rows."""
    dataset_prompt_column: str = "prompt"
    """The column that holds the text or the chat messages."""
    dataset_choices_column: str | None = None
    """The column that holds a multiple-choice question's options. They are lettered, and shown in the prompt."""
    dataset_columns: dict[str, str] = Field(default_factory=dict)
    """Maps a column that the rewards read to the data's name for it."""
    datasets: list[Source] | None = Field(default=None, min_length=1)
    """Several sources, in place of `dataset_name`."""
    dataset_test_size: NonNegativeFloat = 0.1
    """How much to hold out of a source with no held-out split: a share below 1, or a number of prompts."""
    dataset_validation_size: PositiveFloat = 0.1
    """How much `eval_strategy` takes from a source with no validation split: a share, or a number of prompts."""
    dataset_seed: int = 0
    """Seeds how rows are drawn, split and mixed. It is apart from `seed`, so that reruns hold out the same prompts."""
    system_prompt: str | None = None
    """Added to each prompt that has no system message of its own."""
    prompt_format: Literal["auto", "chat", "text"] = "auto"
    """Whether a text prompt becomes a user message. `auto`: when the model has a chat template."""
    chat_template: Annotated[str | None, BeforeValidator(_template_text)] = None
    """A Jinja template to use in place of the tokenizer's, or a file that holds one."""
    max_prompt_length: PositiveInt | None = None
    """Longer prompts, in tokens, are dropped."""
    layout: Layout = "think_answer"
    """Whether the answer stands in <answer> tags, or simply after </think>."""
    tools: Tools = Field(default_factory=dict)
    """What the model may call: `python`, and typed functions, as in `search: {function: my_tools.py:search}`."""
    environment: Reference | None = None
    """A class that answers the model, as `file.py:Name`. Its score is the reward `environment`."""
    max_turns: PositiveInt = 10
    """With tools or an environment, the most turns that the model takes in one episode."""
    max_tool_calls: PositiveInt = 30
    """The most calls in one episode."""
    max_tool_output: PositiveInt = 2000
    """The characters of a result or an observation that the model is shown."""
    max_episode_length: PositiveInt | None = None
    """The most tokens after the prompt, with those of tools. Default: `max_completion_length` + 4096."""
    max_episode_s: PositiveFloat = 600
    """The seconds that one episode may spend in its tools and its environment."""
    tool_timeout_s: PositiveFloat = 30
    """Seconds for one call of a tool, or one step of an environment."""
    eval_samples: PositiveInt = 4
    """Sampled completions per held-out prompt."""
    eval_max_prompts: PositiveInt | None = None
    """At most this many prompts of each source are evaluated. Default: 500 in training, and all in `eval`."""
    decontaminate: bool | Decontamination = True
    """Leave out each training row whose prompt equals a held-out one, or contains it word for word."""
    guards: GuardSettings = GuardSettings()
    """The thresholds for warning and for stopping."""
    save_every_minutes: PositiveFloat | None = 30
    """Save a checkpoint after this many minutes without one. With `save_strategy: no`, only if this key is set."""
    allow_reward_edits: bool = False
    """Resume a run although the file of one of its rewards has been edited."""
    trainer: Literal["sync", "async"] = "sync"
    """TRL's GRPOTrainer, or its AsyncGRPOTrainer."""
    savings: bool = True
    """False runs TRL's own generation and loss pass, and grades with one reward at a time."""
    dynamic_sampling: bool = False
    """Draw other prompts in place of those whose completions are all right or all wrong."""
    dynamic_sampling_rounds: int = Field(default=4, ge=2, le=100)
    """Dynamic sampling generates at most this many times for one batch, each time for at most a batch of prompts."""
    skip_flat_prompts: bool = False
    """Draw a prompt less often each time that its completions are all right or all wrong."""

    @model_validator(mode="after")
    def _sources_are_consistent(self) -> Self:
        if self.datasets and self.dataset_name:
            raise ValueError("dataset_name and datasets are both set. Keep one of them.")
        has_share = [source.share is not None for source in self.datasets or [] if not source.held_out]
        if any(has_share) and not all(has_share):
            raise ValueError("datasets: some sources have a share and some do not. Give one to all, or to none.")
        for key in ("config", "test_name"):
            if self.datasets and getattr(self, f"dataset_{key}"):
                raise ValueError(f"dataset_{key} cannot go with datasets. Set it for one source, as datasets.0.{key}.")
        for key in ("dataset_test_size", "dataset_validation_size"):
            size = getattr(self, key)
            if size > 1 and size % 1:
                raise ValueError(f"{key} is neither a share below 1 nor a whole number of prompts.")
        return self

    @property
    def renames(self) -> dict[str, str]:
        """The names for the columns of a table that is no source, such as a file of completions."""
        return _renames(self.dataset_columns, self.dataset_choices_column)

    @property
    def trainer_kind(self) -> TrainerKind:
        return "sft" if self.method == "sft" else self.trainer

    @property
    def most_prompts_in_training(self) -> int:
        """How many of a source's prompts training evaluates, and a share holds out. Likewise for validation."""
        return self.eval_max_prompts or USUAL_EVAL_PROMPTS

    def sources(self) -> list[Source]:
        """Return the data sources. What a source does not set comes from the key of the recipe."""
        defaults: dict[str, Any] = {
            key: getattr(self, f"dataset_{key}") for key in Source.model_fields if hasattr(self, f"dataset_{key}")
        }
        defaults |= {"system_prompt": self.system_prompt, "tools": self.tools, "environment": self.environment}
        if self.datasets:
            return [Source(**defaults | source.model_dump(exclude_unset=True)) for source in self.datasets]
        if self.dataset_name:
            return [Source(**defaults)]
        return []

    def setups(self) -> list[Setup]:
        """Return the tools and the environment of each source or, where no data is named, the recipe's own."""
        return [source.setup for source in self.sources()] or [Setup(self.tools, self.environment)]


class ModelKeys(Options):
    """The few TRL keys that scoring reads. They are checked here because scoring never imports TRL."""

    model_name_or_path: Location | None = None
    model_revision: str | None = None
    trust_remote_code: bool = False
    max_completion_length: PositiveInt | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    num_generations: int = 8
    max_steps: int = -1
    generation_kwargs: dict[str, Any] | None = None
    scale_rewards: bool | str | None = None
    multi_objective_aggregation: str = "sum_then_normalize"
    eval_strategy: Literal["no", "steps", "epoch"] = "no"
    eval_on_start: bool = False

    @property
    def validates(self) -> bool:
        """Whether training evaluates on validation prompts."""
        return self.eval_strategy != "no" or self.eval_on_start
