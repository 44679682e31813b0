"""Turn a recipe that was written for Open R1, and so for TRL 0.18, into one of ours."""

import logging
import math
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from rewardsmith.errors import InputError, suggest
from rewardsmith.options import Location, Options, Scalar, typed
from rewardsmith.recipe.document import ONE_SOURCE, Document, merge_mappings


class _Part(Options):
    id: Location
    config: str | None = None
    split: str = "train"
    columns: list[str] | None = None
    weight: float | None = Field(None, gt=0, le=1)


class _Mixture(Options):
    datasets: list[_Part] = Field(min_length=1)
    seed: int = 0
    test_split_size: NonNegativeFloat | None = None


class Keys(Options):
    """Typed here, so that a mistake is reported under the name that the user wrote."""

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


@dataclass(frozen=True)
class _Reward:
    type: str
    options: dict[str, str] = field(default_factory=dict)
    """Our name for each global option that this reward reads."""
    fixed: dict[str, Any] = field(default_factory=dict)
    difference: str = ""


_CODE = {"code_provider": "sandbox", "parallel_code_exec_per_proc": "workers"}
_COSINE = ("min_value_wrong", "max_value_wrong", "min_value_correct", "max_value_correct", "max_len")
_WHOLE_OUTPUT = "The whole output must match, not only its first lines."
_REWARDS = {
    "accuracy": _Reward("accuracy", difference="Only the final answer counts. The gold is `answer`, else `solution`."),
    "format": _Reward("format", difference="Trailing text, a second answer or an empty part scores 0."),
    "tag_count": _Reward("tag_count", difference="Tags count only in order."),
    "reasoning_steps": _Reward("reasoning_structure", {}, {"target_steps": 3}, "A step needs new content."),
    "cosine": _Reward(
        "cosine",
        {f"cosine_{name}": name for name in _COSINE},
        difference="Length is in tokens, not characters, and the curve is level past max_len. min_value_wrong "
        "defaults to -1, since Open R1's 0 pays for giving up early.",
    ),
    "length": _Reward("length", difference="It compares tokens within a group, not characters across the batch."),
    "repetition_penalty": _Reward(
        "repetition_penalty", {"repetition_n_grams": "ngram_size", "repetition_max_penalty": "max_penalty"}
    ),
    "soft_overlong_punishment": _Reward(
        "soft_overlong_punishment", {name: name for name in ("max_completion_len", "soft_punish_cache")}
    ),
    "code": _Reward("code_execution", _CODE, difference=_WHOLE_OUTPUT),
    "binary_code": _Reward("code_execution", _CODE, {"scoring": "all_or_nothing"}, _WHOLE_OUTPUT),
    "code_format": _Reward("code_format", {"code_language": "language"}),
    "ioi_code": _Reward("ioi", {"ioi_provider": "sandbox"}),
    "cf_code": _Reward(
        "codeforces",
        {"code_eval_scoring_mode": "scoring", "code_language": "language"},
        difference="No code, or code that does not compile, scores 0 and not -1 or -0.1.",
    ),
}
_REWARD_OPTIONS = {key for reward in _REWARDS.values() for key in reward.options}
_RUNS_PROGRAMS = ("code_execution", "ioi", "codeforces")

_RENAMED = {
    "torch_dtype": "dtype",
    "warmup_ratio": "warmup_steps",
    "wandb_log_unique_prompts": "log_unique_prompts",
    "vllm_guided_decoding_regex": "vllm_structured_outputs_regex",
    "evaluation_strategy": "eval_strategy",
    "no_cuda": "use_cpu",
}
_NO_BRANCHES = "checkpoints get no Hub branches of their own. With push_to_hub, hub_revision names one branch"
_IGNORED = {
    "benchmarks": "no benchmark is run. The held-out prompts are scored before and after training",
    "callbacks": "Open R1's callbacks are not run",
    "hub_model_revision": _NO_BRANCHES,
    "overwrite_hub_revision": _NO_BRANCHES,
    "push_to_hub_revision": _NO_BRANCHES,
    "code_eval_test_batch_size": "the reward's `workers` sets how many tests run at once",
    "e2b_router_url": "no router is used",
    "morph_router_url": "no router is used",
    "overwrite_output_dir": "a run that is already in output_dir is resumed",
    "vllm_device": "vllm_mode decides where vLLM runs",
    "use_liger_loss": "TRL has dropped it",
    "ignore_bias_buffers": "TRL has dropped it",
    "gradient_checkpointing_use_reentrant": "set use_reentrant under gradient_checkpointing_kwargs",
    "logging_dir": "set the variable TENSORBOARD_LOGGING_DIR",
    "save_safetensors": "weights are always saved as safetensors",
}
RETIRED_KEYS = (*_RENAMED, *_IGNORED)
# What TRL 0.18 did when a recipe did not say, wherever that changes what the model learns or where it generates.
_OLD_DEFAULTS = {"beta": "0.04", "loss_type": "bnpo", "max_completion_length": "256", "use_bias_correction_kl": "false"}
_OLD_VLLM_DEFAULTS = {"vllm_mode": "server", "vllm_importance_sampling_correction": "false"}


