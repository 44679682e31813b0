"""Read from the installed TRL which keys its configs have, with their types, defaults and choices."""

import dataclasses
import re
import typing
from enum import Enum
from functools import cache
from typing import Any

from pydantic import ConfigDict, create_model
from transformers import SchedulerType
from transformers.training_args import OptimizerNames
from trl import AsyncGRPOConfig, GRPOConfig, ModelConfig, SFTConfig

from rewardsmith.options import Options
from rewardsmith.recipe.schema import TrainerKind

# TRL checks these only once the weights are loaded. Its help texts quote the values that they take.
_CHOICE_KEYS = (
    "loss_type", "scale_rewards", "multi_objective_aggregation", "importance_sampling_level", "vllm_mode",
    "vllm_importance_sampling_mode",
)  # fmt: skip
_ENUM_KEYS: dict[str, type[Enum]] = {"lr_scheduler_type": SchedulerType, "optim": OptimizerNames}


class _TrlOptions(Options):
    model_config = ConfigDict(arbitrary_types_allowed=True)


def keys_of(config: type) -> list[str]:
    return [field.name for field in dataclasses.fields(config)]


def config_classes(kind: TrainerKind) -> tuple[type, ...]:
    """The trainer's own comes last, so that its defaults count."""
    own = {"sync": (), "async": (AsyncGRPOConfig,), "sft": (SFTConfig,)}[kind]
    return GRPOConfig, ModelConfig, *own


@cache
def trl_fields(kind: TrainerKind) -> dict[str, dataclasses.Field[Any]]:
    """Return the dataclass field of each key that a recipe for this trainer may set."""
    fields: dict[str, dataclasses.Field[Any]] = {}
    for config in config_classes(kind):
        fields |= {field.name: field for field in dataclasses.fields(config) if field.init}
    return fields


@cache
def options_model(kind: TrainerKind) -> type[Options]:
    """Return TRL's dataclasses as options of ours, so that their values are read and explained like our own."""
    fields = trl_fields(kind)
    hints: dict[str, Any] = {}
    for config in config_classes(kind):
        hints |= typing.get_type_hints(config)

    definitions: dict[str, Any] = {}
    for name, field in fields.items():
        default = field.default_factory() if callable(field.default_factory) else field.default
        definitions[name] = (hints[name], default)
    # TRL declares this one narrower than it accepts it.
    definitions["fsdp"] = (bool | hints["fsdp"], fields["fsdp"].default)
    # And these wider than a recipe can give them.
    definitions["parallelism_config"] = (None, None)
    definitions["model_init_kwargs"] = (dict[str, Any] | None, None)
    return create_model("TrlOptions", __base__=_TrlOptions, **definitions)


def choices_of(field: dataclasses.Field[Any]) -> list[Any]:
    """Return the values that a key may have, or an empty list if TRL does not name them."""
    if field.name in _CHOICE_KEYS and not field.metadata.get("choices"):
        choices = re.findall(r"['`\"]+(\w+)['\"]", field.metadata["help"])
    elif field.name in _ENUM_KEYS:
        choices = [member.value for member in _ENUM_KEYS[field.name]]
    else:
        choices = field.metadata.get("choices") or []
    return list(dict.fromkeys(choices))


def plain(value: Any) -> Any:
    """Return a value as a recipe would write it, and so a member of an enum as its text."""
    return value.value if isinstance(value, Enum) else value
