"""Check a recipe's remaining keys against the installed TRL."""

import dataclasses
import math
import re
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Any

from pydantic import ConfigDict, create_model
from trl import AsyncGRPOConfig, GRPOConfig, ModelConfig

from rewardsmith.episodes import TRL_MAX_COMPLETION_LENGTH
from rewardsmith.errors import Faults, InputError, suggest
from rewardsmith.evaluation.metrics import figure_names, metric_name
from rewardsmith.options import Options, locate, typed
from rewardsmith.recipe.batches import BatchPlan
from rewardsmith.recipe.defaults import OUR_DEFAULTS
from rewardsmith.recipe.json_schema import schema_of
from rewardsmith.recipe.load import OUR_KEYS, Recipe
from rewardsmith.recipe.stages import BATCH_KEYS, parse_by_stage, stage_of
from rewardsmith.redaction import redact_settings
from rewardsmith.training.trl_config import async_keys

LOGGING_DEFAULTS: dict[str, Any] = {"logging_steps": 1}
_FILE_KEYS = ("model_name_or_path", "deepspeed", "fsdp_config", "accelerator_config")
# TRL checks these only once the weights are loaded. Its help texts quote the values that they take.
_CHOICE_KEYS = (
    "loss_type", "scale_rewards", "multi_objective_aggregation", "importance_sampling_level", "vllm_mode",
    "vllm_importance_sampling_mode",
)  # fmt: skip
_POSITIVE_KEYS = (*BATCH_KEYS, "temperature", "lora_r", "vllm_tensor_parallel_size")
# The only value that each of these keys may have, and why.
_FIXED = {
    "resume_from_checkpoint": (
        None,
        "a run resumes from the newest complete checkpoint in its output_dir by itself, and model_name_or_path starts "
        "a new run from any other",
    ),
    "remove_unused_columns": (False, "the rewards would lose the row that each prompt came from"),
}


class _TrlOptions(Options):
    model_config = ConfigDict(arbitrary_types_allowed=True)


@dataclass(frozen=True)
class TrlSettings:
    given: dict[str, Any]
    """The TRL keys that the recipe sets."""
    complete: dict[str, Any]
    """Every TRL key, with defaults filled in."""
    stored: dict[str, Any]
    """What a run keeps: the given keys, and the defaults that are ours, so that a later release cannot change them."""

    def batch_plan(self, processes: int) -> BatchPlan:
        keys = ("num_generations", "steps_per_generation", "generation_batch_size", "num_iterations")
        return BatchPlan(
            self.complete["per_device_train_batch_size"],
            processes,
            self.complete["gradient_accumulation_steps"],
            **{key: self.complete[key] for key in keys},
        )


def read_trl_settings(recipe: Recipe) -> TrlSettings:
    with Faults() as faults:
        return parse_trl_settings(recipe, faults)


def parse_trl_settings(recipe: Recipe, faults: Faults) -> TrlSettings:
    """Parse each key in its own stage, and then check them against each other. A faulty key gets its default."""
    where = f"{recipe.path}: "
    is_async = recipe.settings.trainer == "async"
    given = _parse_given(recipe, faults)

    complete = {key: _plain(value) for key, value in _options_model(is_async)()} | LOGGING_DEFAULTS | given
    if is_async:
        complete |= async_keys.IMPLIED
    defaults = {key: value for key, value in recipe.defaults.items() if key not in given}
    if defaults.get("lr_scheduler_type") == "constant" and complete["warmup_steps"]:
        defaults["lr_scheduler_type"] = "constant_with_warmup"  # `constant` would ignore the warm-up.
    complete |= defaults
    in_use = {
        "lora_dropout": complete["use_peft"],
        "vllm_importance_sampling_mode": given.get("use_vllm") and not is_async,
    }
    stored = given | {key: value for key, value in defaults.items() if in_use.get(key, True)}

    for key in ("model_name_or_path", "output_dir"):
        if not complete[key] and faults.passed(stage_of(key)):
            faults.add(f"{where}{key} is not set. Add it to the recipe, or pass --{key}.", stage_of(key))
    conflicts: list[str] = []
    if faults.passed("settings", "training keys"):
        if is_async:
            conflicts += async_keys.conflicts(recipe.settings, given, complete)
        conflicts += _conflicts(given, complete)
        if faults.passed("rewards"):
            conflicts += _validation_conflicts(recipe, complete)
    for conflict in conflicts:
        faults.add(f"{where}{conflict}", "training keys")
    return TrlSettings(given, complete, stored)


