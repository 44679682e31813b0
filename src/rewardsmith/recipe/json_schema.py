"""A JSON Schema of a recipe, with which an editor completes and checks its keys."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from rewardsmith.options import Options
from rewardsmith.recipe import open_r1
from rewardsmith.recipe.schema import Settings
from rewardsmith.rewards.entries import EntryOptions
from rewardsmith.rewards.registry import reward_types

Schema = dict[str, Any]

# YAML 1.1 and 1.2 disagree about the types of 1e-6 and of `off`. We read both by the key that they stand under.
_SPELLINGS = {
    "numberAsText": {"type": "string", "pattern": r"^[-+]?[\d_.]+([eE][-+]?\d+)?$"},
    "switchAsText": {"enum": [spelling for word in ("yes", "no", "on", "off") for spelling in (word, word.title())]},
}


class _AsWritten(GenerateJsonSchema):
    """Accepts what `Options` accepts. No key is required, because a base recipe may hold it."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def field_is_required(self, field: Any, total: bool) -> bool:
        return False

    def float_schema(self, schema: Any) -> Schema:
        return {"anyOf": [super().float_schema(schema), _SPELLINGS["numberAsText"]]}

    def bool_schema(self, schema: Any) -> Schema:
        return {"anyOf": [super().bool_schema(schema), _SPELLINGS["switchAsText"]]}

    def str_schema(self, schema: Any) -> Schema:
        return {"type": ["string", "number", "boolean"]}

    def list_schema(self, schema: Any) -> Schema:
        whole = super().list_schema(schema)
        return {"anyOf": [whole, whole["items"]]} if "$ref" not in whole.get("items", {"$ref": ""}) else whole

    def enum_schema(self, schema: Any) -> Schema:
        return {"enum": [member.value for member in schema["members"]]}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}


def recipe_schema(trl: Schema) -> Schema:
    """`trl` describes TRL's keys, as `schema_of` does."""
    ours, foreign, placement = schema_of(Settings), schema_of(open_r1.Keys), schema_of(EntryOptions)
    definitions = {
        name: each for part in (trl, foreign, ours, placement) for name, each in part.get("$defs", {}).items()
    }
    shared = placement["properties"] | {"type": placement["properties"]["type"] | {"enum": list(reward_types())}}
    definitions["placement"] = {"properties": shared}
    for name, reward in reward_types().items():
        options = schema_of(reward)
        keys = dict.fromkeys(shared, True) | options["properties"]
        definitions[name] = {"description": options["description"], "properties": keys, "additionalProperties": False}
    typed = [
        {"if": {"type": "object", "required": ["type"], "properties": {"type": {"const": name}}}, "then": _to(name)}
        for name in reward_types()
    ]
    weight = [{"type": ["number", "boolean", "null", "object"]}, *_SPELLINGS.values()]
    definitions["reward"] = {"anyOf": weight, "allOf": [_to("placement"), *typed]}
    by_name = {
        name: {"description": definitions[name]["description"], "allOf": [_to("reward")]}
        | {"if": {"required": ["type"]}, "else": _to(name)}
        for name in reward_types()
    }
    rewards = {"description": "Each reward's weight, or its options.", "type": "object", "properties": by_name}
    keys = {
        "extends": {"description": "Another recipe, whose keys this one changes.", "type": "string"},
        "rewards": rewards | {"additionalProperties": _to("reward")},
    }
    old = {key: {"description": "One of Open R1's keys."} for key in open_r1.RETIRED_KEYS}
    return {
        "$schema": "https://json-schema.org/draft/2019-09/schema",
        "title": "A rewardsmith recipe",
        "type": "object",
        "properties": old | foreign["properties"] | trl["properties"] | ours["properties"] | keys,
        "additionalProperties": False,
        "$defs": definitions,
    }


def schema_of(options: type[Options]) -> Schema:
    return options.model_json_schema(schema_generator=_AsWritten)


def _to(definition: str) -> Schema:
    return {"$ref": f"#/$defs/{definition}"}
