"""Load a recipe file into a `Recipe`, and report all of its mistakes at once. This does not import TRL."""

import difflib
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rewardsmith.environments.options import Rules, Setup
from rewardsmith.errors import Faults, InputError, suggest
from rewardsmith.generation.adapters import with_a_tokenizer
from rewardsmith.generation.policy import TRL_MAX_COMPLETION_LENGTH, stop_strings_in
from rewardsmith.generation.tokenizer import ChatTokenizer, load_tokenizer
from rewardsmith.recipe import open_r1
from rewardsmith.recipe.defaults import OUR_DEFAULTS, trl_defaults
from rewardsmith.recipe.document import read_document
from rewardsmith.recipe.schema import EPISODE_LIMITS, USUAL_TOOL_TOKENS, ModelKeys, Settings
from rewardsmith.recipe.stages import parse_by_stage, stage_of
from rewardsmith.redaction import MARK, redacted_keys, remember_environment, remember_secrets
from rewardsmith.rewards.context import Context, TrainerState
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.rewards.metrics import Scaling
from rewardsmith.rewards.modules.sql import Sql
from rewardsmith.rewards.signal import Signal, parse_signal

log = logging.getLogger(__name__)

OUR_KEYS = (*Settings.model_fields, "rewards", "extends", *open_r1.KEYS)
_NO_REWARDS = "no rewards are named. Add some, such as `rewards: {accuracy: 1.0}`."
_SCORING_KEYS = (
    "rewards", "reward_funcs", "reward_weights", "extends", "layout", "dataset_columns", "model_name_or_path",
    "model_revision", "trust_remote_code", "max_completion_length", "chat_template_kwargs", "tools", "environment",
)  # fmt: skip


@dataclass(frozen=True)
class Recipe:
    """A parsed recipe: our settings, the rewards as one signal, and the keys that are left for TRL."""

    path: Path
    settings: Settings
    signal: Signal
    model: ModelKeys
    trl: dict[str, Any]
    """Every key that is not ours, still as text. Training checks them against the installed TRL."""
    variables: dict[str, str]
    """The environment variables that training sets, such as WANDB_PROJECT."""
    defaults: Mapping[str, object]
    """The values of the keys in `defaults.py` where the recipe does not set them."""
    reads_data_as_in_0_1: bool = False
    """Whether it resumes a run from release 0.1, and so must find the same rows with the same types."""
    run_folder: Path | None = None
    """The run that it trains or replays."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """What the command line has set."""

    @property
    def scaling(self) -> Scaling:
        """What is divided by its standard deviation within a group, when rewards become advantages."""
        if self.model.multi_objective_aggregation == "normalize_then_sum":
            return "each reward"
        scale: object = self.model.scale_rewards
        if scale is None:
            scale = self.defaults["scale_rewards"]
        return "the total" if scale in (True, "group") else "nothing"

    @property
    def tokenizer_options(self) -> dict[str, Any]:
        options = {"revision": self.model.model_revision, "trust_remote_code": self.model.trust_remote_code}
        if self.settings.chat_template:
            options["chat_template"] = self.settings.chat_template
        return options

    @property
    def template_options(self) -> dict[str, Any]:
        return self.model.chat_template_kwargs or {}

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return stop_strings_in(self.model.generation_kwargs)

    def load_tokenizer(self, model: str, **options: Any) -> Any:
        """Load the transformers tokenizer of a model or an adapter, with the recipe's revision and template."""
        source, revision = with_a_tokenizer(model, self.model.model_revision)
        return load_tokenizer(source, **self.tokenizer_options | {"revision": revision} | options)

    def chat_tokenizer(self, tokenizer: Any) -> ChatTokenizer:
        """Wrap a transformers tokenizer, with the recipe's options for its template and its stop strings."""
        return ChatTokenizer(tokenizer, self.template_options, stop_strings=self.stop_strings)

    @property
    def max_completion_length(self) -> int:
        return self.model.max_completion_length or TRL_MAX_COMPLETION_LENGTH

    @cached_property
    def rules(self) -> Rules:
        limits = self.settings.model_dump(include=set(EPISODE_LIMITS))
        limits["max_episode_length"] = limits["max_episode_length"] or self.max_completion_length + USUAL_TOOL_TOKENS
        setups = [self._with_databases(setup) for setup in self.settings.setups()]
        return Rules(self.settings.layout, setups, self.max_completion_length, **limits)

    def _with_databases(self, setup: Setup) -> Setup:
        """The `sql` tool explores the databases that the `sql` reward grades on."""
        tool = setup.tools.get("sql")
        rewards = [entry.reward for entry in self.signal.entries.values() if isinstance(entry.reward, Sql)]
        if not tool or tool.databases or not rewards:
            return setup
        return replace(setup, tools={**setup.tools, "sql": tool.model_copy(update={"databases": rewards[0].databases})})

    def state_at(self, step: int) -> TrainerState:
        """Return the state of a trainer at this step. A recipe that counts in epochs is taken to end there."""
        return TrainerState(global_step=step, max_steps=max(self.model.max_steps, step, 1))

    def context(self, state: Any = None) -> Context:
        """Return the context for grading under a trainer's state. The default is the state before training."""
        state = state or self.state_at(0)
        return Context(self.max_completion_length, state, concurrent=self.settings.savings, run_folder=self.run_folder)


