"""Read a row's tests into a `Suite`, in whichever form its data set ships them. docs/code.md lists the forms."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rewardsmith.answers.code_blocks import language_name
from rewardsmith.programs.cells import unpacked, unpacked_tests
from rewardsmith.programs.checkers import Checker
from rewardsmith.programs.cpp_asserts import read_cpp_asserts
from rewardsmith.programs.io_cases import read_cases
from rewardsmith.programs.python_tests.reading import PythonTests, read_python_tests
from rewardsmith.programs.reference_solutions import reference_solutions
from rewardsmith.programs.starters import starter_code
from rewardsmith.programs.suites import Suite, check_count
from rewardsmith.programs.test_kinds import Call, Stdio, UngradableError, UnsuitedError

# The first group that holds usable tests is read. The columns of one group count together.
_TEST_GROUPS = (
    ("verification_info",),
    ("input_output",),
    ("test",),  # MBPP+ has all its tests here, and only MBPP's three in `test_list`.
    ("test_list",),
    ("public_test_cases", "private_test_cases"),
    ("public_tests", "private_tests", "generated_tests"),
    ("tests",),
    ("test_code",),
    ("reward_model",),
)
TEST_COLUMNS = tuple(column for group in _TEST_GROUPS for column in group)
_PROMPT_COLUMNS = ("original_prompt", "complete_prompt", "prompt", "starter_code", "code_prompt")
_STATEMENT_COLUMNS = ("prompt", "question", "problem", "description")
DETAIL_COLUMNS = (
    "language", "entry_point", "test_imports", "test_setup_code", "metadata", "original_prompt", "complete_prompt",
    "starter_code", "code_prompt", "test_info", "special_judge", "question", "problem", "description",
)  # fmt: skip

_WRAPPING_KEYS = ("ground_truth", "functional", "pytest", "assert_case")
"""verl and rllm keep a row's tests under one of these."""
_DEFINITION = re.compile(r"^(?:async +)?(?:def|class) +(\w+)", re.MULTILINE)
_SEVERAL_ANSWERS = re.compile(
    r"\b(?:multiple|several|many|more than one)\b[^.\n]{0,80}\b(?:print|output) (?:any|one of)\b"
    r"|\b(?:print|output) any (?:of them|one|such|valid|possible|suitable|correct)\b"
    r"|\bany of them (?:will be|is) accepted",
    re.IGNORECASE,
)
_INTERACTIVE = re.compile(
    r"this (?:is an interactive (?:problem|task)|problem is interactive)|^-*Interaction-*$", re.I | re.M
)


@dataclass(frozen=True)
class Reading:
    """The options that decide how a row is read."""

    column: str | None
    language: str
    """For rows that name none."""
    checker: str
    """The source of the checker, or "" for none."""
    for_this_machine: bool


def language_of(row: Mapping[str, Any], default: str, column: str = "verification_info") -> str:
    """Return the language that the tests in `column` name, or else the row's, or else the default."""
    names = [row.get("language"), default]
    info = unpacked(row.get(column))
    if isinstance(info, Mapping):
        names.insert(0, info.get("language"))
    return language_name(next(name for name in names if isinstance(name, str) and name.strip()))


def read_suite(row: Mapping[str, Any], reading: Reading) -> Suite:
    """Read the first group of columns that holds usable tests. If none does, raise the first UngradableError."""
    faults = []
    for columns in _groups_to_try(row, reading.column):
        try:
            suite = _read_group(row, columns, reading)
        except UngradableError as error:
            faults.append(f"{columns[0]}: {error}")
        except (RecursionError, ValueError):
            faults.append(f"{columns[0]}: a test is nested too deeply, or holds a number that is too long")
        else:
            return _with_checker(suite, row, reading.checker)
    raise UngradableError(faults[0] if faults else "the row has no tests")


def _groups_to_try(row: Mapping[str, Any], column: str | None) -> Iterator[list[str]]:
    for group in [(column,)] if column else _TEST_GROUPS:
        filled = [name for name in group if unpacked(row.get(name))]
        if filled == ["input_output"] and not column and _is_only_for_display(row):
            continue
        if filled:
            yield filled


def _is_only_for_display(row: Mapping[str, Any]) -> bool:
    """LeetCodeDataset has a list in `input_output`, which only shows what its `test` asserts."""
    return isinstance(unpacked(row["input_output"]), list) and isinstance(unpacked(row.get("test")), str)


