"""Induce a JSON Schema from values. genson would find no enums, and cannot tell a record from a map."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from rewardsmith.synth.family import repeated_share
from rewardsmith.synth.json_values import BROKEN, Schema, Untyped, difference, parse_json, type_name

_MAX_DEPTH = 12
_MAX_PROPERTIES = 100
_MAX_ENUM, _USES_PER_ENUM_VALUE = 8, 5


def induce_schema(values: Sequence[Any], depth: int = 0) -> dict[str, Any]:
    kinds = set(map(type_name, values))
    if not kinds or depth > _MAX_DEPTH:
        return {}
    names = sorted(kinds - {"integer"} if "number" in kinds else kinds)
    schema: dict[str, Any] = {"type": names[0] if len(names) == 1 else names}
    if kinds - {"null"} == {"string"} and _is_closed(words := [value for value in values if value is not None]):
        schema["enum"] = [*sorted(set(words)), *[None] * ("null" in kinds)]
    if objects := [value for value in values if isinstance(value, dict)]:
        schema |= _object_schema(objects, depth)
    if arrays := [value for value in values if isinstance(value, list)]:
        schema["items"] = induce_schema([item for array in arrays for item in array], depth + 1)
        schema |= {"minItems": 1} if all(arrays) else {}
    return schema


def _object_schema(objects: list[dict[str, Any]], depth: int) -> dict[str, Any]:
    by_key = defaultdict(list)
    for each in objects:
        for key, value in each.items():
            by_key[key].append(value)
    # Where new keys keep coming, as in a count of words, the keys are data.
    recurring = repeated_share(key for each in objects for key in each)
    if len(by_key) > _MAX_PROPERTIES or (len(by_key) > _MAX_ENUM and len(objects) >= 5 and recurring < 0.8):
        return {"additionalProperties": induce_schema([item for items in by_key.values() for item in items], depth + 1)}
    return {
        "properties": {key: induce_schema(by_key[key], depth + 1) for key in sorted(by_key)},
        "required": sorted(key for key, items in by_key.items() if len(items) == len(objects)),
        "additionalProperties": False,
    }


def _is_closed(words: list[str]) -> bool:
    counts = Counter(words)
    return len(counts) <= min(_MAX_ENUM, len(words) / _USES_PER_ENUM_VALUE) and repeated_share(words) > 0.98


def dump_json(value: Any, **options: Any) -> str:
    """Write what `parse_json` read, with every digit of its numbers."""
    return re.sub(r'"\\u0000#([-+.\dE]+)"', r"\1", json.dumps(value, default=_marked_number, **options))


def _marked_number(number: Decimal) -> str:
    is_small_integer = abs(number.adjusted()) < 20 and number == number.to_integral_value()
    return f"\0#{int(number) if is_small_integer else number}"


def with_one_change(value: Any) -> Iterator[Any]:
    """Copies that each differ from the value in one place."""
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: changed} for changed in with_one_change(value[key]))
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from ([*value[:place], changed, *value[place + 1 :]] for changed in with_one_change(item))
    elif isinstance(value, Decimal):
        yield value + 1 if value.adjusted() < 15 else Decimal(0)
    else:
        yield value + "x" if isinstance(value, str) else not value


def schema_fault(value: Any, schema: Schema, path: str = "$") -> str | None:
    """Knows these words of JSON Schema: type, enum, properties, required, additionalProperties, items and minItems."""
    if isinstance(value, Untyped):
        value = str(value) if "string" in schema.get("type", "string") else parse_json(value, or_literal=True)
    kind, allowed = type_name(value), schema.get("type", [])
    allowed = [allowed] if isinstance(allowed, str) else allowed
    if value is BROKEN or (allowed and kind not in allowed and not (kind == "integer" and "number" in allowed)):
        return f"{path} is {kind}, not {' or '.join(allowed) or 'JSON'}"
    if "enum" in schema and all(difference(value, parse_json(json.dumps(each))) for each in schema["enum"]):
        return f"{path} is not one of {schema['enum']!s:.200}"
    parts = []
    if kind == "object":
        known, others = schema.get("properties", {}), schema.get("additionalProperties", {})
        if missing := set(schema.get("required", ())) - value.keys():
            return f"{path} lacks {min(missing)!r:.60}"
        if others is False and (unknown := value.keys() - known.keys()):
            return f"{path} adds {min(unknown)!r:.60}"
        others = others if isinstance(others, dict) else {}
        parts = [(item, known.get(key, others), f"{path}.{key:.60}") for key, item in value.items()]
    elif kind == "array":
        if len(value) < schema.get("minItems", 0):
            return f"{path} has too few items"
        parts = [(item, schema.get("items", {}), f"{path}[{n}]") for n, item in enumerate(value)]
    return next(filter(None, (schema_fault(*part) for part in parts)), None)
