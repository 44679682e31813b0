"""Read a row's tests into a `Suite`, in whichever form its data set ships them."""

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
from rewardsmith.programs.syntax import IMPORTS, Block, ignoring_errors, names_in, parse, unparse
from rewardsmith.programs.test_kinds import Call, Sandboxes, Script, Stdio, Test, UngradableError
from rewardsmith.sandbox.jobs import Job, Limits

# MBPP+ has all its tests in `test`, and only MBPP's three in `test_list`.
TEST_COLUMNS = ("verification_info", "input_output", "test", "test_list")
DETAIL_COLUMNS = ("language", "entry_point", "test_imports", "test_setup_code", "metadata", "original_prompt")


@dataclass(frozen=True)
class Suite:
    """The tests of one row, with what is needed to build a program for them."""

    language: str
    tests: tuple[Test, ...]
    starter: str = ""
    """The code in the prompt, which an answer may continue."""
    prelude: str = ""
    """This code runs before the program, which may use its names without defining them."""
    limits: Limits | None = None
    """The limits that the problem sets, if it has any."""

    def __post_init__(self) -> None:
        _check_count(self.tests)

    def prepare(self, sandboxes: Sandboxes) -> None:
        """Build what all programs share. Raise UngradableError if that fails."""

    def build(self, sandboxes: Sandboxes, code: str, limits: Limits) -> Job:
        """Return the job on which each test bases its run. Raise CompileError if the code does not compile."""
        job = build(sandboxes.sandbox, find_language(self.language), code, limits)
        if not any(isinstance(test, Call | Script) for test in self.tests):
            return job
        return job._replace(files={**job.files, "prelude.py": self._prelude_for(code).encode()})

    def _prelude_for(self, code: str) -> str:
        called = {test.name for test in self.tests if isinstance(test, Call)}
        if not called and "class Solution" not in code:
            return self.prelude
        program_names = called.union(*(test.names for test in self.tests if isinstance(test, Script)))
        # Sites that call a function, and their data sets' graders, supply these imports and allow deep recursion.
        imports = usual_imports(code, but_not=program_names)
        return f"{imports}__import__('sys').setrecursionlimit(50_000)\n{self.prelude}"

    def program(self, code: str) -> str:
        """Return the whole program for an answer's code.

        Indented code is the body of the starter's last function, or else a whole program in an indented fence.
        """
        if not code.lstrip("\r\n").startswith((" ", "\t")):
            return code
        function_headers = re.findall(r"^\s*(def \w+\()", self.starter, re.MULTILINE)
        if function_headers and function_headers[-1] not in code:
            return f"{self.starter.rstrip()}\n{code}"
        return textwrap.dedent(code)


def language_of(row: Mapping[str, Any], default: str, column: str = "verification_info") -> str:
    """Return the language that the tests in `column` name, or else the row's, or else the default."""
    names = [row.get("language"), default]
    info = unpacked(row.get(column))
    if isinstance(info, Mapping):
        names.insert(0, info.get("language"))
    return language_name(next(name for name in names if isinstance(name, str) and name.strip()))


def read_suite(row: Mapping[str, Any], columns: Sequence[str], language: str) -> Suite:
    """Read the first of the columns that holds usable tests. If none does, raise the first UngradableError."""
    faults = []
    for column in columns:
        cell = unpacked(row.get(column))
        if not cell:
            continue
        try:
            suite = _read_cell(cell, row, language_of(row, language, column))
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
    if faults:
        raise UngradableError(faults[0])
    raise UngradableError("the row has no tests")


def is_python(cell: Any) -> bool:
    """Tell whether an unpacked cell has the shape of Python tests: one string, or a list of strings."""
    return isinstance(cell, str) or (isinstance(cell, list) and all(isinstance(item, str) for item in cell))


