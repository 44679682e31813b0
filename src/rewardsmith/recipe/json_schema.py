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
    "switchAsText": {"enum": ["yes", "Yes", "no", "No", "on", "On", "off", "Off"]},
}


class _AsWritten(GenerateJsonSchema):
    """Generates a schema that accepts what `Options` does. No key is required, because a base recipe may hold it."""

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
        """A single plain value may stand for a list of one."""
        as_list = super().list_schema(schema)
        if "items" not in as_list or "$ref" in as_list["items"]:
            return as_list
        return {"anyOf": [as_list, as_list["items"]]}

    def enum_schema(self, schema: Any) -> Schema:
        return {"enum": [member.value for member in schema["members"]]}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}


def recipe_schema(trl: Schema) -> Schema:
    """Return the schema of a whole recipe. `trl` describes TRL's keys, in the form that `schema_of` returns."""
    settings = schema_of(Settings)
    open_r1_keys = schema_of(open_r1.Keys)
    entry_options = schema_of(EntryOptions)

    definitions: Schema = {}
    for part in (trl, open_r1_keys, settings, entry_options):
        definitions |= part.get("$defs", {})
    definitions |= _reward_definitions(entry_options["properties"])

    properties: Schema = {key: {"description": "One of Open R1's keys."} for key in open_r1.RETIRED_KEYS}
    for part in (open_r1_keys, trl, settings):
        properties |= part["properties"]
    properties["extends"] = {"description": "Another recipe, whose keys this one changes.", "type": "string"}
    properties["rewards"] = _rewards_key(definitions)
    return {
        "$schema": "https://json-schema.org/draft/2019-09/schema",
        "title": "A rewardsmith recipe",
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
        "$defs": definitions,
    }


def schema_of(options: type[Options]) -> Schema:
    """Return the schema of one set of options, as a user may write them."""
    return options.model_json_schema(schema_generator=_AsWritten)


def _reward_definitions(entry_keys: Schema) -> Schema:
    """Define the keys that all entries share (`placement`), each reward type's options, and any entry (`reward`)."""
    type_key = entry_keys["type"] | {"enum": list(reward_types())}
    shared_keys = entry_keys | {"type": type_key}
    definitions: Schema = {"placement": {"properties": shared_keys}}

    options_by_type = []
    for name, reward in reward_types().items():
        options = schema_of(reward)
        keys = dict.fromkeys(shared_keys, True) | options["properties"]
        definitions[name] = {"description": options["description"], "properties": keys, "additionalProperties": False}
        has_this_type = {"type": "object", "required": ["type"], "properties": {"type": {"const": name}}}
        options_by_type.append({"if": has_this_type, "then": _ref(name)})

    weight_or_options = [{"type": ["number", "boolean", "null", "object"]}, *_SPELLINGS.values()]
    definitions["reward"] = {"anyOf": weight_or_options, "allOf": [_ref("placement"), *options_by_type]}
    return definitions


def _rewards_key(definitions: Schema) -> Schema:
    """Describe `rewards:`. An entry that is named after a reward type has that type, unless it sets `type`."""
    named_after_a_type = {}
    for name in reward_types():
        named_after_a_type[name] = {
            "description": definitions[name]["description"],
            "allOf": [_ref("reward")],
            "if": {"required": ["type"]},
            "else": _ref(name),
        }
    return {
        "description": "Each reward's weight, or its options.",
        "type": "object",
        "properties": named_after_a_type,
        "additionalProperties": _ref("reward"),
    }


def _ref(definition: str) -> Schema:
    return {"$ref": f"#/$defs/{definition}"}
