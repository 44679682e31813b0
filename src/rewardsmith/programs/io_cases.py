"""Read tests that are stored as inputs and outputs, as in Open R1's `verification_info` and APPS's `input_output`."""

import json
import marshal
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from rewardsmith.programs.cells import load_literal
from rewardsmith.programs.inside.plain_values import UnreadableError, as_json
from rewardsmith.programs.test_kinds import Call, Stdio, UngradableError

_STDIO_TYPES = ("stdin_stdout", "stdin", "stdio")
_CALL_TYPES = ("function_call", "functional", "call")


def read_cases(info: Mapping[str, Any], entry_point: str | None) -> list[Stdio | Call]:
    """Make a test of each case, whether `info` has a list of `test_cases` or parallel `inputs` and `outputs`."""
    has_parallel_lists = info.get("test_cases") is None
    cases = _from_parallel_lists(info) if has_parallel_lists else _from_case_list(info["test_cases"])
    # Codewars problems wrap each result in a list of one. Only the row as a whole can show that.
    wrapped = all(isinstance(case["output"], list) and len(case["output"]) == 1 for case in cases)
    tests: list[Stdio | Call] = []
    for case in cases:
        kind = case.get("type") or case.get("testtype")
        name = case.get("fn_name") or _function_in_metadata(case) or info.get("fn_name") or entry_point
        if kind not in (None, "", *_STDIO_TYPES, *_CALL_TYPES):
            raise UngradableError(f"a test has the unknown type {kind!r:.40}")
        if kind in _CALL_TYPES or (name and kind not in _STDIO_TYPES):
            like_apps = has_parallel_lists or "testtype" in case
            tests.append(_call_test(name, case["input"], case["output"], wrapped, like_apps))
        else:
            stdin = b"" if case["input"] is None else _stream(case["input"])
            tests.append(Stdio(stdin, _stream(case["output"])))
    return tests


def _function_in_metadata(case: Mapping[str, Any]) -> object:
    """DeepCoder's copy of LiveCodeBench names the function in each case."""
    metadata = _parsed_if_literal(case.get("metadata"))
    return metadata.get("func_name") if isinstance(metadata, Mapping) else None


def _from_parallel_lists(info: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    inputs = info.get("inputs") or info.get("input") or info.get("stdin") or []
    outputs = info.get("outputs") or info.get("output") or info.get("stdout") or []
    if not isinstance(inputs, list) or not isinstance(outputs, list) or len(inputs) != len(outputs):
        raise UngradableError("`inputs` and `outputs` are not two lists of the same length")
    return [{"input": given, "output": expected} for given, expected in zip(inputs, outputs, strict=True)]


def _from_case_list(cases: Any) -> list[Mapping[str, Any]]:
    cases = _parsed_if_literal(cases)
    if not isinstance(cases, list) or not all(map(_is_case, cases)):
        raise UngradableError("the tests are not a list of objects with an `input` and an `output`")
    return cases


def _is_case(case: Any) -> bool:
    return isinstance(case, dict) and "input" in case and "output" in case


def _parsed_if_literal(value: Any) -> Any:
    """Parse text that holds JSON or a Python literal, and return anything else as it is."""
    if isinstance(value, str):
        with suppress(ValueError):
            return load_literal(value)
    return value


def _stream(value: Any) -> bytes:
    """Turn text, or a list of lines, into the bytes of stdin or stdout."""
    if value is None or isinstance(value, Mapping):
        raise UngradableError("a test's input or output is not text")
    if isinstance(value, list):
        value = "".join(f"{_line(line)}\n" for line in value)
    if not isinstance(value, bytes):
        value = _line(value).encode(errors="replace")
    content: bytes = value.replace(b"\r\n", b"\n")
    return content


def _line(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_line, value))
    if type(value) is int:
        return str(Decimal(value))  # `str` alone refuses more than 4,300 digits.
    return str(value)


def _call_test(name: object, given: Any, expected: Any, wrapped: bool, like_apps: bool) -> Call:
    """Make a test that calls a function.

    `wrapped` means that the expected result may be inside a list of one. `like_apps` means that the row follows the
    conventions of APPS and LiveCodeBench, and not Open R1's.
    """
    if not isinstance(name, str) or not name.strip():
        raise UngradableError("a test calls a function, but has no `fn_name`")
    if isinstance(given, str):
        readings = _argument_readings(given, like_apps)
        expected = _parsed_if_literal(expected)
    else:
        arguments = list(given) if isinstance(given, list | tuple) else [given]
        if like_apps:
            arguments = [_with_integer_keys(argument) for argument in arguments]
        readings = [arguments]
    accepted = [expected[0], expected] if wrapped else [expected]
    try:
        results = tuple(json.dumps(as_json(result)) for result in accepted)
        return Call(name.strip(), marshal.dumps(readings, 2), results)
    except (UnreadableError, ValueError):
        raise UngradableError("a test's arguments or result are not plain data") from None


def _argument_readings(text: str, like_apps: bool) -> list[list[Any]]:
    """Return the argument lists that the text may stand for, the likelier first.

    `[1, 2]` is two arguments to Open R1 and one to LiveCodeBench. The second reading is used if the first does not fit
    the function's signature. Text that is not one literal has an argument on each line.
    """
    with suppress(ValueError):
        value = load_literal(text)
        if not isinstance(value, list | tuple):
            return [[value]]
        if like_apps and isinstance(value, list):
            return [[value], list(value)]
        return [list(value), [value]]
    try:
        return [[load_literal(line) for line in text.split("\n") if line.strip()]]
    except ValueError:
        raise UngradableError("a test's arguments are neither JSON nor Python literals") from None


def _with_integer_keys(argument: Any) -> Any:
    """Restore a dict's integer keys, which JSON turned into text. APPS's own evaluation does the same."""
    if isinstance(argument, dict) and all(re.fullmatch(r"0|-?[1-9]\d{0,17}", str(key)) for key in argument):
        return {int(key): value for key, value in argument.items()}
    return argument
