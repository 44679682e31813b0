"""Turn a recipe that was written for Open R1, and so for TRL 0.18, into one of ours."""

import logging
import math
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from rewardsmith.errors import InputError, suggest
from rewardsmith.options import Location, Options, Scalar, typed
from rewardsmith.recipe.document import ONE_SOURCE, Document, merge_mappings
from rewardsmith.recipe.open_r1_tables import (
    IGNORED,
    OLD_DEFAULTS,
    OLD_VLLM_DEFAULTS,
    RENAMED,
    REWARD_OPTIONS,
    REWARDS,
    RUNS_PROGRAMS,
    SFT_KEYS,
)


class _Part(Options):
    """One data set of a `dataset_mixture`."""

    id: Location
    config: str | None = None
    split: str = "train"
    columns: list[str] | None = None
    weight: float | None = Field(None, gt=0, le=1)


class _Mixture(Options):
    """Open R1's way to train on several data sets."""

    datasets: list[_Part] = Field(min_length=1)
    seed: int = 0
    test_split_size: NonNegativeFloat | None = None


class Keys(Options):
    """Open R1's own keys. They are parsed before translation, so that an error names the key that the user wrote."""

    reward_funcs: list[str] = Field(["accuracy", "format", "tag_count"], min_length=1)
    reward_weights: list[float] | None = None
    cosine_min_value_wrong: float | None = None
    cosine_max_value_wrong: float | None = None
    cosine_min_value_correct: float | None = None
    cosine_max_value_correct: float | None = None
    cosine_max_len: PositiveInt = 1000
    repetition_n_grams: PositiveInt | None = None
    repetition_max_penalty: float | None = Field(None, le=0)
    max_completion_len: PositiveInt = 16384
    soft_punish_cache: PositiveInt = 4096
    code_language: str | None = None
    code_provider: Literal["e2b", "local", "morph"] | None = None
    ioi_provider: Literal["piston", "morph"] | None = None
    parallel_code_exec_per_proc: PositiveInt | None = None
    code_eval_scoring_mode: Literal["pass_fail", "partial", "weighted_sum"] = "weighted_sum"
    dataset_mixture: _Mixture | None = None
    wandb_entity: str | None = None
    wandb_project: str | None = None
    wandb_run_group: str | None = None


KEYS = tuple(Keys.model_fields)
RETIRED_KEYS = (*RENAMED, *IGNORED)


@dataclass
class Translation:
    """A recipe as it is being translated, with notes on what was changed."""

    values: dict[str, Any]
    """The recipe in our own keys and the installed TRL's."""
    environment: dict[str, str] = field(default_factory=dict)
    """The variables that the `wandb_*` keys become."""
    notes: list[tuple[int, str]] = field(default_factory=list)
    """What to tell the user, each with its logging level."""
    is_open_r1: bool = False
    """Whether the rewards are Open R1's, so that its defaults hold too."""

    def tell(self, note: str) -> None:
        self.notes.append((logging.INFO, note))

    def ignore(self, key: str, reason: str) -> None:
        self.notes.append((logging.WARNING, f"{key} has no effect: {reason}."))


def translate(document: Document, where: str) -> Translation:
    """Translate Open R1's keys. A recipe that has none comes back as it is, with no notes."""
    foreign = (*KEYS, *RETIRED_KEYS)
    given = {key: value for key, value in document.values.items() if key in foreign and value is not None}
    keys = Keys.parse({key: value for key, value in given.items() if key in KEYS}, where)
    translation = Translation({key: value for key, value in document.values.items() if key not in foreign})

    unread_options = set(REWARD_OPTIONS)
    if _is_for_sft(document, given):
        translation.is_open_r1 = "method" not in document.values
        if translation.is_open_r1:
            translation.values["method"] = "sft"
            translation.tell(
                "it has keys of SFT, and no rewards -> method: sft. Only the assistant's tokens carry loss."
            )
    elif _is_open_r1(document, given, where):
        translation.is_open_r1 = True
        _translate_rewards(translation, keys, where)
        if document.values.get("method") != "sft":
            _restore_defaults(translation)
        for name in keys.reward_funcs:
            unread_options.difference_update(REWARDS[name].options)
    if keys.dataset_mixture:
        _translate_mixture(translation, keys.dataset_mixture, document, where)
    for key, value in given.items():
        if key in RENAMED:
            _rename(translation, key, value, document, where)
        elif key in IGNORED:
            translation.ignore(key, IGNORED[key])
        elif key in unread_options:
            translation.ignore(key, "no reward in reward_funcs reads it")
        elif key.startswith("wandb_"):
            translation.environment[key.upper()] = getattr(keys, key)
            translation.tell(f"{key} -> the variable {key.upper()}.")
    return translation


