"""Which stage of the checks each recipe key belongs to. A fault in a key skips the checks that depend on its stage."""

from collections.abc import Collection, Mapping
from typing import Any

from rewardsmith.errors import Faults, Stage, nearest
from rewardsmith.options import Options
from rewardsmith.recipe.schema import Settings

BATCH_KEYS = {
    "per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps", "generation_batch_size",
    "steps_per_generation", "num_generations", "num_generations_eval", "num_iterations",
}  # fmt: skip
_MODEL_KEYS = {
    "model_name_or_path", "model_revision", "trust_remote_code", "chat_template_kwargs", "max_completion_length",
    "vllm_max_model_length",
}  # fmt: skip
_REWARD_KEYS = {"rewards", "reward_funcs", "reward_weights"}


def stage_of(key: str) -> Stage:
    if key in Settings.model_fields:
        return "settings"
    if key in _REWARD_KEYS:
        return "rewards"
    if key in _MODEL_KEYS:
        return "model keys"
    if key in BATCH_KEYS:
        return "batch keys"
    if key == "output_dir":
        return "output_dir"
    return "training keys"


def parse_by_stage(
    options: type[Options], values: Mapping[str, Any], where: str, faults: Faults, also_known: Collection[str] = ()
) -> dict[str, Any]:
    """Parse keys that do not depend on each other, and return the valid ones. A fault fails only its key's stage."""
    known = [*options.model_fields, *also_known]
    parsed = {}
    for key, value in values.items():
        with faults.collecting(_intended_stage(key, known)):
            parsed[key] = getattr(options.parse({key: value}, where, also_known), key)
    return parsed


def _intended_stage(key: str, known: Collection[str]) -> Stage | None:
    """A misspelled key fails the stage of the key that was meant."""
    if key in known:
        return stage_of(key)
    meant = nearest(key, known)
    if meant:
        return stage_of(meant[0])
    return None
