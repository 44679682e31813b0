"""Read the keys of a recipe that are TRL's, fill in their defaults, and write them back as a run stores them."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardsmith.errors import Faults, read_text
from rewardsmith.generation.policy import TRL_MAX_COMPLETION_LENGTH
from rewardsmith.options import locate, typed
from rewardsmith.recipe.batches import BatchPlan
from rewardsmith.recipe.defaults import OUR_DEFAULTS
from rewardsmith.recipe.load import OUR_KEYS, Recipe
from rewardsmith.recipe.schema import EPISODE_LIMITS
from rewardsmith.recipe.stages import parse_by_stage, stage_of
from rewardsmith.redaction import redact_settings
from rewardsmith.training.trl_config import async_keys, rules, sft_keys
from rewardsmith.training.trl_config.fields import options_model, trl_keys
from rewardsmith.training.trl_config.json_schema import schema_of_keys

LOGGING_DEFAULTS: dict[str, Any] = {"logging_steps": 1}
_FILE_KEYS = ("model_name_or_path", "deepspeed", "fsdp_config", "accelerator_config", "resume_from_checkpoint")


@dataclass(frozen=True)
class TrlSettings:
    """A recipe's TRL keys, with more or fewer of the defaults."""

    given: dict[str, Any]
    """The TRL keys that the recipe sets."""
    complete: dict[str, Any]
    """Every TRL key, with defaults filled in."""
    stored: dict[str, Any]
    """What a run keeps: the given keys, and the defaults that are ours, so that a later release cannot change them."""

    def batch_plan(self, processes: int) -> BatchPlan:
        return BatchPlan.of(self.complete, processes)


def read_trl_settings(recipe: Recipe) -> TrlSettings:
    """Like `parse_trl_settings`, but raise the faults."""
    with Faults() as faults:
        return parse_trl_settings(recipe, faults)


def parse_trl_settings(recipe: Recipe, faults: Faults) -> TrlSettings:
    """Parse each key in its own stage, and then check them against each other. A faulty key gets its default."""
    given = _parse_given(recipe, faults)
    trl = _with_defaults(recipe, given)

    where = f"{recipe.path}: "
    for key in ("model_name_or_path", "output_dir"):
        if not trl.complete[key] and faults.passed(stage_of(key)):
            faults.add(f"{where}{key} is not set. Add it to the recipe, or pass --{key}.", stage_of(key))
    for conflict in _conflicts(recipe, trl, faults):
        faults.add(f"{where}{conflict}", "training keys")
    return trl


def _with_defaults(recipe: Recipe, given: dict[str, Any]) -> TrlSettings:
    kind = recipe.settings.trainer_kind
    trl_defaults = dict(options_model(kind)())
    complete = trl_defaults | LOGGING_DEFAULTS | given
    if kind == "async":
        complete |= async_keys.IMPLIED
    elif kind == "sft":
        complete |= sft_keys.DEFAULTS | given | sft_keys.IMPLIED

    our_defaults = {key: value for key, value in recipe.defaults.items() if key not in given}
    if our_defaults.get("lr_scheduler_type") == "constant" and complete["warmup_steps"]:
        our_defaults["lr_scheduler_type"] = "constant_with_warmup"  # `constant` would ignore the warm-up.
    complete |= our_defaults

    # A default is stored only if the run uses it.
    if not complete["use_peft"]:
        our_defaults.pop("lora_dropout", None)
    if kind != "sync" or not given.get("use_vllm"):
        our_defaults.pop("vllm_importance_sampling_mode", None)
    return TrlSettings(given, complete, stored=given | our_defaults)


def _conflicts(recipe: Recipe, trl: TrlSettings, faults: Faults) -> list[str]:
    """Check the keys against each other, as far as each of them is valid by itself."""
    if not faults.passed("settings", "training keys"):
        return []
    conflicts: list[str] = []
    if recipe.settings.method == "sft":
        conflicts += sft_keys.conflicts(recipe.settings, trl.given, trl.complete)
    elif recipe.settings.trainer == "async":
        conflicts += async_keys.conflicts(recipe.settings, trl.given, trl.complete)
    conflicts += rules.conflicts(trl.given, trl.complete)
    if recipe.rules.has_several_turns and trl.given.get("max_tool_calling_iterations") is not None:
        turns = trl.given["max_tool_calling_iterations"] + 1
        conflicts.append(f"max_tool_calling_iterations belongs to TRL's own tool loop. Write max_turns: {turns}.")
    if recipe.rules.has_several_turns and not trl.complete["max_completion_length"]:
        conflicts.append("an episode's turns share max_completion_length, which is null. Set it.")
    if faults.passed("rewards") and recipe.signal.entries:
        samples = validation_samples(recipe, trl.complete)
        conflicts += rules.validation_conflicts(recipe.signal, samples, trl.complete)
    return conflicts


