"""Describe TRL's keys as a JSON Schema, with which editors complete and check a recipe."""

from collections.abc import Mapping
from typing import Any

from rewardsmith.recipe.json_schema import schema_of
from rewardsmith.recipe.schema import TrainerKind
from rewardsmith.training.trl_config.fields import configs_of, options_model, trl_keys
from rewardsmith.training.trl_config.installed import Key, keys_of

_NULL = {"type": "null"}


def schema_of_keys(our_defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Describe the keys of every trainer. Any of them may be null, which takes an inherited one back."""
    schema = _schema_for("async", {**dict(options_model("sync")()), **our_defaults})
    of_sft = _schema_for("sft", our_defaults)["properties"]
    schema["properties"]["loss_type"]["anyOf"][0]["enum"] += of_sft["loss_type"]["anyOf"][0]["enum"]
    schema["properties"] |= {key: value for key, value in of_sft.items() if key not in schema["properties"]}
    return schema


def _schema_for(kind: TrainerKind, usual_defaults: Mapping[str, Any]) -> dict[str, Any]:
    schema = schema_of(options_model(kind))
    for key, field in trl_keys(kind).items():
        generated = schema["properties"][key]
        own_default = generated.pop("default", None)
        default = usual_defaults.get(key, own_default)
        owner = next(config for config in configs_of(kind) if key in keys_of(config))
        schema["properties"][key] = {
            "description": f"A key of TRL's {owner}. Default: {default}.",
            "anyOf": [*_alternatives(field, generated), dict(_NULL)],
        }
    return schema


def _alternatives(field: Key, generated: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the schemas of a key's values other than null. `generated` is what pydantic made of its type."""
    if field.name == "scale_rewards":
        return [{"enum": [*field.choices, True, False]}]
    if field.choices:
        return [{"enum": field.choices + [False] * ("no" in field.choices)}]  # YAML 1.1 reads `no` as false.
    return [kind for kind in generated.get("anyOf", [generated]) if kind != _NULL] or [generated]
