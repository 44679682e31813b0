"""Check a recipe's keys against what `trainer: async` can honour."""

from collections.abc import Iterator, Mapping
from typing import Any

from rewardsmith.recipe.schema import Settings
from rewardsmith.training.trl_config.installed import keys_of

_ASYNC_KEYS = set(keys_of("AsyncGRPOConfig"))
_SYNC_KEYS = set(keys_of("GRPOConfig"))
# The async config lacks these, but the launcher reads them, to start the server.
_SERVER_KEYS = {
    "vllm_server_host", "vllm_server_port", "vllm_tensor_parallel_size", "vllm_max_model_length", "vllm_model_impl",
}  # fmt: skip
# The async config has these, or the model's does, but the trainer cannot honour them.
_UNHONOURED = (
    "deepspeed", "use_liger_kernel", "attn_implementation", "load_in_4bit", "load_in_8bit", "eval_on_start",
    "load_best_model_at_end",
)  # fmt: skip

ASYNC_ONLY_KEYS = _ASYNC_KEYS - _SYNC_KEYS - set(keys_of("ModelConfig"))
IMPLIED = {"use_vllm": True, "vllm_mode": "server"}
_SYNC_ONLY_KEYS = _SYNC_KEYS - _ASYNC_KEYS - _SERVER_KEYS - {*IMPLIED, "scale_rewards"}


def conflicts(settings: Settings, given: Mapping[str, Any], keys: Mapping[str, Any]) -> Iterator[str]:
    """Say what the async trainer cannot honour. `keys` has the defaults too."""
    for key in _unsupported_keys(given, keys):
        yield f"trainer: async has no {key}: {given[key]}. Remove that key or set it to null, or use trainer: sync."
    if settings.dynamic_sampling:
        yield "trainer: async drops the groups with equal rewards itself. Remove dynamic_sampling."
    if settings.skip_flat_prompts:
        yield "trainer: async draws its prompts itself, so skip_flat_prompts cannot work. Remove it."
    if keys["max_steps"] <= 0:
        yield "trainer: async fills a step with tokens, so epochs give no number of steps. Set max_steps."
    elif keys["weight_sync_steps"] < 1 or keys["max_steps"] % keys["weight_sync_steps"]:
        yield "the server would never get the final weights. Make weight_sync_steps divide max_steps."


def _unsupported_keys(given: Mapping[str, Any], keys: Mapping[str, Any]) -> list[str]:
    unsupported = [key for key in given if key in _SYNC_ONLY_KEYS]
    if given.get("scale_rewards") == "batch":  # The trainer sees one group at a time.
        unsupported.append("scale_rewards")
    unsupported += [key for key in IMPLIED if key in given and given[key] != IMPLIED[key]]
    unsupported += [key for key in _UNHONOURED if given.get(key)]
    if keys["eval_strategy"] != "no":
        unsupported.append("eval_strategy")
    return unsupported
