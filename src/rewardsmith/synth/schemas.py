"""Infer a JSON Schema from values, check a value against one, and write and vary values for calibration."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from rewardsmith.synth.family import repeated_share
from rewardsmith.synth.json_values import BROKEN, Schema, Untyped, difference, first_fault, parse_json, type_name

_MAX_DEPTH = 12
_MAX_PROPERTIES = 100
_MAX_ENUM = 8
_USES_PER_ENUM_VALUE = 5


def induce_schema(values: Sequence[Any], depth: int = 0) -> dict[str, Any]:
    """Return a schema that all the values fit. genson would find no enums, and cannot tell a record from a map."""
    types = set(map(type_name, values))
    if not types or depth > _MAX_DEPTH:
        return {}
    if "number" in types:
        types.discard("integer")
    names = sorted(types)
    schema: dict[str, Any] = {"type": names[0] if len(names) == 1 else names}

    if types - {"null"} == {"string"}:
        strings = [value for value in values if value is not None]
        if _is_an_enum(strings):
            schema["enum"] = sorted(set(strings))
            if "null" in types:
                schema["enum"].append(None)

    objects = [value for value in values if isinstance(value, dict)]
    if objects:
        schema |= _object_schema(objects, depth)

    arrays = [value for value in values if isinstance(value, list)]
    if arrays:
        items = [item for array in arrays for item in array]
        schema["items"] = induce_schema(items, depth + 1)
        if all(arrays):
            schema["minItems"] = 1
    return schema


def _object_schema(objects: list[dict[str, Any]], depth: int) -> dict[str, Any]:
    values_by_key = defaultdict(list)
    for mapping in objects:
        for key, value in mapping.items():
            values_by_key[key].append(value)

    # Where new keys keep coming, as in a count of words, the keys are data and the schema must not list them.
    recurring_share = repeated_share(key for mapping in objects for key in mapping)
    keys_keep_coming = len(values_by_key) > _MAX_ENUM and len(objects) >= 5 and recurring_share < 0.8
    if keys_keep_coming or len(values_by_key) > _MAX_PROPERTIES:
        all_values = [value for values in values_by_key.values() for value in values]
        return {"additionalProperties": induce_schema(all_values, depth + 1)}
    return {
        "properties": {key: induce_schema(values_by_key[key], depth + 1) for key in sorted(values_by_key)},
        "required": sorted(key for key, values in values_by_key.items() if len(values) == len(objects)),
        "additionalProperties": False,
    }


def _is_an_enum(strings: list[str]) -> bool:
    """Return whether so few strings repeat so often that a new one is unlikely to appear."""
    max_distinct = min(_MAX_ENUM, len(strings) / _USES_PER_ENUM_VALUE)
    return len(set(strings)) <= max_distinct and repeated_share(strings) > 0.98


def dump_json(value: Any, **options: Any) -> str:
    """Write a value from `parse_json` as JSON, keeping every digit of its numbers."""
    # json cannot write a Decimal, so each is written as a marked string, and then loses its quotes and its mark.
    marked = json.dumps(value, default=_marked_number, **options)
    return re.sub(r'"\\u0000#([-+.\dE]+)"', r"\1", marked)


def _marked_number(number: Decimal) -> str:
    is_small_integer = abs(number.adjusted()) < 20 and number == number.to_integral_value()
    if is_small_integer:
        return f"\0#{int(number)}"
    return f"\0#{number}"


def with_one_change(value: Any) -> Iterator[Any]:
    """Yield copies of a JSON value that each differ from it in one leaf."""
    if isinstance(value, dict):
        for key, item in value.items():
            for changed in with_one_change(item):
                yield value | {key: changed}
    elif isinstance(value, list):
        for index, item in enumerate(value):
            for changed in with_one_change(item):
                yield [*value[:index], changed, *value[index + 1 :]]
    elif isinstance(value, Decimal):
        yield value + 1 if value.adjusted() < 15 else Decimal(0)
    elif isinstance(value, str):
        yield value + "x"
    else:
        yield not value


def without_first_key(mapping: dict[str, Any]) -> dict[str, Any]:
    return dict(list(mapping.items())[1:])


def with_wrong_shape(mapping: dict[str, Any]) -> dict[str, Any]:
    """Return an object that should fit no inferred schema: it has a nonsense key, and nonsense under every key."""
    return {key: [{"zzyzx": []}] for key in [*mapping, "zzyzx"]}


def schema_fault(value: Any, schema: Schema, path: str = "$") -> str | None:
    """Describe where a value first breaks a schema, or return None if it fits.

    The keywords that are checked are type, enum, properties, required, additionalProperties, items and minItems.
    """
    if isinstance(value, Untyped):
        may_be_a_string = "string" in schema.get("type", "string")
        value = str(value) if may_be_a_string else parse_json(value, or_literal=True)

    kind = type_name(value)
    allowed = schema.get("type", [])
    if isinstance(allowed, str):
        allowed = [allowed]
    is_allowed = not allowed or kind in allowed or (kind == "integer" and "number" in allowed)
    if value is BROKEN or not is_allowed:
        return f"{path} is {kind}, not {' or '.join(allowed) or 'JSON'}"

    if "enum" in schema:
        members = (parse_json(json.dumps(member)) for member in schema["enum"])
        if all(difference(value, member) for member in members):
            return f"{path} is not one of {schema['enum']!s:.200}"
    if kind == "object":
        return _object_fault(value, schema, path)
    if kind == "array":
        return _array_fault(value, schema, path)
    return None


def _object_fault(value: dict[str, Any], schema: Schema, path: str) -> str | None:
    missing = set(schema.get("required", ())) - value.keys()
    if missing:
        return f"{path} lacks {min(missing)!r:.60}"
    properties = schema.get("properties", {})
    additional = schema.get("additionalProperties", {})
    unknown = value.keys() - properties.keys()
    if unknown and additional is False:
        return f"{path} adds {min(unknown)!r:.60}"
    if not isinstance(additional, dict):
        additional = {}
    return first_fault(
        schema_fault(item, properties.get(key, additional), f"{path}.{key:.60}") for key, item in value.items()
    )


def _array_fault(value: list[Any], schema: Schema, path: str) -> str | None:
    if len(value) < schema.get("minItems", 0):
        return f"{path} has too few items"
    item_schema = schema.get("items", {})
    return first_fault(schema_fault(item, item_schema, f"{path}[{index}]") for index, item in enumerate(value))
