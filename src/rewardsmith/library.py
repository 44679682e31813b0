"""The public Python API: `load_signal` and `load_reward_fn` give reward functions for a TRL trainer of your own."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.preparation.verifiers import ready_to_grade
from rewardsmith.recipe.defaults import TRL_DEFAULTS
from rewardsmith.recipe.load import Recipe, load_recipe
from rewardsmith.rewards.parser import EpisodeParser
from rewardsmith.rewards.trl_adapter import RewardFunction
from rewardsmith.synth.load import load_reward_fn

__all__ = ["load_reward_fn", "load_signal"]


def load_signal(recipe: str | os.PathLike[str], tokenizer: Any = None) -> RewardFunction:
    """Return a recipe's signal as a reward function for TRL's GRPOTrainer.

    A tokenizer lets it keep special tags, see a template that opens `<think>`, and tell which completions were cut
    off. The default is that of the recipe's `model_name_or_path`.
    """
    loaded = replace(load_recipe(recipe), defaults=TRL_DEFAULTS)  # The trainer is the caller's own.
    loaded = ready_to_grade(loaded)
    chat_tokenizer = None if tokenizer is None else loaded.chat_tokenizer(tokenizer)
    return RewardFunction(
        signal=loaded.signal,
        parser=EpisodeParser(loaded.settings.layout, loaded.model.max_completion_length, chat_tokenizer),
        context=loaded.context(),
        load_tokenizer=partial(_load_tokenizer, loaded) if loaded.model.model_name_or_path else None,
        renames=loaded.settings.renames,
        scaling=loaded.scaling,
    )


def _load_tokenizer(recipe: Recipe) -> ChatTokenizer:
    return recipe.chat_tokenizer(recipe.load_tokenizer(str(recipe.model.model_name_or_path)))
