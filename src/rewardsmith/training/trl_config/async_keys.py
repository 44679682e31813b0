"""Which of a recipe's keys hold under `trainer: async`."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from trl import AsyncGRPOConfig, GRPOConfig, ModelConfig

from rewardsmith.recipe.schema import Settings

_ITS_KEYS = {field.name for field in dataclasses.fields(AsyncGRPOConfig)}
_USUAL_KEYS = {field.name for field in dataclasses.fields(GRPOConfig)}
# Its config lacks these, but the launcher reads them, to start the server.
_SERVER_KEYS = {
    "vllm_server_host", "vllm_server_port", "vllm_tensor_parallel_size", "vllm_max_model_length", "vllm_model_impl",
}  # fmt: skip
# Its config has these, or the model's does, but the trainer cannot honour them.
_UNHONOURED = (
    "deepspeed", "use_liger_kernel", "attn_implementation", "load_in_4bit", "load_in_8bit", "eval_on_start",
    "load_best_model_at_end",
)  # fmt: skip

OWN_KEYS = _ITS_KEYS - _USUAL_KEYS - {field.name for field in dataclasses.fields(ModelConfig)}
IMPLIED = {"use_vllm": True, "vllm_mode": "server"}


def conflicts(settings: Settings, given: Mapping[str, Any], keys: Mapping[str, Any]) -> Iterator[str]:
    """Say what the async trainer cannot honour. `keys` has the defaults too."""
    lacking = [key for key in given if key in _USUAL_KEYS - _ITS_KEYS - _SERVER_KEYS - {*IMPLIED, "scale_rewards"}]
    lacking += ["scale_rewards"] if given.get("scale_rewards") == "batch" else []  # It sees one group at a time.
    lacking += [key for key in IMPLIED if given.get(key, IMPLIED[key]) != IMPLIED[key]]
    lacking += [key for key in _UNHONOURED if given.get(key)] + ["eval_strategy"] * (keys["eval_strategy"] != "no")
    for key in lacking:
        yield (f"trainer: async has no {key}: {given[key]}. Remove that key or set it to null, or use trainer: sync.")
    if settings.dynamic_sampling:
        yield ("trainer: async drops the groups with equal rewards itself. Remove dynamic_sampling.")
    if keys["max_steps"] <= 0:
        yield ("trainer: async fills a step with tokens, so epochs give no number of steps. Set max_steps.")
    elif keys["weight_sync_steps"] < 1 or keys["max_steps"] % keys["weight_sync_steps"]:
        yield ("the server would never get the final weights. Make weight_sync_steps divide max_steps.")
