"""Tests that are stored as inputs and outputs: Open R1's `verification_info`, and APPS's `input_output`."""

import ast
import json
import marshal
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from rewardsmith.programs.inside.plain_values import UnreadableError, as_json
from rewardsmith.programs.test_kinds import Call, Stdio, UngradableError

_STDIO_TYPES, _CALL_TYPES = ("stdin_stdout", "stdin", "stdio"), ("function_call", "functional", "call")


def load_literal(text: str) -> Any:
    """JSON, or the Python literal that some data sets store instead. Raises ValueError for anything else."""
    with suppress(ValueError, RecursionError):
        # `int` alone refuses more than 4,300 digits.
        return json.loads(text, parse_int=lambda digits: int(digits if len(digits) < 4000 else Decimal(digits)))
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text.strip())
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from None


def read_cases(info: Mapping[str, Any], entry_point: str | None) -> list[Stdio | Call]:
    paired = info.get("test_cases") is None
    cases = _paired(info) if paired else _listed(info["test_cases"])
    # Codewars problems wrap each result in a list of one. Only the row as a whole can show that.
    wrapped = all(isinstance(case["output"], list) and len(case["output"]) == 1 for case in cases)
    tests: list[Stdio | Call] = []
    for case in cases:
        kind, name = case.get("type") or case.get("testtype"), case.get("fn_name") or info.get("fn_name") or entry_point
        if kind not in (None, "", *_STDIO_TYPES, *_CALL_TYPES):
            raise UngradableError(f"a test has the unknown type {kind!r:.40}")
        if kind in _CALL_TYPES or (name and kind not in _STDIO_TYPES):
            like_apps = paired or "testtype" in case
            tests.append(_call(name, case["input"], case["output"], wrapped, like_apps))
        else:
            tests.append(Stdio(_stream("" if case["input"] is None else case["input"]), _stream(case["output"])))
    if tests and all(isinstance(test, Stdio) and not test.output.strip() for test in tests):
        raise UngradableError("no test expects any output, so a program that does nothing would pass")
    return tests


def _paired(info: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    inputs, outputs = info.get("inputs") or info.get("stdin") or [], info.get("outputs") or info.get("stdout") or []
    if not isinstance(inputs, list) or not isinstance(outputs, list) or len(inputs) != len(outputs):
        raise UngradableError("`inputs` and `outputs` are not two lists of one length")
    return [{"input": given, "output": wanted} for given, wanted in zip(inputs, outputs, strict=True)]


def _listed(cases: Any) -> list[Mapping[str, Any]]:
    with suppress(ValueError):
        cases = load_literal(cases) if isinstance(cases, str) else cases
    if not isinstance(cases, list) or not all(
        isinstance(case, dict) and {"input", "output"} <= {*case} for case in cases
    ):
        raise UngradableError("the tests are not a list of objects with an `input` and an `output`")
    return cases


def _stream(value: Any) -> bytes:
    """Text, or a list of lines."""
    if value is None or isinstance(value, Mapping):
        raise UngradableError("a test's input or output is not text")
    if isinstance(value, list):
        value = "".join(f"{_line(line)}\n" for line in value)
    return (value if isinstance(value, bytes) else _line(value).encode(errors="replace")).replace(b"\r\n", b"\n")


def _line(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_line, value))
    return str(Decimal(value) if type(value) is int else value)


def _call(name: object, given: Any, wanted: Any, wrapped: bool, like_apps: bool) -> Call:
    if not isinstance(name, str) or not name.strip():
        raise UngradableError("a test calls a function, but has no `fn_name`")
    if isinstance(given, str):
        readings = _argument_readings(given, like_apps)
        with suppress(ValueError):
            wanted = load_literal(wanted) if isinstance(wanted, str) else wanted
    else:
        arguments = given if isinstance(given, list | tuple) else [given]
        readings = [[_with_integer_keys(argument) if like_apps else argument for argument in arguments]]
    try:
        results = tuple(json.dumps(as_json(result)) for result in ([wanted[0], wanted] if wrapped else [wanted]))
        return Call(name.strip(), marshal.dumps(readings, 2), results)
    except (UnreadableError, ValueError):
        raise UngradableError("a test's arguments or result are not plain data") from None


def _argument_readings(text: str, like_apps: bool) -> list[list[Any]]:
    """`[1, 2]` is two arguments to Open R1 and one to LiveCodeBench. The other reading serves if the first cannot."""
    with suppress(ValueError):
        value = load_literal(text)
        if not isinstance(value, list | tuple):
            return [[value]]
        return [[value], list(value)] if like_apps and isinstance(value, list) else [list(value), [value]]
    try:
        return [[load_literal(line) for line in text.split("\n") if line.strip()]]
    except ValueError:
        raise UngradableError("a test's arguments are neither JSON nor Python literals") from None


def _with_integer_keys(argument: Any) -> Any:
    """JSON turned them into text, and APPS's own judge turns them back."""
    if isinstance(argument, dict) and all(re.fullmatch(r"0|-?[1-9]\d{0,17}", str(key)) for key in argument):
        return {int(key): value for key, value in argument.items()}
    return argument