def _read_cell(cell: Any, row: Mapping[str, Any], language: str) -> Suite:
    """Read an unpacked cell, which holds either cases of input and output, or Python."""
    if isinstance(cell, UngradableError):
        raise UngradableError(*cell.args)
    entry_point = _entry_point(row)
    if isinstance(cell, list):
        _check_count(cell)
        if all(isinstance(item, Mapping) for item in cell):
            cell = {"test_cases": cell}
    if isinstance(cell, Mapping):
        return Suite(language, tuple(read_cases(cell, entry_point)))

    setup = _parse_column(row, "test_imports") + _parse_column(row, "test_setup_code")
    if not is_python(cell):
        raise UngradableError("it holds neither test cases nor Python")
    if isinstance(cell, str):
        checks = split_module(setup, parse(cell), entry_point)
    else:
        checks = split_list(setup, [item.strip() for item in cell])
    prompts = [str(row.get(column) or "") for column in ("original_prompt", "prompt")]
    return _suite_of_scripts(checks, setup, entry_point, prompts, language)


def _entry_point(row: Mapping[str, Any]) -> str | None:
    """Return the name of the function under test, if the row gives one."""
    metadata = unpacked(row.get("metadata"))
    name = unpacked(row.get("entry_point"))
    if not name and isinstance(metadata, Mapping):
        name = metadata.get("func_name")  # LiveCodeBench names the function there.
    if not name:
        return None
    return str(name).strip()


def _suite_of_scripts(
    checks: list[Check], setup: Block, entry_point: str | None, prompts: list[str], language: str
) -> Suite:
    _check_count(checks)
    entry_names = names_in(parse(entry_point or ""), ast.Load)
    # With no entry point, nothing tells the prompt's helpers from the function to be written.
    starter = "\n".join(map(starter_code, prompts)) if entry_point else ""
    helpers = finished_parts(starter, entry_names)
    prelude = _prelude(helpers, setup)
    scripts = tuple(make_script(check, helpers, entry_names) for check in checks)

    prompt = "\n".join(prompts)
    if entry_point and "def " in prompt:
        other_names = {name for script in scripts for name in script.names} - entry_names
        for name in sorted(other_names):
            if name not in prompt:
                raise UngradableError(
                    f"a test uses {name}, which the tests do not define and the prompt does not mention"
                )
    return Suite(language, scripts, starter, prelude)


def _prelude(helpers: Block, setup: Block) -> str:
    """Return the code that the program is given: the prompt's helpers, and the set-up's imports and classes."""
    # The set-up's variables and functions stay with the test: they may hold its answers.
    shared = helpers + [statement for statement in setup if isinstance(statement, (*IMPORTS, ast.ClassDef))]
    shared = [statement for statement in shared if "__future__" not in unparse([statement])]
    return unparse([ignoring_errors([statement]) for statement in shared])


def _check_count(tests: Sized) -> None:
    if len(tests) > TESTS_PER_ROW:
        raise UngradableError(f"{len(tests):,} tests are more than the limit of {TESTS_PER_ROW:,} for a row")


def _parse_column(row: Mapping[str, Any], column: str) -> Block:
    """Parse a column that holds Python, as one string or as a list of lines."""
    source = unpacked(row.get(column)) or []
    if not is_python(source):
        raise UngradableError(f"{column} is neither Python nor a list of lines")
    if isinstance(source, list):
        source = "\n".join(source)
    return parse(source)


def unpacked(cell: Any) -> Any:
    """Return a cell's value in plain Python, or None if the cell is empty.

    Text that holds a mapping or a list is parsed. If that fails, the UngradableError is returned and not raised.
    """
    if isinstance(cell, str):
        return _unpacked_text(cell)
    return _without_pandas(cell)


def _without_pandas(cell: Any) -> Any:
    """Undo what pandas does to a cell: it holds a list as an array, and an empty cell as NaN."""
    if isinstance(cell, Mapping):
        return {key: _without_pandas(value) if hasattr(value, "tolist") else value for key, value in cell.items()}
    if isinstance(cell, tuple):
        return list(map(_without_pandas, cell))
    if hasattr(cell, "tolist"):
        cell = cell.tolist()  # A numpy scalar gives a Python scalar.
        if isinstance(cell, list):
            return list(map(_without_pandas, cell))
    if cell != cell:  # Only NaN differs from itself.
        return None
    return cell


@lru_cache(maxsize=4)
def _unpacked_text(cell: str) -> Any:
    content = cell.lstrip()
    if not content:
        return None
    if not content.startswith(("{", "[")):
        return cell
    try:
        return load_literal(cell)
    except ValueError:
        return UngradableError("it is not valid JSON")
