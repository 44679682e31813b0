"""The keys of TRL's that a recipe may set for each trainer, as options of ours."""

from functools import cache
from typing import Any

from pydantic import create_model

from rewardsmith.options import Options
from rewardsmith.recipe.schema import TrainerKind
from rewardsmith.training.trl_config.installed import ConfigName, Key, keys_of

CONFIGS: dict[TrainerKind, ConfigName] = {"sync": "GRPOConfig", "async": "AsyncGRPOConfig", "sft": "SFTConfig"}


def configs_of(kind: TrainerKind) -> tuple[ConfigName, ...]:
    """Return the configs whose keys a recipe may set. The trainer's own comes last, so that its defaults count."""
    shared: tuple[ConfigName, ...] = ("GRPOConfig", "ModelConfig")
    return shared if kind == "sync" else (*shared, CONFIGS[kind])


@cache
def trl_keys(kind: TrainerKind) -> dict[str, Key]:
    return {name: key for config in configs_of(kind) for name, key in keys_of(config).items()}


@cache
def options_model(kind: TrainerKind) -> type[Options]:
    """Return TRL's keys as a pydantic model, so that their values are parsed and explained like our own."""
    definitions: dict[str, Any] = {key.name: (key.hint, key.default) for key in trl_keys(kind).values()}
    return create_model("TrlOptions", __base__=Options, **definitions)