def _parse_given(recipe: Recipe, faults: Faults) -> dict[str, Any]:
    """Return the valid TRL keys that the recipe sets, each with a value of its type."""
    where = f"{recipe.path}: "
    is_async = recipe.settings.trainer == "async"
    written = {key: locate(value) if key in _FILE_KEYS else value for key, value in recipe.trl.items()}
    if typed(written.get("resume_from_checkpoint")) is True:
        del written["resume_from_checkpoint"]  # A habit from TRL, and what happens anyway.
    if is_async:
        # A recipe that extends another can take a key back only by setting it to null.
        written = {key: value for key, value in written.items() if value is not None}
        written.setdefault("max_completion_length", TRL_MAX_COMPLETION_LENGTH)  # What the length rewards assume.
    else:
        for key in [key for key in written if key in async_keys.OWN_KEYS]:
            if faults.passed("settings"):
                faults.add(f"{where}{key} is an option of trainer: async. Set that, or remove the key.")
            del written[key]

    parsed = parse_by_stage(_options_model(is_async), written, where, faults, OUR_KEYS)
    switch = typed(written.get("scale_rewards"))
    if isinstance(switch, bool):
        parsed["scale_rewards"] = "group" if switch else "none"
    given = {}
    for key, value in parsed.items():
        with faults.collecting(stage_of(key)):
            _check_value(key, _plain(value), _fields(is_async)[key].metadata, where)
            given[key] = _plain(value)
    return given


def check_batches(recipe: Recipe, trl: TrlSettings, processes: int, faults: Faults) -> None:
    if not faults.passed("settings", "batch keys"):
        return
    keys, where = trl.complete, f"{recipe.path}: "
    if recipe.settings.trainer == "sync":  # The other packs each pass with tokens.
        with faults.collecting("batch keys"):
            trl.batch_plan(processes).check(where)
    size = keys["vllm_tensor_parallel_size"]
    if keys["use_vllm"] and keys["vllm_mode"] == "colocate" and processes % size:
        faults.add(
            f"{where}vllm_tensor_parallel_size is {size}, which does not divide the number of processes, {processes}. "
            f"Use {math.gcd(size, processes)}, or another number of GPUs."
        )


def resolved_recipe(recipe: Recipe, trl_values: dict[str, Any]) -> dict[str, Any]:
    """The recipe with `extends` and overrides applied, and without its secrets."""
    rewards = {name: entry.settings() for name, entry in recipe.signal.entries.items()}
    ours = recipe.settings.model_dump(exclude={"datasets", "allow_reward_edits"}, exclude_none=True)
    ours["guards"] = recipe.settings.guards.model_dump()  # There, null is not the default.
    ours["save_every_minutes"] = minutes_between_saves(recipe, trl_values)
    if recipe.settings.datasets:
        ours["datasets"] = [source.model_dump() for source in recipe.settings.sources()]
    return dict(redact_settings(ours | {"rewards": rewards} | trl_values))


def minutes_between_saves(recipe: Recipe, keys: Mapping[str, Any]) -> float | None:
    is_switched_off = keys.get("save_strategy") == "no" and "save_every_minutes" not in recipe.settings.model_fields_set
    return None if is_switched_off else recipe.settings.save_every_minutes


def _conflicts(given: dict[str, Any], keys: dict[str, Any]) -> Iterator[str]:
    """Find the keys that TRL would refuse only after it has loaded the weights, or never."""
    if keys["max_steps"] <= 0 and (keys["max_steps"] == 0 or keys["num_train_epochs"] <= 0):
        yield "max_steps and num_train_epochs leave nothing to train. Make one of them positive."
    if "use_peft" not in given and (lora := [key for key in given if key.startswith("lora_")]):
        yield f"{lora[0]} has no effect unless LoRA is on. Add use_peft: true, or remove the key."
    if keys["sync_ref_model"] and keys["beta"] == 0:
        yield "sync_ref_model needs a reference model, and beta 0 has none. Set beta, or remove it."
    if keys["sync_ref_model"] and keys["use_peft"]:
        yield "sync_ref_model needs a reference model, and LoRA keeps none. Remove one of them."
    corrects = keys["use_vllm"] and keys["vllm_importance_sampling_correction"]
    if keys["loss_type"] == "vespo" and corrects and not keys["vllm_importance_sampling_mode"].startswith("token"):
        yield "loss_type: vespo needs vllm_importance_sampling_mode: token_truncate or token_mask."


