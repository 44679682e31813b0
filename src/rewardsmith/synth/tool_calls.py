"""Read the tool calls in a completion, whether they are written in JSON or in a model family's own syntax."""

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
    """A mapping, or BROKEN if the call could not be read."""


_BROKEN_CALL = ToolCall("", BROKEN)


def calls_made(completion: Completion, or_literal: bool = False) -> list[ToolCall]:
    """Return every call outside the reasoning. Each would be run, so a second guess counts as a wrong call.

    `or_literal` also accepts Python's spelling of JSON, with single quotes.
    """
    masked, documents = mask_documents(completion)
    text = "\n".join(masked.answer_blocks) or TAG.sub("\n", masked.response)
    calls: list[ToolCall] = []
    quoted: list[ToolCall] = []
    for match in _CALL.finditer(text):
        new_calls = _calls_in(match, documents, or_literal)
        before = text[max(0, match.start() - 80) : match.start()]
        before = re.sub(rf"\[TOOL_CALLS\]|{MASK.pattern}", ">", before)
        # A call that is denied, or offered after an "or", makes the whole answer wrong.
        if new_calls and (is_denied(text, *match.span()) or re.search(rf"(?i){OR}\W*$", before)):
            new_calls.append(_BROKEN_CALL)
        is_in_a_sentence = MASK.fullmatch(match[0]) and re.search(r"\w[^\n>]*\Z", before)
        if is_in_a_sentence:
            quoted += new_calls
        else:
            calls += new_calls
    # A sentence may quote a call that is then made, and that is one call.
    return calls + [call for call in quoted if call not in calls[:100]]


def _calls_in(match: re.Match[str], documents: dict[str, str], or_literal: bool) -> list[ToolCall]:
    """Read one match of `_CALL`, in whichever syntax it matched."""
    masked_text = match["arguments"] or match["python"] or match[0]
    text = MASK.sub(lambda mask: documents[mask[0]], masked_text)
    if match["tagged"]:
        pairs = _PARAMETER.findall(text)
        arguments = {key: Untyped(value.strip("\n")) for key, value in pairs}
        if len(arguments) < len(pairs):
            return [_BROKEN_CALL]
        return [ToolCall(match["tagged"], arguments)]
    if match["named"]:
        return read_calls({"name": match["named"], "arguments": text})
    if match["python"]:
        return _python_calls(text)
    if not _LOOKS_LIKE_A_CALL.search(text):
        return []
    value = parse_json(text, or_literal)
    if value is BROKEN:
        return [_BROKEN_CALL]
    return read_calls(value)


def _python_calls(text: str) -> list[ToolCall]:
    """Read `[f(a=1), g()]` without running it. Every argument must be a literal that is passed by keyword."""
    try:
        tree: Any = ast.parse(text, mode="eval").body
        nodes: list[Any] = tree.elts if isinstance(tree, ast.List) else [tree]
        return [_python_call(node) for node in nodes]
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
        if re.search(r"^\[|\(\w+=|\(\{", text):
            return [_BROKEN_CALL]
        return []  # It is a line of prose.


def _python_call(node: ast.Call) -> ToolCall:
    if node.args:
        raise ValueError("an argument has no name")
    arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
    if len(arguments) < len(node.keywords):
        raise ValueError("an argument is repeated")
    return ToolCall(ast.unparse(node.func), parse_json(json.dumps(arguments)))


def is_in_words(text: str) -> bool:
    """Return whether a reply is plain words, with no attempt at a call in any syntax."""
    return not _LOOKS_LIKE_A_CALL.search(text) and not re.search(
        r"<(?:tool|function|invoke)|\[TOOL_CALLS|tool.call.begin|to=functions|_call>|unctionCall|Action:|\w\((?:\)|\w+=)|^\{|^\[[^\]]",
        text,
    )


def read_calls(value: Any) -> list[ToolCall]:
    """Return the calls in a JSON value, or an empty list if it is other data."""
    if isinstance(value, list):
        calls_by_item = [read_calls(item) for item in value]
        if not any(calls_by_item):
            return []
        calls = []
        for item_calls in calls_by_item:
            calls += item_calls or [_BROKEN_CALL]  # In a list of calls, other data is a failed call.
        return calls
    if not isinstance(value, dict):
        return []
    for key in _WRAPPER_KEYS:
        if isinstance(value.get(key), dict | list):
            return read_calls(value[key])
    name_key = next((key for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    arguments_key = next((key for key in _ARGUMENT_KEYS if key in value), None)
    if name_key is None:
        return []
    unknown_keys = value.keys() - {name_key, arguments_key} - _BOOKKEEPING
    if unknown_keys:
        return []

    arguments = value.get(arguments_key)
    if isinstance(arguments, str):
        arguments = parse_json(arguments or "{}")
    if arguments is None:
        arguments = {}
    elif not isinstance(arguments, dict):
        arguments = BROKEN
    return [ToolCall(value[name_key], arguments)]