def load_recipe(
    path: str | os.PathLike[str], overrides: Sequence[str] = (), quiet: bool = False, to_train: bool = False
) -> Recipe:
    """Load a recipe, with overrides such as `["--seed", "1"]`.

    `quiet` omits the notes on how Open R1's keys were translated. A launcher sets it, since its trainer logs them.
    Only a recipe that is loaded `to_train` may do without rewards, under `method: sft`.
    """
    with Faults() as faults:
        recipe = parse_recipe(Path(path), overrides, faults, quiet)
    if not (recipe.signal.entries or to_train):
        raise InputError(f"{path}: {_NO_REWARDS}")
    return recipe


def load_stored_recipe(path: Path) -> Recipe:
    """Load a run's own copy, to read and compare. It has no secrets, and a key that it lacks had TRL's default."""
    with Faults() as faults:
        recipe = parse_recipe(path, (), faults, quiet=True, needs_secrets=False)
    return replace(recipe, defaults=trl_defaults(recipe.settings.trainer == "async"))


def parse_recipe(
    path: Path, overrides: Sequence[str], faults: Faults, quiet: bool = False, needs_secrets: bool = True
) -> Recipe:
    """Parse the settings, the rewards and the model keys, each as a stage. Only a file that cannot be read raises.

    The recipe has defaults in place of what failed, so a later check must ask `faults` whether its stages passed.
    """
    where = f"{path}: "
    written = read_document(path, overrides)
    remember_environment()
    remember_secrets(written.values)
    if needs_secrets:
        _check_no_secret_is_missing(written.values, where, faults)
    translation = open_r1.translate(written, where)
    values = translation.values

    other_keys = {key: value for key, value in values.items() if key not in OUR_KEYS}
    trl = _without_misspelled_keys(other_keys, where, faults)
    settings = _parse_settings(values, where, faults)
    rewards = _enabled_rewards(values, where, faults)
    signal = _with_the_environments_role(parse_signal(rewards, f"{where}rewards.", faults), settings, faults)

    model_keys = {key: trl[key] for key in ModelKeys.model_fields if trl.get(key) is not None}
    valid = parse_by_stage(ModelKeys, model_keys, where, faults)
    for key in model_keys.keys() - valid.keys():
        del trl[key]  # Training would report it a second time.
    model = ModelKeys.model_construct(**valid)

    is_first_rank = os.environ.get("RANK", "0") == "0"
    if is_first_rank and not quiet and not faults.errors:
        for level, note in translation.notes:
            log.log(level, "%s: %s", path.name, note)
    defaults = trl_defaults(settings.trainer == "async") if translation.is_open_r1 else OUR_DEFAULTS
    return Recipe(path, settings, signal, model, trl, translation.environment, defaults, overrides=written.overrides)