def validation_samples(recipe: Recipe, keys: Mapping[str, Any]) -> int:
    return int(keys["num_generations_eval"] or recipe.settings.eval_samples)


def _validation_conflicts(recipe: Recipe, keys: dict[str, Any]) -> Iterator[str]:
    known = [metric_name(name) for name in figure_names(recipe.signal, [validation_samples(recipe, keys)])]
    if (metric := keys["metric_for_best_model"]) and keys["eval_strategy"] != "no" and metric_name(metric) not in known:
        yield (f"metric_for_best_model: the evaluation has no {metric!r}. Choose from: {', '.join(known)}.")


def _check_value(key: str, value: Any, metadata: Mapping[str, Any], where: str) -> None:
    if key in _FIXED and value != _FIXED[key][0]:
        raise InputError(f"{where}{key}: {value} cannot work here: {_FIXED[key][1]}. Remove the key.")
    if key in _POSITIVE_KEYS and value is not None and value <= 0:
        raise InputError(f"{where}{key} is {value}. Make it greater than 0.")
    if key in ("learning_rate", "beta") and value < 0:
        raise InputError(f"{where}{key} is {value}. It cannot be negative.")
    if key in ("top_p", "min_p") and not 0 <= (value or 0) <= 1:
        raise InputError(f"{where}{key} is {value}, but it is a probability. Keep it between 0 and 1.")
    if (choices := _choices(key, metadata)) and value is not None and value not in choices:
        raise InputError(f"{where}{key}: unknown value {value!r}. {suggest(value, choices)}")


def _choices(key: str, metadata: Mapping[str, Any]) -> list[Any]:
    quoted = re.findall(r"['`\"]+(\w+)['\"]", metadata["help"]) if key in _CHOICE_KEYS else metadata.get("choices")
    return list(dict.fromkeys(quoted or ()))


def trl_schema() -> dict[str, Any]:
    """The keys of either trainer. Any of them may be null, which takes an inherited one back."""
    schema, usual = (
        schema_of(_options_model(True)),
        {**dict(_options_model(False)()), **LOGGING_DEFAULTS, **OUR_DEFAULTS},
    )
    for key, field in _fields(True).items():
        owner = next(
            config.__name__ for config in _configs(True) if key in {each.name for each in dataclasses.fields(config)}
        )
        own = schema["properties"][key]
        default = _plain(usual.get(key, own.pop("default", None)))
        kinds = [kind for kind in own.get("anyOf", [own]) if kind != {"type": "null"}] or [own]
        if choices := _choices(key, field.metadata):
            kinds = [{"enum": choices + [True, False] * (key == "scale_rewards")}]
        elif "$ref" in kinds[0]:  # An enum, or the text of one of its values. YAML 1.1 reads `no` as false.
            kinds = [kinds[0], {"const": False}]
        described = f"A key of TRL's {owner}. Default: {default}."
        schema["properties"][key] = {"description": described, "anyOf": [*kinds, {"type": "null"}]}
    return schema


def _configs(is_async: bool) -> tuple[type, ...]:
    """The async trainer's comes last, so that its defaults count. The keys that it lacks are refused by name."""
    return (GRPOConfig, ModelConfig, AsyncGRPOConfig) if is_async else (GRPOConfig, ModelConfig)


@cache
def _fields(is_async: bool) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for config in _configs(is_async) for field in dataclasses.fields(config) if field.init}


@cache
def _options_model(is_async: bool) -> type[Options]:
    """TRL's dataclasses as options of ours, so that their values are read and explained like our own."""
    hints = {name: hint for config in _configs(is_async) for name, hint in typing.get_type_hints(config).items()}
    definitions: dict[str, Any] = {
        name: (hints[name], field.default_factory() if callable(field.default_factory) else field.default)
        for name, field in _fields(is_async).items()
    }
    # TRL declares these narrower than it accepts them.
    definitions["fsdp"] = (bool | hints["fsdp"], _fields(is_async)["fsdp"].default)
    # And these wider than a recipe can give them.
    definitions["parallelism_config"] = (None, None)
    definitions["model_init_kwargs"] = (dict[str, Any] | None, None)
    return create_model("TrlOptions", __base__=_TrlOptions, **definitions)


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, Enum) else value