def _parse_given(recipe: Recipe, faults: Faults) -> dict[str, Any]:
    """Return the valid TRL keys that the recipe sets, each with a value of its type."""
    where = f"{recipe.path}: "
    kind = recipe.settings.trainer_kind
    written = _written_keys(recipe, faults)
    parsed = parse_by_stage(options_model(kind), written, where, faults, OUR_KEYS)
    switch = typed(written.get("scale_rewards"))
    if isinstance(switch, bool):
        parsed["scale_rewards"] = "group" if switch else "none"

    given = {}
    for key, value in parsed.items():
        with faults.collecting(stage_of(key)):
            rules.check_value(trl_keys(kind)[key], value, where)
            given[key] = value
    return given


def _written_keys(recipe: Recipe, faults: Faults) -> dict[str, Any]:
    """Return the TRL keys as they are written, with their files located, and without those that do not apply."""
    written = {key: locate(value) if key in _FILE_KEYS else value for key, value in recipe.trl.items()}
    if isinstance(typed(recipe.trl.get("resume_from_checkpoint")), bool):
        del written["resume_from_checkpoint"]  # A habit from TRL, and what happens anyway.
    if recipe.settings.trainer_kind != "sync" or not faults.passed("settings"):
        # A recipe that extends another can take a key back only by setting it to null.
        written = {key: value for key, value in written.items() if value is not None}
    if recipe.settings.method == "sft":
        return {key: value for key, value in written.items() if key not in async_keys.ASYNC_ONLY_KEYS}
    if recipe.settings.trainer == "async":
        written.setdefault("max_completion_length", TRL_MAX_COMPLETION_LENGTH)  # What the length rewards assume.
        return written

    for key in written:
        if key in async_keys.ASYNC_ONLY_KEYS and faults.passed("settings"):
            faults.add(f"{recipe.path}: {key} is an option of trainer: async. Set that, or remove the key.")
        elif key in sft_keys.SFT_ONLY_KEYS and faults.passed("settings"):
            faults.add(f"{recipe.path}: {key} is an option of method: sft. Set that, or remove the key.")
    of_others = async_keys.ASYNC_ONLY_KEYS | sft_keys.SFT_ONLY_KEYS
    return {key: value for key, value in written.items() if key not in of_others}


def check_batches(recipe: Recipe, trl: TrlSettings, processes: int, faults: Faults) -> None:
    """Check that the batch sizes, and vLLM's tensor parallelism, suit this number of processes."""
    if not faults.passed("settings", "batch keys"):
        return
    keys = trl.complete
    where = f"{recipe.path}: "
    if recipe.settings.trainer_kind == "sync":  # Only its batches must hold whole groups.
        with faults.collecting("batch keys"):
            trl.batch_plan(processes).check(where)
    size = keys["vllm_tensor_parallel_size"]
    if keys["use_vllm"] and keys["vllm_mode"] == "colocate" and processes % size:
        faults.add(
            f"{where}vllm_tensor_parallel_size is {size}, which does not divide the number of processes, {processes}. "
            f"Use {math.gcd(size, processes)}, or another number of GPUs."
        )


def check_deepspeed_file(trl: TrlSettings) -> None:
    deepspeed = trl.complete["deepspeed"]
    if isinstance(deepspeed, str) and not deepspeed.startswith("{"):
        read_text(Path(deepspeed))


def export_hub_token(keys: Mapping[str, Any]) -> None:
    """Set HF_TOKEN to the recipe's Hub token, if it has one."""
    loading = keys.get("model_init_kwargs") or {}
    for token in (loading.get("token"), keys.get("hub_token")):
        if isinstance(token, str):
            os.environ["HF_TOKEN"] = token


def resolved_recipe(recipe: Recipe, trl_values: dict[str, Any]) -> dict[str, Any]:
    """Return the recipe with `extends` and overrides applied, and without its secrets."""
    rewards = {name: entry.settings() for name, entry in recipe.signal.entries.items()}
    unused = () if recipe.rules.has_several_turns else ("tools", *EPISODE_LIMITS)
    ours = recipe.settings.model_dump(exclude={"datasets", "allow_reward_edits", *unused}, exclude_none=True)
    ours["guards"] = recipe.settings.guards.model_dump()  # There, null is not the default.
    ours["save_every_minutes"] = minutes_between_saves(recipe, trl_values)
    if recipe.settings.datasets:
        ours["datasets"] = [source.model_dump() for source in recipe.settings.sources()]
    return dict(redact_settings(ours | {"rewards": rewards} | trl_values))


def minutes_between_saves(recipe: Recipe, keys: Mapping[str, Any]) -> float | None:
    """`save_strategy: no` also switches off the saves by the clock, unless the recipe asks for them."""
    if keys.get("save_strategy") == "no" and "save_every_minutes" not in recipe.settings.model_fields_set:
        return None
    return recipe.settings.save_every_minutes


def validation_samples(recipe: Recipe, keys: Mapping[str, Any]) -> int:
    """Return how many completions are sampled for each validation prompt."""
    return int(keys["num_generations_eval"] or recipe.settings.eval_samples)


def trl_schema() -> dict[str, Any]:
    """Return the JSON Schema of TRL's keys, with the defaults that they have here."""
    return schema_of_keys(our_defaults={**LOGGING_DEFAULTS, **OUR_DEFAULTS, **sft_keys.DEFAULTS})
