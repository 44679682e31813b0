"""Find the JSON objects and arrays in a text, parse them exactly, and compare them."""

import ast
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

from rewardsmith.answers.completion import Completion, read_completion
from rewardsmith.answers.mentions import Mention
from rewardsmith.answers.verdicts import Verdict

MAX_DEPTH = 100
BROKEN: Any = object()
"""What text that is not valid JSON parses to. It equals nothing."""
Schema = Mapping[str, Any]
MASK = re.compile("\\{\ue000[0-9]+\\}")
"""Matches a placeholder that `mask_documents` leaves in a text."""

_JSON_OPENS = re.compile(r"""\{\s*["'}]|(?<![\w}^\\])\{|(?<![\w\\])\[\s*(?:[-\d"'\[\]{]|true|false|null)""")
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
# After these, a value that is still open has been abandoned.
_JSON_PARTS = r"(?P<open>[\[{])|(?P<close>[\]}])|(?P<abandoned>```|</?tool_call>|\n\n(?=[A-Z]))"
_JSON_TOKEN = re.compile(rf"{_STRING}|{_JSON_PARTS}|(?P<interval>\))")
_LITERAL_TOKEN = re.compile(_STRING + "|" + _STRING.replace('"', "'") + "|" + _JSON_PARTS)
_TYPE_NAMES = {type(None): "null", bool: "boolean", str: "string", list: "array", dict: "object"}


class Untyped(str):
    """A tool call's argument that was written between tags, where 3 may be a number or a string."""


def find_documents(text: str) -> list[Mention]:
    """Find each outermost object or array, valid or not. A part of a broken one is never taken for a whole."""
    documents = []
    opening = _JSON_OPENS.search(text)
    while opening:
        start = opening.start()
        end = _document_end(text, start)
        documents.append(Mention(text[start:end], start, end))
        opening = _JSON_OPENS.search(text, end)
    return documents


def _document_end(text: str, start: int) -> int:
    """Return where the object or array that opens at `start` is closed or abandoned."""
    is_python_literal = re.match(r"[\[{\s]*'", text[start : start + 40])
    tokens = _LITERAL_TOKEN if is_python_literal else _JSON_TOKEN
    depth = 0
    for token in tokens.finditer(text, start):
        kind = token.lastgroup
        if kind == "open":
            depth += 1
        elif kind == "close":
            depth -= 1
        if depth == 0:
            return token.end()
        if kind == "abandoned" or (kind == "interval" and depth == 1):  # [0, 1) is an interval, not an array.
            return token.start()
    return len(text)


def mask_documents(completion: Completion) -> tuple[Completion, dict[str, str]]:
    """Replace each JSON document by a placeholder. Return the new completion, and each placeholder's document.

    This keeps a tag or the word "answer" inside a document from being read as the response's own.
    """
    documents: dict[str, str] = {}

    def mask(text: str, only_valid: bool) -> str:
        pieces = []
        position = 0
        for document in find_documents(text):
            if document.text in documents:
                continue  # It is a placeholder already.
            if only_valid and parse_json(document.text) is BROKEN:
                continue
            placeholder = f"{{\ue000{len(documents)}}}"
            documents[placeholder] = document.text
            pieces += [text[position : document.start], placeholder]
            position = document.end
        return "".join(pieces) + text[position:]

    text = completion.text.replace("{\ue000", "{")  # The completion must not bring placeholders of its own.
    # A broken document may run on past the end of the reasoning, so those are masked only once that is split off.
    masked = read_completion(mask(text, only_valid=True), finished=completion.finished)
    return replace(masked, response=mask(masked.response, only_valid=False)), documents


def parse_json(text: str, or_literal: bool = False) -> Any:
    """Parse JSON with its numbers as exact decimals, or return BROKEN. `or_literal` also accepts a Python literal."""
    try:
        value = json.loads(
            text,
            parse_int=Decimal,
            parse_float=Decimal,
            parse_constant=_refuse_constant,
            object_pairs_hook=_unique_keys,
        )
    except (ValueError, ArithmeticError, RecursionError):
        return _parse_literal(text) if or_literal else BROKEN
    if _is_too_deep(value):
        return BROKEN
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        children: list[Any] = []
        for parent in level:
            if isinstance(parent, dict):
                children += parent.values()
            elif isinstance(parent, list):
                children += parent
        if not children:
            return False
        level = children
    return True


def _parse_literal(text: str) -> Any:
    if len(text) >= 100_000:
        return BROKEN
    try:
        return parse_json(json.dumps(ast.literal_eval(text)))
    except (ValueError, SyntaxError, TypeError, ArithmeticError, RecursionError, MemoryError):
        return BROKEN


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError("a key with two values is two answers")
    return result