@dataclass
class Translation:
    values: dict[str, Any]
    """The recipe in our own keys and the installed TRL's."""
    environment: dict[str, str] = field(default_factory=dict)
    notes: list[tuple[int, str]] = field(default_factory=list)
    """What to tell the user, each with its logging level."""
    is_open_r1: bool = False

    def tell(self, note: str) -> None:
        self.notes.append((logging.INFO, note))

    def ignore(self, key: str, reason: str) -> None:
        self.notes.append((logging.WARNING, f"{key} has no effect: {reason}."))


def translate(document: Document, where: str) -> Translation:
    """A recipe that is already ours comes back as it is, with no notes."""
    foreign = (*KEYS, *_RENAMED, *_IGNORED)
    given = {key: value for key, value in document.values.items() if key in foreign and value is not None}
    keys = Keys.parse({key: given[key] for key in given if key in KEYS}, where)
    translation = Translation({key: value for key, value in document.values.items() if key not in foreign})

    read: set[str] = set()
    if _is_open_r1(document, given, where):
        translation.is_open_r1 = True
        _translate_rewards(translation, keys, where)
        _restore_defaults(translation)
        read = {key for name in keys.reward_funcs for key in _REWARDS[name].options}
    if keys.dataset_mixture:
        _translate_mixture(translation, keys.dataset_mixture, document, where)
    for key, value in given.items():
        if key in _RENAMED:
            _rename(translation, key, value, document, where)
        elif key in _IGNORED:
            translation.ignore(key, _IGNORED[key])
        elif key in _REWARD_OPTIONS - read:
            translation.ignore(key, "no reward in reward_funcs reads it")
        elif key.startswith("wandb_"):
            translation.environment[key.upper()] = getattr(keys, key)
            translation.tell(f"{key} -> the variable {key.upper()}.")
    return translation


def _is_open_r1(document: Document, given: dict[str, Any], where: str) -> bool:
    """`rewards` may adjust what reward_funcs names, but only from a recipe that extends it or from the command line."""
    ours = next((number for number, keys in enumerate(document.files) if "rewards" in keys), None)
    if ours is None:
        return bool(given)
    if "reward_funcs" in given and not any("reward_funcs" in keys for keys in document.files[:ours]):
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
    names = keys.reward_funcs
    for name in names:
        if name not in _REWARDS:
            raise InputError(f"{where}reward_funcs: Open R1 has no reward {name!r}. {suggest(name, _REWARDS)}")
        if names.count(name) > 1:
            raise InputError(f"{where}reward_funcs names {name} twice. Keep one, and add up their weights.")
    weights = [1.0] * len(names) if keys.reward_weights is None else keys.reward_weights
    if len(weights) != len(names):
        raise InputError(
            f"{where}reward_weights has length {len(weights)}, but reward_funcs has length {len(names)} "
            f"({', '.join(names)}). Give one weight to each, or set reward_weights to null."
        )
    if "reward_funcs" not in keys.model_fields_set:
        translation.tell(f"reward_funcs is not set -> Open R1's default: {', '.join(names)}.")

    options = keys.model_dump(exclude_none=True)
    if "soft_punish_cache" not in keys.model_fields_set:
        options["soft_punish_cache"] = min(keys.soft_punish_cache, keys.max_completion_len)
    for key in ("code_provider", "ioi_provider"):
        if options.get(key) in ("local", "morph") and options.pop(key) == "morph":
            translation.ignore(key, "there is no Morph back end, so programs run in the local sandbox")

    entries: dict[str, Any] = {}
    for name, weight in zip(names, weights, strict=True):
        reward = _REWARDS[name]
        entries[name] = {"type": reward.type, "weight": weight, **reward.fixed}
        entries[name] |= {ours: options[key] for key, ours in reward.options.items() if key in options}
    for name, change in (translation.values.get("rewards") or {}).items():
        # Otherwise --rewards.code_execution.timeout_s would add a second reward beside `code`.
        alike = [each for each in names if _REWARDS[each].type == name]
        means_it = alike and name not in names and not (change and "type" in change)
        entries = merge_mappings(entries, dict.fromkeys(alike if means_it else [name], change))
    translation.values["rewards"] = entries

    for name in names:
        if entry := entries[name]:
            written = ", ".join(f"{key}: {value}" for key, value in entry.items() if (key, value) != ("type", name))
            is_local = _REWARDS[name].type in _RUNS_PROGRAMS and "sandbox" not in entry
            place = " Programs run in a sandbox on the training node." if is_local else ""
            note = f"reward_funcs: {name} -> rewards.{name}: {{{written}}}.{place} {_REWARDS[name].difference}"
            translation.tell(note.rstrip())


