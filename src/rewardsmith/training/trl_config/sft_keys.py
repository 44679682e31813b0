"""Check a recipe's keys against `method: sft`. GRPO's keys may stay in it, since the held-out sampling reads some."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

from rewardsmith.generation.policy import Sampling
from rewardsmith.recipe.schema import Settings
from rewardsmith.training.trl_config.installed import keys_of

SFT_ONLY_KEYS = set(keys_of("SFTConfig")) - set(keys_of("GRPOConfig"))
DEFAULTS = {"max_length": None}
"""TRL would cut every row at 1,024 tokens, which is within the reasoning of most traces."""
IMPLIED = {
    "use_vllm": False, "beta": 0.0, "sync_ref_model": False, "num_generations": 1, "num_iterations": 1,
    "steps_per_generation": None, "generation_batch_size": None,
}  # fmt: skip
ALREADY_DONE = {
    "dataset_kwargs": {"skip_prepare_dataset": True},
    "assistant_only_loss": False,
    "shuffle_dataset": False,
}
"""SFTTrainer gets rows that are tokenized, masked and packed."""

_OF_EVALUATION = {*(field.name for field in fields(Sampling)), "chat_template_kwargs", "num_generations_eval"}
_REPLACED = {
    "chat_template_path": "Set chat_template, which may name a file",
    "dataset_text_field": "Give each row `messages`, or a prompt and a `completion`",
    "dataset_kwargs": "Remove it",
}


def conflicts(settings: Settings, given: Mapping[str, Any], keys: Mapping[str, Any]) -> Iterator[str]:
    if settings.trainer == "async":
        yield "method: sft generates nothing to train on, so it has no trainer: async. Remove that."
    for key in ("assistant_only_loss", "completion_only_loss"):
        if given.get(key) is False:
            yield f"{key}: false cannot work here: only the assistant's tokens carry loss. Remove the key."
    for key in _REPLACED.keys() & given.keys():
        yield f"{key} cannot work here, since rewardsmith prepares the rows. {_REPLACED[key]}."
    if keys["packing"] and not keys["max_length"]:
        yield "packing fills rows of max_length tokens, which is not set. Set it."


def unused_keys(given: Mapping[str, Any]) -> list[str]:
    of_grpo = set(keys_of("GRPOConfig")) - set(keys_of("SFTConfig")) - _OF_EVALUATION
    return [key for key in given if key in of_grpo]
