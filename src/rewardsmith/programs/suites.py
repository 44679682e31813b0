"""A row's tests, in whichever form its data set ships them."""

import ast
import re
import textwrap
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rewardsmith.answers.code import language_name
from rewardsmith.limits import TESTS_PER_ROW
from rewardsmith.programs.io_cases import load_literal, read_cases
from rewardsmith.programs.languages import build, find_language
from rewardsmith.programs.scripts import make_script
from rewardsmith.programs.split_asserts import Check, split_list, split_module
from rewardsmith.programs.starters import finished_parts, starter_code, usual_imports
from rewardsmith.programs.syntax import IMPORTS, Block, forgiving, names_in, parse, text
from rewardsmith.programs.test_kinds import Call, Sandboxes, Script, Stdio, Test, UngradableError
from rewardsmith.sandbox.jobs import Job, Limits

# MBPP+ has all its tests in `test`, and only MBPP's three in `test_list`.
TEST_COLUMNS = ("verification_info", "input_output", "test", "test_list")
DETAIL_COLUMNS = ("language", "entry_point", "test_imports", "test_setup_code", "metadata", "original_prompt")


@dataclass(frozen=True)
class Suite:
    language: str
    tests: tuple[Test, ...]
    starter: str = ""
    """The code in the prompt, which an answer may continue."""
    prelude: str = ""
    """What the program may use without defining it."""
    limits: Limits | None = None
    """The problem's own."""

    def __post_init__(self) -> None:
        _check_count(self.tests)

    def prepare(self, sandboxes: Sandboxes) -> None:
        """Build what all programs share. Raise UngradableError if that fails."""

    def build(self, sandboxes: Sandboxes, code: str, limits: Limits) -> Job:
        job = build(sandboxes.sandbox, find_language(self.language), code, limits)
        if not any(isinstance(test, Call | Script) for test in self.tests):
            return job
        return job._replace(files={**job.files, "prelude.py": self._prelude_for(code).encode()})

    def _prelude_for(self, code: str) -> str:
        called = {test.name for test in self.tests if isinstance(test, Call)}
        usual = usual_imports(code, called.union(*(test.names for test in self.tests if isinstance(test, Script))))
        # Sites that call a function, and their data sets' judges, allow both of these.
        site = f"{usual}__import__('sys').setrecursionlimit(50_000)\n"
        return site + self.prelude if called or "class Solution" in code else self.prelude

    def program(self, code: str) -> str:
        """An indented answer is the body of the starter's last function, or a whole program in an indented fence."""
        if not code.lstrip("\r\n").startswith((" ", "\t")):
            return code
        whole = textwrap.dedent(code)
        last = re.findall(r"^\s*(def \w+\()", self.starter, re.MULTILINE)[-1:]
        return f"{self.starter.rstrip()}\n{code}" if last and last[0] not in code else whole


def language_of(row: Mapping[str, Any], default: str, column: str = "verification_info") -> str:
    info = unpacked(row.get(column))
    names = (info.get("language") if isinstance(info, Mapping) else None, row.get("language"), default)
    return language_name(next(name for name in names if isinstance(name, str) and name.strip()))


def read_suite(row: Mapping[str, Any], columns: Sequence[str], language: str) -> Suite:
    """From the first of the columns that holds usable tests."""
    faults = []
    for column in columns:
        if cell := unpacked(row.get(column)):
            try:
                suite = _read(cell, row, language_of(row, language, column))
            except UngradableError as error:
                faults.append(f"{column}: {error}")
                continue
            except (RecursionError, ValueError):
                faults.append(f"{column}: a test is nested too deeply, or holds a number that is too long")
                continue
            if suite.language != "python" and not all(isinstance(test, Stdio) for test in suite.tests):
                faults.append(f"{column}: only Python functions can be called, but the language is {suite.language}")
            elif suite.tests:
                return suite
            else:
                faults.append(f"{column} holds no tests")
    raise UngradableError(faults[0] if faults else "the row has no tests")