def type_name(value: Any) -> str:
    """Return JSON Schema's name for the type of a value from `parse_json`."""
    if isinstance(value, Decimal):
        return "integer" if value == value.to_integral_value() else "number"
    return _TYPE_NAMES.get(type(value), "invalid JSON")


def difference(answer: Any, gold: Any, lenient: Schema | None = None, path: str = "$") -> str | None:
    """Describe where two JSON values first differ, or return None if they are equal.

    Keys have no order, and 1.0 equals 1, but `true` and "1" do not.

    A table's column gives every row all keys, with null for those it lacks. For a gold from one, `lenient` is the
    schema: a null may be left out, unless the schema requires its key.
    """
    if isinstance(answer, Untyped):
        answer = str(answer) if isinstance(gold, str) else parse_json(answer, or_literal=True)
    if type(answer) is not type(gold) or answer is BROKEN:
        return f"{path} is {type_name(answer)}, not {type_name(gold)}"
    if isinstance(gold, dict):
        return _object_difference(answer, gold, lenient, path)
    if isinstance(gold, list):
        return _array_difference(answer, gold, lenient, path)
    if answer != gold:
        return f"{path} is {answer!s:.60}, not {gold!s:.60}"
    return None


def _object_difference(answer: dict[str, Any], gold: dict[str, Any], lenient: Schema | None, path: str) -> str | None:
    missing = gold.keys() - answer.keys()
    if lenient is not None:
        required = lenient.get("required", ())
        missing = {key for key in missing if gold[key] is not None or key in required}
    if missing:
        return f"{path} lacks {min(missing)!r:.60}"
    added = answer.keys() - gold.keys()
    if added:
        return f"{path} adds {min(added)!r:.60}"
    properties = _subschema(lenient, "properties")
    return first_fault(
        difference(answer[key], gold[key], _subschema(properties, key), f"{path}.{key:.60}") for key in answer
    )


def _array_difference(answer: list[Any], gold: list[Any], lenient: Schema | None, path: str) -> str | None:
    if len(answer) != len(gold):
        return f"{path} has {len(answer)} items, not {len(gold)}"
    item_schema = _subschema(lenient, "items")
    return first_fault(
        difference(answer[index], gold[index], item_schema, f"{path}[{index}]") for index in range(len(gold))
    )


def count_fields(answer: Any, gold: Any, lenient: Schema | None = None) -> tuple[int, int]:
    """Return how many fields are right, and how many there are. One that the answer adds counts as a wrong one.

    A field is a value with no others inside it. A null that may be left out is not counted.
    """
    if isinstance(answer, Untyped) and not isinstance(gold, str):
        answer = parse_json(answer, or_literal=True)
    if type(answer) is not type(gold) or not isinstance(gold, dict | list) or not (gold or answer):
        return (0, _size(gold)) if difference(answer, gold, lenient) else (1, 1)
    given, wanted = _parts(answer), _parts(gold)
    right = total = 0
    for key in given.keys() | wanted.keys():
        is_optional = lenient is not None and key not in lenient.get("required", ())
        if is_optional and key in wanted and wanted[key] is None and given.get(key) is None:
            continue
        if key not in given or key not in wanted:
            total += _size(given.get(key, wanted.get(key)))
            continue
        schema = _subschema(lenient, "items")
        if isinstance(gold, dict):
            schema = _subschema(_subschema(lenient, "properties"), key)
        counts = count_fields(given[key], wanted[key], schema)
        right, total = right + counts[0], total + counts[1]
    return right, total


def _parts(container: dict[str, Any] | list[Any]) -> dict[Any, Any]:
    return container if isinstance(container, dict) else dict(enumerate(container))


def _size(value: Any) -> int:
    if not value or not isinstance(value, dict | list):
        return 1
    return sum(map(_size, _parts(value).values()))


def with_credit(fault: str, right: int, total: int) -> Verdict:
    """Return the verdict on a wrong answer, with partial credit that is always below 1."""
    total = max(total, right + 1)
    return Verdict(False, f"{right} of {total} fields are right: {fault}", right / total)


def _subschema(schema: Schema | None, key: str) -> Schema | None:
    """Look up a part of a schema. None, which asks for a strict comparison, stays None."""
    if schema is None:
        return None
    return schema.get(key) or {}


def first_fault(faults: Iterable[str | None]) -> str | None:
    """Return the first message among the results of some checks, or None if they all passed."""
    return next(filter(None, faults), None)
