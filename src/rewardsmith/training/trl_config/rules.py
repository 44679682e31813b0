"""Find the values and the combinations of keys that TRL would refuse only after it has loaded the weights, or never."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from rewardsmith.errors import InputError, suggest
from rewardsmith.evaluation.metrics import figure_names, metric_name
from rewardsmith.recipe.stages import BATCH_KEYS
from rewardsmith.rewards.signal import Signal
from rewardsmith.training.trl_config.installed import Key

_OPTIONS_OF_BOTH_ENGINES = {"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "stop_strings"}
_POSITIVE_KEYS = (*BATCH_KEYS, "temperature", "lora_r", "vllm_tensor_parallel_size")
# The only value that each of these keys may have, and why.
_FIXED = {
    "remove_unused_columns": (False, "the rewards would lose the row that each prompt came from"),
}


def check_value(field: Key, value: Any, where: str) -> None:
    """Refuse a value that has the right type, but cannot work whatever the other keys are."""
    key = field.name
    if key in _FIXED:
        only_value, reason = _FIXED[key]
        if value != only_value:
            raise InputError(f"{where}{key}: {value} cannot work here: {reason}. Remove the key.")
    if value is None:
        return
    if key in _POSITIVE_KEYS and value <= 0:
        raise InputError(f"{where}{key} is {value}. Make it greater than 0.")
    if key in ("learning_rate", "beta") and value < 0:
        raise InputError(f"{where}{key} is {value}. It cannot be negative.")
    if key in ("top_p", "min_p") and not 0 <= value <= 1:
        raise InputError(f"{where}{key} is {value}, but it is a probability. Keep it between 0 and 1.")
    if field.choices and value not in field.choices:
        raise InputError(f"{where}{key}: unknown value {value!r}. {suggest(value, field.choices)}")


def conflicts(given: Mapping[str, Any], keys: Mapping[str, Any]) -> Iterator[str]:
    """Say which keys do not go together. `given` holds those that the recipe sets, and `keys` the defaults too."""
    counts_epochs = keys["max_steps"] < 0
    if keys["max_steps"] == 0 or (counts_epochs and keys["num_train_epochs"] <= 0):
        yield "max_steps and num_train_epochs leave nothing to train. Make one of them positive."
    lora_keys = [key for key in given if key.startswith("lora_")]
    if lora_keys and "use_peft" not in given:
        yield f"{lora_keys[0]} has no effect unless LoRA is on. Add use_peft: true, or remove the key."
    if keys["sync_ref_model"] and keys["beta"] == 0:
        yield "sync_ref_model needs a reference model, and beta 0 has none. Set beta, or remove it."
    if keys["sync_ref_model"] and keys["use_peft"]:
        yield "sync_ref_model needs a reference model, and LoRA keeps none. Remove one of them."
    corrects = keys["use_vllm"] and keys["vllm_importance_sampling_correction"]
    if keys["loss_type"] == "vespo" and corrects and not keys["vllm_importance_sampling_mode"].startswith("token"):
        yield "loss_type: vespo needs vllm_importance_sampling_mode: token_truncate or token_mask."
    yield from _generation_conflicts(keys["generation_kwargs"] or {}, keys["use_vllm"])


def _generation_conflicts(generation_kwargs: Mapping[str, Any], use_vllm: bool) -> Iterator[str]:
    """Under vLLM, an option of transformers' would crash the first step, or be ignored by a server."""
    for key in generation_kwargs:
        # transformers ignores a key that it does not know, and so does a server.
        if key != "stop_strings" and difflib.get_close_matches(key, ["stop_strings", "stop_sequences"], cutoff=0.85):
            yield f"generation_kwargs: unknown key {key!r}. Did you mean 'stop_strings'?"
    if not use_vllm or not generation_kwargs:
        return
    from transformers import GenerationConfig  # It takes seconds.

    for key in generation_kwargs:
        if key == "seed":
            yield "generation_kwargs.seed would give a group the same completion each time. Remove it."
        elif key not in _OPTIONS_OF_BOTH_ENGINES and hasattr(GenerationConfig(), key):
            yield f"generation_kwargs.{key} is an option of transformers, which vLLM lacks. Remove it, or use vLLM's."


def validation_conflicts(signal: Signal, samples: int, keys: Mapping[str, Any]) -> Iterator[str]:
    """Say so if the best checkpoint is to be chosen by a metric that validation does not measure."""
    metric = keys["metric_for_best_model"]
    if not metric or keys["eval_strategy"] == "no":
        return
    known = [metric_name(name) for name in figure_names(signal, [samples])]
    if metric_name(metric) not in known:
        yield f"metric_for_best_model: the evaluation has no {metric!r}. Choose from: {', '.join(known)}."
