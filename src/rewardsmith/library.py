"""What a program that imports rewardsmith calls."""

import os
from dataclasses import replace
from typing import Any

from rewardsmith.recipe.defaults import TRL_DEFAULTS
from rewardsmith.recipe.load import load_recipe
from rewardsmith.rewards.decoding import Decoder
from rewardsmith.rewards.function import RewardFunction
from rewardsmith.runs.verifiers import supply_verifiers
from rewardsmith.synth.load import load_reward_fn

__all__ = ["load_reward_fn", "load_signal"]


def load_signal(recipe: str | os.PathLike[str], tokenizer: Any = None) -> RewardFunction:
    """Return a recipe's signal as a reward function for TRL's GRPOTrainer.

    A tokenizer lets it keep special tags, see a template that opens `<think>`, and tell which completions were cut
    off. The default is that of the recipe's `model_name_or_path`.
    """
    loaded = replace(load_recipe(recipe), defaults=TRL_DEFAULTS)  # The trainer is the caller's own.
    supply_verifiers(loaded)
    template_options = loaded.model.chat_template_kwargs or {}
    reader = loaded.reader(None if tokenizer is None else Decoder(tokenizer, template_options))
    return RewardFunction(
        loaded.signal,
        reader,
        loaded.model.model_name_or_path,
        loaded.tokenizer_options,
        template_options,
        loaded.settings.dataset_columns,
        loaded.scaling,
    )
