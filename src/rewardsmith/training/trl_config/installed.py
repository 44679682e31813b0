"""What the installed TRL's configs say of their keys. Importing them takes seconds, so this is kept in the cache."""

import dataclasses
import operator
import re
import typing
from enum import Enum
from functools import cache, reduce
from importlib.metadata import version
from types import UnionType
from typing import Any, Literal, NamedTuple

from rewardsmith.cache import remembered
from rewardsmith.imports import importing_much

ConfigName = Literal["GRPOConfig", "ModelConfig", "AsyncGRPOConfig", "SFTConfig"]

# TRL checks these only once the weights are loaded. Its help texts quote the values that they take.
_CHOICE_KEYS = (
    "loss_type", "scale_rewards", "multi_objective_aggregation", "importance_sampling_level", "vllm_mode",
    "vllm_importance_sampling_mode",
)  # fmt: skip


class Key(NamedTuple):
    name: str
    hint: Any
    """Its type, with text in place of an enum."""
    default: Any
    choices: list[Any]
    """The values that it may have, or none if TRL does not name them."""


def keys_of(config: ConfigName) -> dict[str, Key]:
    return _all_keys()[config]


@cache
def installed_versions() -> list[str]:
    return [version(package) for package in ("trl", "transformers", "accelerate", "torch")]


@cache
def _all_keys() -> dict[ConfigName, dict[str, Key]]:
    return remembered(("TRL's keys", installed_versions()), _read_configs, always=True)


def _read_configs() -> dict[ConfigName, dict[str, Key]]:
    with importing_much():
        import trl

        configs = {name: getattr(trl, name) for name in typing.get_args(ConfigName)}
    keys = {}
    for name, config in configs.items():
        hints = typing.get_type_hints(config)
        # TRL declares this one narrower than it accepts it, and the others wider than a recipe can give them.
        hints["fsdp"] = bool | hints.get("fsdp", str)
        hints |= {"parallelism_config": None, "model_init_kwargs": dict[str, Any] | None}
        fields = [field for field in dataclasses.fields(config) if field.init]
        keys[name] = {field.name: _key_of(field, hints[field.name]) for field in fields}
    return keys


def _key_of(field: dataclasses.Field[Any], hint: Any) -> Key:
    default = field.default_factory() if callable(field.default_factory) else field.default
    choices = field.metadata.get("choices") or []
    if field.name in _CHOICE_KEYS and not choices:
        choices = re.findall(r"['`\"]+(\w+)['\"]", field.metadata["help"])
    for enum in filter(_is_an_enum, typing.get_args(hint)):
        choices = [member.value for member in enum]
    plain_default = default.value if isinstance(default, Enum) else default
    return Key(field.name, _without_enums(hint), plain_default, list(dict.fromkeys(choices)))


def _without_enums(hint: Any) -> Any:
    """To read an enum back from the cache would import its library."""
    if _is_an_enum(hint):
        return str
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (UnionType, typing.Union):
        return reduce(operator.or_, map(_without_enums, arguments))
    if origin is list:
        return origin[_without_enums(arguments[0])]
    return hint


def _is_an_enum(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, Enum)