def _restore_defaults(translation: Translation) -> None:
    values = translation.values
    for key, text in (_OLD_DEFAULTS | (_OLD_VLLM_DEFAULTS if typed(values.get("use_vllm")) else {})).items():
        if key not in values:
            values[key] = Scalar(text)
            hint = " With no vLLM server, set it to colocate." if key == "vllm_mode" else ""
            translation.tell(f"{key} is not set -> {text}, as under Open R1's TRL.{hint}")
    if values.get("max_prompt_length") is not None:
        translation.tell("max_prompt_length -> longer prompts are dropped. Open R1 cut off their beginning.")
    # Open R1 opens this split only to evaluate, so its recipes may name one that the data lacks.
    if values.get("dataset_test_split") == "test":
        del values["dataset_test_split"]
        translation.tell("dataset_test_split: test -> that split if the data has it.")


def _translate_mixture(translation: Translation, mixture: _Mixture, document: Document, where: str) -> None:
    values, rank = translation.values, document.rank("dataset_mixture")
    # With no list to pick from yet, an override such as --datasets.0.task has made a mapping by number.
    changes = values.pop("datasets") if isinstance(values.get("datasets"), dict) else {}
    for key in ("dataset_name", "datasets"):
        if values.get(key) and document.rank(key) > rank:
            translation.ignore("dataset_mixture", f"{key} replaces it")
            values |= {"datasets": changes} if changes else {}
            return
    for key in (*ONE_SOURCE, "datasets"):
        if values.pop(key, None):
            translation.ignore(key, "dataset_mixture replaces it")

    sources = {
        str(number): {"name": part.id, "config": part.config, "train_split": part.split, "fraction": part.weight or 1.0}
        for number, part in enumerate(mixture.datasets)
    }
    for number in changes.keys() - sources.keys():
        raise InputError(
            f"{where}datasets.{number}: dataset_mixture has {len(sources)} data sets. "
            "Pick one by its number, counting from 0."
        )
    values["datasets"] = list(merge_mappings(sources, changes).values())
    translation.tell("dataset_mixture -> datasets, with each weight as the `fraction` of that source's rows to use.")
    if any(part.columns for part in mixture.datasets):
        translation.ignore("dataset_mixture: columns", "every column is kept, and each reward reads its own")

    size = mixture.test_split_size
    if size is not None and size >= 1:
        size = math.ceil(size / len(sources))
    for key, ours, value in (("seed", "dataset_seed", mixture.seed), ("test_split_size", "dataset_test_size", size)):
        if key in mixture.model_fields_set and value is not None and document.rank(ours) < rank:
            values[ours] = value
            scope = ", from each source with no held-out split" if key == "test_split_size" else ""
            translation.tell(f"dataset_mixture.{key} -> {ours}: {value}{scope}.")


def _rename(translation: Translation, old: str, value: Any, document: Document, where: str) -> None:
    new, ratio = _RENAMED[old], typed(value)
    if old == "warmup_ratio" and not (isinstance(ratio, int | float) and 0 <= ratio < 1):
        raise InputError(f"{where}warmup_ratio is {value}. Make it a share of the steps, from 0 to below 1.")
    # Side by side, the new name wins unless it is off: transformers read warmup_steps: 0 beside a ratio that way.
    lead = document.rank(new) - document.rank(old)
    if lead > 0 or (lead == 0 and typed(translation.values.get(new))):
        translation.ignore(old, f"{new} replaces it")
    else:
        translation.values[new] = value
        translation.tell(f"{old} -> {new}: {value}.")
