"""Read tool calls, in JSON or in a model family's own form."""

import ast
import json
import re
from typing import Any, NamedTuple

from rewardsmith.answers.completion import TAG, Completion
from rewardsmith.answers.languages import OR
from rewardsmith.answers.mentions import is_denied
from rewardsmith.synth.json_values import BROKEN, MASK, Untyped, mask_documents, parse_json

_NAME_KEYS = ("name", "tool", "tool_name", "function", "function_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "tool_input", "params")
_WRAPPER_KEYS = ("tool_calls", "function_call", "tool_call", "function")
_BOOKKEEPING = {"id", "call_id", "type", "index"}
_LOOKS_LIKE_A_CALL = re.compile(rf"""["'](?:{"|".join(_NAME_KEYS + _ARGUMENT_KEYS)})["']\s*:""")
_CALL = re.compile(
    rf"""
      # Qwen3-Coder, MiniMax and GLM put each argument between tags.
      <(?:function=|invoke\ name="|tool_call>(?=[\w.-]+\s*<arg))(?P<tagged>[\w.-]+)"?>?
      (?:\s*<(?:parameter|arg_key)(?s:(?!<parameter|<arg_key).)+?</(?:parameter|arg_value)>)*+
      \s*</(?:function|invoke|tool_call)>
      # Llama 3.1, gpt-oss, Kimi, Mistral and DeepSeek put the name before a JSON object.
    | (?:<function=|functions\.|\[TOOL_CALLS\]|▁(?:begin|sep)｜>)(?P<named>[\w.-]+)
      (?:>|:\d+|\s|json|```|<[|｜][\w▁]+[|｜]>|\[CALL_ID\]\w+|\[ARGS\]){{0,9}}(?P<arguments>{MASK.pattern})
      # Llama 3.2, Llama 4 and Gemma write Python.
    | (?:^|(?<=[>`]))[ \t]*(?P<python>\[\s*[\w.]+\((?s:.{{0,9999}}?)\)\s*\]|[\w.]+\(.*\))(?=[ \t]*(?:$|[<`]))
    | {MASK.pattern}""",
    re.VERBOSE | re.MULTILINE,
)
_PARAMETER = re.compile(
    r'(?s)<(?:parameter=|parameter name="|arg_key>)([^<>"]+)(?:"?>|</arg_key>\s*<arg_value>)(.*?)</(?:param|arg_value)'
)


class ToolCall(NamedTuple):
    name: str
    arguments: Any
    """A mapping, or BROKEN."""


_BROKEN_CALL = ToolCall("", BROKEN)


def calls_made(completion: Completion, or_literal: bool = False) -> list[ToolCall]:
    """Every call outside the reasoning counts, since each would be run. So a second guess is a wrong call."""
    masked, documents = mask_documents(completion)
    text = "\n".join(masked.answer_blocks) or TAG.sub("\n", masked.response)
    calls: list[ToolCall] = []
    quoted: list[ToolCall] = []
    for found in _CALL.finditer(text):
        made = _calls_in(found, documents, or_literal)
        before = re.sub(rf"\[TOOL_CALLS\]|{MASK.pattern}", ">", text[max(0, found.start() - 80) : found.start()])
        if made and (is_denied(text, *found.span()) or re.search(rf"(?i){OR}\W*$", before)):
            made.append(_BROKEN_CALL)
        is_in_a_sentence = MASK.fullmatch(found[0]) and re.search(r"\w[^\n>]*\Z", before)
        (quoted if is_in_a_sentence else calls).extend(made)
    # A sentence may quote a call that is then made.
    return calls + [call for call in quoted if call not in calls[:100]]


def _calls_in(found: re.Match[str], documents: dict[str, str], or_literal: bool) -> list[ToolCall]:
    text = MASK.sub(lambda mask: documents[mask[0]], found["arguments"] or found["python"] or found[0])
    if found["tagged"]:
        return [ToolCall(found["tagged"], {key: Untyped(value.strip("\n")) for key, value in _PARAMETER.findall(text)})]
    if found["named"]:
        return read_calls({"name": found["named"], "arguments": text})
    if found["python"]:
        return _python_calls(text)
    value = parse_json(text, or_literal) if _LOOKS_LIKE_A_CALL.search(text) else None
    return [_BROKEN_CALL] if value is BROKEN else read_calls(value)


def _python_calls(text: str) -> list[ToolCall]:
    """Read `[f(a=1), g()]` without running it. An argument must have its name, and be a literal."""
    try:
        tree: Any = ast.parse(text, mode="eval").body
        calls: list[Any] = tree.elts if isinstance(tree, ast.List) else [tree]
        given = [json.dumps({word.arg: ast.literal_eval(word.value) for word in call.keywords}) for call in calls]
        names = [ast.unparse(call.func) for call in calls if not call.args]
        return [ToolCall(name, parse_json(arguments)) for name, arguments in zip(names, given, strict=True)]
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
        return [_BROKEN_CALL] if re.search(r"^\[|\(\w+=|\(\{", text) else []  # Otherwise it is a line of prose.


def is_in_words(text: str) -> bool:
    """Whether a reply makes no attempt at a call, in any form."""
    return not _LOOKS_LIKE_A_CALL.search(text) and not re.search(
        r"<(?:tool|function|invoke)|\[TOOL_CALLS|tool.call.begin|to=functions|_call>|unctionCall|Action:|\w\((?:\)|\w+=)|^\{|^\[[^\]]",
        text,
    )


def read_calls(value: Any) -> list[ToolCall]:
    """The calls in a JSON value; none if it is other data."""
    if isinstance(value, list):
        each = [read_calls(item) for item in value]
        return [call for calls in each for call in calls or [_BROKEN_CALL]] if any(each) else []
    if not isinstance(value, dict):
        return []
    for key in _WRAPPER_KEYS:
        if isinstance(value.get(key), dict | list):
            return read_calls(value[key])
    name_key = next((key for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    arguments_key = next((key for key in _ARGUMENT_KEYS if key in value), None)
    if name_key is None or value.keys() - {name_key, arguments_key} - _BOOKKEEPING:
        return []
    arguments = value.get(arguments_key)
    if isinstance(arguments, str):
        arguments = parse_json(arguments or "{}")
    return [
        ToolCall(value[name_key], arguments if isinstance(arguments, dict) else {} if arguments is None else BROKEN)
    ]
