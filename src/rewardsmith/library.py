"""What a program that imports rewardsmith calls."""

import os
from dataclasses import replace
from typing import Any

from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.preparation.verifiers import ready_to_grade
from rewardsmith.recipe.defaults import TRL_DEFAULTS
from rewardsmith.recipe.load import load_recipe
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
    chat_tokenizer = None if tokenizer is None else ChatTokenizer(tokenizer, loaded.template_options)
    return RewardFunction(
        signal=loaded.signal,
        parser=EpisodeParser(loaded.settings.layout, loaded.model.max_completion_length, chat_tokenizer),
        context=loaded.context(),
        model=loaded.model.model_name_or_path,
        tokenizer_options=loaded.tokenizer_options,
        template_options=loaded.template_options,
        renames=loaded.settings.dataset_columns,
        scaling=loaded.scaling,
    )