def _read_group(row: Mapping[str, Any], columns: Sequence[str], reading: Reading) -> Suite:
    language = language_of(row, reading.language, columns[0])
    cells = [_unwrapped(row[column]) for column in columns]
    first = cells[0]
    if isinstance(first, str) and language == "cpp" and "assert" in first and "main(" in first:
        return read_cpp_asserts(_text(row, "original_prompt") or _text(row, "prompt"), first)

    is_python = _is_python(first) and len(cells) == 1
    if is_python:
        suite = _read_python(first, row, reading)
    else:
        tests = [test for cell in cells if cell for test in _read_cases(cell, row)]
        if tests and all(isinstance(test, Stdio) and not test.output.strip() for test in tests):
            raise UngradableError("no test expects any output, so a program that does nothing would pass")
        # Open R1's judge runs a program as it is.
        is_lenient = not (isinstance(first, Mapping) and first.get("test_cases")) and columns[0] != "public_tests"
        suite = Suite(language, tuple(tests), _text(row, "starter_code"), is_lenient=is_lenient)
    if language != "python" and (is_python or suite.required_names):
        raise UngradableError(f"only Python functions can be called, but the language is {language}")
    if suite.is_empty:
        raise UngradableError("it holds no tests")
    return suite


def _unwrapped(cell: Any) -> Any:
    value = unpacked_tests(cell)
    if isinstance(value, Mapping):
        for key in _WRAPPING_KEYS:
            if value.get(key) is not None:
                return _unwrapped(value[key])
    return value


def _is_python(cell: Any) -> bool:
    """Tell whether an unpacked cell has the shape of Python tests: one string, or a list of strings."""
    return isinstance(cell, str) or (isinstance(cell, list) and all(isinstance(item, str) for item in cell))


def _read_cases(cell: Any, row: Mapping[str, Any]) -> list[Stdio | Call]:
    if isinstance(cell, list) and all(isinstance(item, Mapping) for item in cell):
        check_count(len(cell))
        cell = {"test_cases": cell}
    if not isinstance(cell, Mapping):
        raise UngradableError("it holds neither test cases nor Python")
    return read_cases(cell, _entry_point(row) or None)


def _read_python(cell: str | list[str], row: Mapping[str, Any], reading: Reading) -> Suite:
    if isinstance(cell, list):
        check_count(len(cell))
    entry_point = _entry_point(row)
    prompts = [_text(row, column) for column in _PROMPT_COLUMNS]
    # With no entry point, nothing tells the prompt's helpers from the function to be written.
    starter = "\n".join(map(starter_code, dict.fromkeys(prompts))) if entry_point else ""
    shown = "\n".join([str(unpacked(row.get("test_info")) or ""), *reference_solutions(row, "python")])
    tests = PythonTests(
        source=cell if isinstance(cell, str) else tuple(cell),
        setup="\n".join(_python_in(row, column) for column in ("test_imports", "test_setup_code")),
        entry_point=entry_point,
        starter=starter,
        open_function=_text(row, "complete_prompt")
        or _text(row, "code_prompt")
        or _text(row, "starter_code")
        or starter,
        declared=frozenset(_DEFINITION.findall(shown)),
        for_this_machine=reading.for_this_machine,
    )
    suite = read_python_tests(tests)

    prompt = "\n".join([*prompts, entry_point])
    if entry_point and "def " in prompt:
        for name in suite.required_names:
            if name not in prompt:
                raise UngradableError(
                    f"a test uses {name}, which the tests do not define and the prompt does not mention"
                )
    return suite


def _entry_point(row: Mapping[str, Any]) -> str:
    """Return the name of the function under test, if the row gives one."""
    metadata = unpacked(row.get("metadata"))
    name = unpacked(row.get("entry_point"))
    if not name and isinstance(metadata, Mapping):
        name = metadata.get("func_name")  # LiveCodeBench names the function there.
    return str(name or "").strip()


def _text(row: Mapping[str, Any], column: str) -> str:
    cell = row.get(column)
    return cell if isinstance(cell, str) else ""


def _python_in(row: Mapping[str, Any], column: str) -> str:
    """Return a column that holds Python, as one string or as a list of lines."""
    source = unpacked(row.get(column)) or ""
    if not _is_python(source):
        raise UngradableError(f"{column} is neither Python nor a list of lines")
    return source if isinstance(source, str) else "\n".join(source)


def _with_checker(suite: Suite, row: Mapping[str, Any], checker: str) -> Suite:
    """Give the tests their checker. Without one, refuse a row which shows that its stored outputs are not enough."""
    if not suite.tests or not all(isinstance(test, Stdio | Call) for test in suite.tests):
        return suite
    statement = "" if suite.required_names else "\n".join(_text(row, column) for column in _STATEMENT_COLUMNS)
    if _INTERACTIVE.search(statement):
        raise UnsuitedError("the problem is interactive")
    if checker:
        tests = tuple(replace(test, checker=Checker.of(checker)) for test in suite.tests)  # type: ignore[type-var]
        return replace(suite, tests=tests)
    if str(row.get("special_judge")).strip().lower() in ("true", "1", "1.0"):
        raise UnsuitedError("`special_judge` says that several outputs are right, and there is no checker")
    several = _SEVERAL_ANSWERS.search(statement)
    if several:
        raise UnsuitedError(f"several outputs are right ({several[0][-40:]!r}), and there is no checker")
    return suite