def is_python(cell: Any) -> bool:
    return isinstance(cell, str) or (isinstance(cell, list) and all(isinstance(item, str) for item in cell))


def _read(cell: Any, row: Mapping[str, Any], language: str) -> Suite:
    if isinstance(cell, UngradableError):
        raise UngradableError(*cell.args)
    metadata = unpacked(row.get("metadata"))  # LiveCodeBench names the function there.
    named = unpacked(row.get("entry_point")) or (isinstance(metadata, Mapping) and metadata.get("func_name"))
    entry_point = str(named).strip() if named else None
    if isinstance(cell, list):
        _check_count(cell)
    if isinstance(cell, list) and all(isinstance(item, Mapping) for item in cell):
        cell = {"test_cases": cell}
    if isinstance(cell, Mapping):
        return Suite(language, tuple(read_cases(cell, entry_point)))
    setup = [statement for name in ("test_imports", "test_setup_code") for statement in _code(row.get(name), name)]
    if not is_python(cell):
        raise UngradableError("it holds neither test cases nor Python")
    checks = (
        split_module(setup, parse(cell), entry_point)
        if isinstance(cell, str)
        else split_list(setup, [item.strip() for item in cell])
    )
    prompts = [str(row.get(name) or "") for name in ("original_prompt", "prompt")]
    return _scripted(checks, setup, entry_point, prompts, language)


def _scripted(checks: list[Check], setup: Block, entry_point: str | None, prompts: list[str], language: str) -> Suite:
    _check_count(checks)
    entry_names = names_in(parse(entry_point or ""), ast.Load)
    # With no entry point, nothing tells the prompt's helpers from the function to be written.
    starter = "\n".join(map(starter_code, prompts)) if entry_point else ""
    helpers = finished_parts(starter, entry_names)
    # The set-up's variables and functions stay with the test: they may hold its answers.
    shared = helpers + [statement for statement in setup if isinstance(statement, (*IMPORTS, ast.ClassDef))]
    prelude = text([forgiving([statement]) for statement in shared if "__future__" not in text([statement])])
    scripts = tuple(make_script(check, helpers, entry_names) for check in checks)
    if entry_point and "def " in (shown := "\n".join(prompts)):
        for name in sorted({name for script in scripts for name in script.names if name not in shown} - entry_names):
            raise UngradableError(f"a test uses {name}, which the tests do not define and the prompt does not mention")
    return Suite(language, scripts, starter, prelude)


def _check_count(tests: Sized) -> None:
    if len(tests) > TESTS_PER_ROW:
        raise UngradableError(f"{len(tests):,} tests are more than the limit of {TESTS_PER_ROW:,} for a row")


def _code(cell: Any, column: str) -> Block:
    lines = unpacked(cell) or []
    if not isinstance(lines, str | list) or not all(isinstance(line, str) for line in lines):
        raise UngradableError(f"{column} is neither Python nor a list of lines")
    return parse(lines if isinstance(lines, str) else "\n".join(lines))


def unpacked(cell: Any) -> Any:
    """A mapping or a list, where the cell holds one as text, or the error that says why it cannot be read."""
    return _unpacked_text(cell) if isinstance(cell, str) else _without_pandas(cell)


def _without_pandas(cell: Any) -> Any:
    """pandas holds a list as an array, and an empty cell as NaN."""
    if isinstance(cell, Mapping):
        return {key: _without_pandas(value) if hasattr(value, "tolist") else value for key, value in cell.items()}
    if isinstance(cell, tuple) or (hasattr(cell, "tolist") and isinstance(cell := cell.tolist(), list)):
        return list(map(_without_pandas, cell))
    return None if cell != cell else cell


@lru_cache(maxsize=4)
def _unpacked_text(cell: str) -> Any:
    if not cell.lstrip().startswith(("{", "[")):
        return cell if cell.strip() else None
    try:
        return load_literal(cell)
    except ValueError:
        return UngradableError("it is not valid JSON")