def _check_no_secret_is_missing(values: Mapping[str, Any], where: str, faults: Faults) -> None:
    for key in redacted_keys(values):
        faults.add(f"{where}{key} holds {MARK}, because a stored recipe keeps no secret. Pass --{key} with its value.")


def _without_misspelled_keys(keys: Mapping[str, Any], where: str, faults: Faults) -> dict[str, Any]:
    """Report and drop each misspelling of a key that changes the scores.

    Only training knows all of TRL's keys, but a command that only scores must not overlook these.
    """
    kept = {}
    for key, value in keys.items():
        meant = difflib.get_close_matches(key.lower(), _SCORING_KEYS, cutoff=0.82)
        if meant and key not in ModelKeys.model_fields:
            faults.add(f"{where}unknown key {key!r}. {suggest(key, _SCORING_KEYS)}", stage_of(meant[0]))
        else:
            kept[key] = value
    return kept


def _enabled_rewards(values: Mapping[str, Any], where: str, faults: Faults) -> dict[str, Any]:
    """Return the options of each reward that is not switched off. It is a fault if there is none."""
    entries = dict(values.get("rewards") or {})
    if _names_an_environment(values) and not any(map(_is_the_environments, entries, entries.values())):
        # As in TRL, an environment's reward counts by default. Switched off, it is still logged.
        entries["environment"] = {"weight": 0, "role": "shaping"} if "environment" in entries else {}
    enabled = {name: options for name, options in entries.items() if options is not False}
    if not enabled and faults.passed("rewards") and values.get("method") != "sft":
        faults.add(f"{where}{_NO_REWARDS}", "rewards")
    return enabled


def _names_an_environment(values: Mapping[str, Any]) -> bool:
    sources = values.get("datasets")
    holders = [values, *sources] if isinstance(sources, list) else [values]
    return any(isinstance(holder, Mapping) and holder.get("environment") for holder in holders)


def _is_the_environments(name: str, options: Any) -> bool:
    return options is not False and "environment" in (name, options.get("type"))


def _with_the_environments_role(signal: Signal, settings: Settings, faults: Faults) -> Signal:
    """Make the environment's reward the correctness reward, unless another one applies to its rows."""
    has_an_environment = any(setup.environment for setup in settings.setups())
    entries = []
    for entry in signal.entries.values():
        is_the_environments = entry.reward.type == "environment"
        if is_the_environments and not has_an_environment and faults.passed("settings"):
            faults.add(f"{signal.where}{entry.name}: the recipe has no environment. Add `environment: file.py:Name`.")
        if is_the_environments and not entry.options.role and not _has_other_correctness(entry, signal, settings):
            entry = entry.with_options(role="correctness")
        entries.append(entry)
    return Signal(entries, signal.where)


def _has_other_correctness(entry: RewardEntry, signal: Signal, settings: Settings) -> bool:
    """Whether a correctness reward may apply to a row that has an environment."""
    of_sources = [source.task for source in settings.sources() if source.environment]
    tasks: Sequence[str | None] = entry.options.tasks or of_sources
    if not tasks or None in tasks:
        return bool(signal.correctness_entries)
    return any(other.applies_to(task) for other in signal.correctness_entries for task in tasks)


def _parse_settings(values: Mapping[str, Any], where: str, faults: Faults) -> Settings:
    """Return the recipe's settings, or the default ones if it has a fault in them."""
    given = {key: values[key] for key in Settings.model_fields if key in values}
    with faults.collecting("settings"):
        return Settings.parse(given, where)
    return Settings()
