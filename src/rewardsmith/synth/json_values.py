"""Find JSON in a text, compare it, and check it against a schema."""

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

from rewardsmith.answers.completion import Completion, read_completion
from rewardsmith.answers.mentions import Mention

MAX_DEPTH = 100
BROKEN: Any = object()
"""What text that is not valid JSON parses to. It equals nothing."""
Schema = Mapping[str, Any]
MASK = re.compile("\\{\ue000[0-9]+\\}")

_JSON_OPENS = re.compile(r"""\{\s*["'}]|(?<![\w}^\\])\{|(?<![\w\\])\[\s*(?:[-\d"'\[\]{]|true|false|null)""")
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
# After these, a value that is still open has been abandoned.
_JSON_PARTS = r"(?P<open>[\[{])|(?P<close>[\]}])|(?P<abandoned>```|</?tool_call>|\n\n(?=[A-Z]))"
_JSON_TOKEN = re.compile(rf"{_STRING}|{_JSON_PARTS}|(?P<interval>\))")
_LITERAL_TOKEN = re.compile(_STRING + "|" + _STRING.replace('"', "'") + "|" + _JSON_PARTS)
_TYPE_NAMES = {type(None): "null", bool: "boolean", str: "string", list: "array", dict: "object"}


class Untyped(str):
    """An argument that was written between tags, where 3 may be a number or a text."""


def find_documents(text: str) -> list[Mention]:
    """Each outermost object or array, valid or not. A part of a broken one is never taken for a whole."""
    found, position = [], 0
    while opening := _JSON_OPENS.search(text, position):
        is_literal = re.match(r"[\[{\s]*'", text[opening.start() : opening.start() + 40])
        depth, position = 0, len(text)
        for token in (_LITERAL_TOKEN if is_literal else _JSON_TOKEN).finditer(text, opening.start()):
            depth += (token.lastgroup == "open") - (token.lastgroup == "close")
            if depth == 0 or token.lastgroup == "abandoned" or (token.lastgroup, depth) == ("interval", 1):
                position = token.end() if depth == 0 else token.start()
                break
        found.append(Mention(text[opening.start() : position], opening.start(), position))
    return found


def mask_documents(completion: Completion) -> tuple[Completion, dict[str, str]]:
    """Put a short name for each document, so that a tag or an "answer" in it does not read as the response's."""
    documents: dict[str, str] = {}

    def masked(text: str, only_valid: bool) -> str:
        pieces, position = [], 0
        for found in find_documents(text):
            if found.text not in documents and (not only_valid or parse_json(found.text) is not BROKEN):
                documents[name := f"{{\ue000{len(documents)}}}"] = found.text
                pieces += [text[position : found.start], name]
                position = found.end
        return "".join(pieces) + text[position:]

    # A broken document may run on past the end of the reasoning, so those wait until that is known.
    text = masked(completion.text.replace("{\ue000", "{"), only_valid=True)
    read = read_completion(text, finished=completion.finished)
    return replace(read, response=masked(read.response, only_valid=False)), documents


def parse_json(text: str, or_literal: bool = False) -> Any:
    """Numbers become exact decimals. `or_literal` also allows Python's spelling, with its single quotes."""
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
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (part.values() if isinstance(part, dict) else part for part in level if isinstance(part, dict | list))
        if not (level := [part for parts in inner for part in parts]):
            return value
    return BROKEN


def _parse_literal(text: str) -> Any:
    try:
        return parse_json(json.dumps(ast.literal_eval(text))) if len(text) < 100_000 else BROKEN
    except (ValueError, SyntaxError, TypeError, ArithmeticError, RecursionError, MemoryError):
        return BROKEN


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        raise ValueError("a key with two values is two answers")
    return result


def type_name(value: Any) -> str:
    if isinstance(value, Decimal):
        return "integer" if value == value.to_integral_value() else "number"
    return _TYPE_NAMES.get(type(value), "invalid JSON")


def difference(answer: Any, gold: Any, lenient: Schema | None = None, path: str = "$") -> str | None:
    """Where two values first differ. Keys have no order, and 1.0 equals 1, but `true` and "1" do not.

    A table's column gives every row all keys, with null for those it lacks. For a gold from one, `lenient` is the
    schema: a null may be left out, unless the schema requires its key.
    """
    if isinstance(answer, Untyped):
        answer = str(answer) if isinstance(gold, str) else parse_json(answer, or_literal=True)
    if type(answer) is not type(gold) or answer is BROKEN:
        return f"{path} is {type_name(answer)}, not {type_name(gold)}"
    if isinstance(gold, dict):
        optional = [key for key in gold if gold[key] is None and key not in (lenient or {}).get("required", ())]
        missing = gold.keys() - answer.keys() - set(optional if lenient is not None else ())
        if missing or answer.keys() - gold.keys():
            return (
                f"{path} lacks {min(missing)!r:.60}"
                if missing
                else f"{path} adds {min(answer.keys() - gold.keys())!r:.60}"
            )
        parts = [(answer[key], gold[key], _part(lenient, "properties", key), f"{path}.{key:.60}") for key in answer]
    elif isinstance(gold, list):
        if len(answer) != len(gold):
            return f"{path} has {len(answer)} items, not {len(gold)}"
        parts = [(answer[n], item, _part(lenient, "items"), f"{path}[{n}]") for n, item in enumerate(gold)]
    else:
        return None if answer == gold else f"{path} is {answer!s:.60}, not {gold!s:.60}"
    return next(filter(None, (difference(*part) for part in parts)), None)


def _part(schema: Schema | None, *keys: str) -> Schema | None:
    for key in keys if schema is not None else ():
        schema = (schema or {}).get(key, {})
    return schema