def _is_for_sft(document: Document, given: dict[str, Any]) -> bool:
    """Open R1 tells its methods apart by the script, so only the keys can show it."""
    values = document.values
    if "reward_funcs" in given:
        return False
    if "method" in values:
        return bool(values["method"] == "sft")
    return "rewards" not in values and not SFT_KEYS.isdisjoint(values)


def _is_open_r1(document: Document, given: dict[str, Any], where: str) -> bool:
    """Return whether the rewards come from reward_funcs, or from Open R1's default for it.

    `rewards` may adjust what reward_funcs names, but only from a recipe that extends it or from the command line.
    """
    files_with_rewards = [number for number, keys in enumerate(document.files) if "rewards" in keys]
    if not files_with_rewards:
        return bool(given)
    bases = document.files[: files_with_rewards[0]]
    if "reward_funcs" in given and not any("reward_funcs" in keys for keys in bases):
        raise InputError(
            f"{where}rewards and reward_funcs are both set, and each would name the rewards. Keep one of them. "
            "To adjust what reward_funcs names, put `rewards:` in a recipe that extends this one."
        )
    if "reward_weights" in given and "reward_funcs" not in given:
        raise InputError(
            f"{where}reward_weights would have no effect without reward_funcs, because TRL is given one summed signal. "
            "Put each weight under `rewards:`, such as `rewards: {accuracy: 1.0, format: 0.1}`."
        )
    return "reward_funcs" in given


def _translate_rewards(translation: Translation, keys: Keys, where: str) -> None:
    """Turn reward_funcs, reward_weights and the rewards' global options into entries under `rewards`."""
    weights = _weights_by_name(keys, where)
    names = keys.reward_funcs
    if "reward_funcs" not in keys.model_fields_set:
        translation.tell(f"reward_funcs is not set -> Open R1's default: {', '.join(names)}.")
    options = _global_options(translation, keys)

    entries = {name: _entry(name, weight, options) for name, weight in weights.items()}
    adjustments = translation.values.get("rewards") or {}
    for name, change in adjustments.items():
        entries = merge_mappings(entries, dict.fromkeys(_entries_meant_by(name, change, names), change))
    translation.values["rewards"] = entries

    for name in names:
        if entries[name]:
            translation.tell(_describe_entry(name, entries[name]))


def _weights_by_name(keys: Keys, where: str) -> dict[str, float]:
    """Check reward_funcs and reward_weights, and pair them up."""
    names = keys.reward_funcs
    for name in names:
        if name not in REWARDS:
            raise InputError(f"{where}reward_funcs: Open R1 has no reward {name!r}. {suggest(name, REWARDS)}")
        if names.count(name) > 1:
            raise InputError(f"{where}reward_funcs names {name} twice. Keep one, and add up their weights.")
    weights = keys.reward_weights
    if weights is None:
        return dict.fromkeys(names, 1.0)
    if len(weights) != len(names):
        raise InputError(
            f"{where}reward_weights has length {len(weights)}, but reward_funcs has length {len(names)} "
            f"({', '.join(names)}). Give one weight to each, or set reward_weights to null."
        )
    return dict(zip(names, weights, strict=True))


def _global_options(translation: Translation, keys: Keys) -> dict[str, Any]:
    """Return the values that the rewards may read, under Open R1's names. One that is absent takes our default."""
    options = keys.model_dump(exclude_none=True)
    if "soft_punish_cache" not in keys.model_fields_set:
        options["soft_punish_cache"] = min(keys.soft_punish_cache, keys.max_completion_len)
    for key in ("code_provider", "ioi_provider"):
        provider = options.get(key)
        if provider == "morph":
            translation.ignore(key, "there is no Morph back end, so programs run in the local sandbox")
        if provider in ("local", "morph"):
            del options[key]
    return options


def _entry(name: str, weight: float, options: dict[str, Any]) -> dict[str, Any]:
    """Return the entry under `rewards` for one of Open R1's rewards."""
    reward = REWARDS[name]
    entry = {"type": reward.type, "weight": weight, **reward.fixed}
    for their_key, our_key in reward.options.items():
        if their_key in options:
            entry[our_key] = options[their_key]
    return entry


def _entries_meant_by(name: str, change: Any, reward_funcs: list[str]) -> list[str]:
    """Return the entries that `rewards.<name>` adjusts. A type's name stands for the reward_funcs of that type.

    Otherwise --rewards.code_execution.timeout_s would add a second reward beside `code`.
    """
    sets_a_type = change and "type" in change
    if name in reward_funcs or sets_a_type:
        return [name]
    of_this_type = [function for function in reward_funcs if REWARDS[function].type == name]
    return of_this_type or [name]


def _describe_entry(name: str, entry: dict[str, Any]) -> str:
    """Write the note that says what one of reward_funcs has become."""
    reward = REWARDS[name]
    written = ", ".join(f"{key}: {value}" for key, value in entry.items() if (key, value) != ("type", name))
    sentences = [f"reward_funcs: {name} -> rewards.{name}: {{{written}}}."]
    if reward.type in RUNS_PROGRAMS and "sandbox" not in entry:
        sentences.append("Programs run in a sandbox on the training node.")
    if reward.difference:
        sentences.append(reward.difference)
    return " ".join(sentences)


def _restore_defaults(translation: Translation) -> None:
    """Set the keys that the recipe leaves out to what they were under Open R1's TRL."""
    values = translation.values
    defaults = dict(OLD_DEFAULTS)
    if typed(values.get("use_vllm")):
        defaults |= OLD_VLLM_DEFAULTS
    for key, text in defaults.items():
        if key not in values:
            values[key] = Scalar(text)
            note = f"{key} is not set -> {text}, as under Open R1's TRL."
            if key == "vllm_mode":
                note += " With no vLLM server, set it to colocate."
            translation.tell(note)
    if values.get("max_prompt_length") is not None:
        translation.tell("max_prompt_length -> longer prompts are dropped. Open R1 cut off their beginning.")
    # Open R1 opens this split only to evaluate, so its recipes may name one that the data lacks.
    if values.get("dataset_test_split") == "test":
        del values["dataset_test_split"]
        translation.tell("dataset_test_split: test -> that split if the data has it.")


def _translate_mixture(translation: Translation, mixture: _Mixture, document: Document, where: str) -> None:
    """Turn dataset_mixture into `datasets`, unless a later file or an override names other data."""
    values = translation.values
    # With no list to pick from yet, an override such as --datasets.0.task has made a mapping by number.
    changes = {}
    if isinstance(values.get("datasets"), dict):
        changes = values.pop("datasets")
    for key in ("dataset_name", "datasets"):
        if values.get(key) and document.rank(key) > document.rank("dataset_mixture"):
            translation.ignore("dataset_mixture", f"{key} replaces it")
            if changes:
                values["datasets"] = changes
            return
    for key in (*ONE_SOURCE, "datasets"):
        if values.pop(key, None):
            translation.ignore(key, "dataset_mixture replaces it")

    values["datasets"] = _mixture_sources(mixture, changes, where)
    translation.tell("dataset_mixture -> datasets, with each weight as the `fraction` of that source's rows to use.")
    if any(part.columns for part in mixture.datasets):
        translation.ignore("dataset_mixture: columns", "every column is kept, and each reward reads its own")
    _translate_mixture_split(translation, mixture, document)


def _mixture_sources(mixture: _Mixture, changes: dict[str, Any], where: str) -> list[Any]:
    """Return a source for each data set of the mixture. `changes` holds overrides, by the source's number."""
    sources = {
        str(number): {"name": part.id, "config": part.config, "train_split": part.split, "fraction": part.weight or 1.0}
        for number, part in enumerate(mixture.datasets)
    }
    for number in changes:
        if number not in sources:
            raise InputError(
                f"{where}datasets.{number}: dataset_mixture has {len(sources)} data sets. "
                "Pick one by its number, counting from 0."
            )
    return list(merge_mappings(sources, changes).values())


def _translate_mixture_split(translation: Translation, mixture: _Mixture, document: Document) -> None:
    """Carry over the mixture's seed and held-out size, unless our key for one was set beside it or later."""
    rank = document.rank("dataset_mixture")
    if "seed" in mixture.model_fields_set and document.rank("dataset_seed") < rank:
        translation.values["dataset_seed"] = mixture.seed
        translation.tell(f"dataset_mixture.seed -> dataset_seed: {mixture.seed}.")

    size = mixture.test_split_size
    if size is not None and document.rank("dataset_test_size") < rank:
        if size >= 1:  # Open R1 counts the prompts of the whole mixture, and we count those of each source.
            size = math.ceil(size / len(mixture.datasets))
        translation.values["dataset_test_size"] = size
        translation.tell(
            f"dataset_mixture.test_split_size -> dataset_test_size: {size}, from each source with no held-out split."
        )


def _rename(translation: Translation, old: str, value: Any, document: Document, where: str) -> None:
    """Move a value to its key's new name. If the recipe has both names, the one that was set later wins."""
    if old == "warmup_ratio":
        ratio = typed(value)
        if not (isinstance(ratio, int | float) and 0 <= ratio < 1):
            raise InputError(f"{where}warmup_ratio is {value}. Make it a share of the steps, from 0 to below 1.")
    new = RENAMED[old]
    if document.rank(new) == document.rank(old):
        # Side by side, the new name wins unless it is off: transformers read warmup_steps: 0 beside a ratio that way.
        new_name_wins = bool(typed(translation.values.get(new)))
    else:
        new_name_wins = document.rank(new) > document.rank(old)
    if new_name_wins:
        translation.ignore(old, f"{new} replaces it")
    else:
        translation.values[new] = value
        translation.tell(f"{old} -> {new}: {value}.")
