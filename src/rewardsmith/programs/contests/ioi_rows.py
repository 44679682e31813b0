"""Read a row of open-r1/ioi: its files, its settings, and its tests, which may be stored apart."""

import re
import shlex
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from rewardsmith.programs.cells import unpacked
from rewardsmith.programs.contests.ioi import Batch, Communication, Source, Subtask
from rewardsmith.programs.contests.rows import read_limits, read_pair, stored_tests
from rewardsmith.programs.test_kinds import UngradableError, UnsuitedError
from rewardsmith.sandbox.jobs import MAX_PARTNERS

COLUMNS = (
    "id", "year", "score", "task_type", "time_limit", "memory_limit", "grader_files", "test_names", "test_cases",
)  # fmt: skip
_PROCESSES_KEY = "task_type_parameters_Communication_num_processes"
_USER_IO_KEY = "task_type_parameters_Communication_user_io"
_MANAGER_ARGUMENTS_KEY = "task_type_parameters_Communication_manager_args"
_HEADER_NAME = re.compile(r"[\w.+-]{1,99}\.h(pp)?")

Files = Mapping[PurePosixPath, bytes]


def read_subtask(row: Mapping[str, Any], store: str, time_multiplier: float) -> Subtask:
    """Read a row as a suite. Tests that the row only names come from `store`, as `open_store` describes."""
    if str(row.get("score")).strip() in ("0", "0.0"):
        raise UnsuitedError("the subtask is worth no points: it holds only the samples, which the prompt shows")
    files = read_files(row.get("grader_files"))
    settings = _settings(files)
    checker = _find_source(files, "checker.cpp")
    manager = _find_source(files, "manager.cpp")
    stub = _find_source(files, "stub.cpp")
    grader = _find_source(files, "grader.cpp")
    pairs = _test_pairs(row, store)

    kind = _task_type(row.get("task_type"), files)
    if kind == "batch":
        linked = grader or stub
        tests = tuple(Batch(*pair, checker) for pair in pairs)
    elif kind == "communication":
        if not manager:
            raise UngradableError("the row has no manager.cpp")
        linked = stub or grader
        arguments, processes, uses_fifos = _communication_settings(settings, linked)
        tests = tuple(Communication(*pair, checker, manager, arguments, processes, uses_fifos) for pair in pairs)
    else:
        raise UnsuitedError(f"{kind!r:.40} tasks cannot be judged")

    # The program may not include testlib.h, or whatever else stands beside the checker.
    headers = _headers({path: text for path, text in files.items() if path.parent.name != "checker"})
    problem_header_names = [f"{str(name).lower()}.h" for name in (row.get("id"), settings.get("code"))]
    problem_header = next((name for name, _ in headers if name.lower() in problem_header_names), "")
    time_limit = unpacked(row.get("time_limit")) or settings.get("time_limit")
    memory_limit = unpacked(row.get("memory_limit")) or settings.get("memory_limit")
    return Subtask(
        language="cpp",
        tests=tests,
        limits=read_limits(time_limit, memory_limit, time_multiplier),
        graders=(linked,) if linked else (),
        headers=headers,
        problem_header=problem_header,
    )


def read_files(cell: Any) -> Files:
    """Read a `grader_files` cell, which maps paths to text or lists such pairs. Empty files are left out."""
    pairs = unpacked(cell) or []
    if isinstance(pairs, Mapping):
        pairs = pairs.items()
    try:
        return {PurePosixPath(path): text.encode(errors="replace") for path, text in pairs if text}
    except (TypeError, ValueError, AttributeError):
        raise UngradableError("grader_files is not a list of paths with their text") from None


def _task_type(cell: Any, files: Files) -> str:
    """Return the task type in grader_config.json, or else in the row's cell, or else the one that the files imply."""
    declared = _settings(files).get("task_type") or unpacked(cell)
    if declared:
        return str(declared).lower()
    if _find_source(files, "manager.cpp"):
        return "communication"
    return "batch"


@cache
def open_store(store: str, year: str) -> Any:
    """Return a year's tests as a source for `stored_tests`, without reading them into memory.

    `store` is a Parquet file, a folder of them, or a Hub data set with a subset for each year.
    """
    path = Path(store)
    if path.exists():
        files = sorted(path.rglob("*.parquet")) if path.is_dir() else [path]
        if not files:
            raise UngradableError(f"{store} holds no Parquet file")
        files_of_year = [file for file in files if year in str(file.relative_to(path))]
        return [str(file) for file in files_of_year or files]
    import datasets

    try:
        return datasets.load_dataset(store, year, split="train").data.table
    except Exception as error:  # datasets passes on the errors of the Hub, the network and Arrow, with no common base.
        raise UngradableError(f"the tests of {year} cannot be loaded from {store}: {str(error)[:200]}") from None


def year_of(cell: object) -> str:
    """Return a `year` cell as text. pandas may have turned it into a float."""
    return str(cell).removesuffix(".0")


def _test_pairs(row: Mapping[str, Any], store: str) -> list[tuple[bytes, bytes]]:
    """Return each test's input and expected output, from the row's `test_cases` or else from the store."""
    cases = unpacked(row.get("test_cases"))
    names = unpacked(row.get("test_names")) or []
    if not isinstance(names, list) or not isinstance(cases or [], list | Mapping):
        raise UngradableError("test_names or test_cases is not a list")
    names = list(map(str, names))
    if not cases and names:
        source = open_store(store, year_of(row.get("year")))
        wanted = {"problem_id": [str(row.get("id"))], "test_name": names}
        cases = {test["test_name"]: test for test in stored_tests(source, store, wanted)}
    if isinstance(cases, Mapping):
        for name in names:
            if not cases.get(name):
                raise UngradableError(f"the test {name!r:.60} of {row.get('id')!r:.40} is missing")
        cases = [cases[name] for name in names] or [case for case in cases.values() if case]
    if not cases:
        raise UngradableError("the row has no tests")
    return list(map(read_pair, cases))


def _settings(files: Files) -> dict[str, Any]:
    """Read grader_config.json, and bring the settings under `task_type_params` to its top level."""
    text = next((text for path, text in files.items() if path.name == "grader_config.json"), b"{}")
    settings = unpacked(text.decode())
    if not isinstance(settings, dict):
        raise UngradableError("grader_config.json is not a JSON object")
    nested = unpacked(settings.get("task_type_params"))
    if isinstance(nested, list):  # CMS's own form: processes, how the program is compiled, and its input and output.
        nested = dict(zip((_PROCESSES_KEY, "compilation", _USER_IO_KEY), nested, strict=False))
    if isinstance(nested, dict):
        return settings | nested
    return settings


def _communication_settings(settings: Mapping[str, Any], stub: Source | None) -> tuple[tuple[str, ...], int, bool]:
    """Return the manager's extra arguments, the number of copies of the program, and whether they use FIFOs."""
    processes = str(settings.get(_PROCESSES_KEY) or 1)
    if not processes.isdecimal() or not 1 <= int(processes) <= MAX_PARTNERS:
        raise UngradableError(f"num_processes is {processes:.20}, but must be from 1 to {MAX_PARTNERS}")

    arguments = settings.get(_MANAGER_ARGUMENTS_KEY) or []
    if not isinstance(arguments, list):
        arguments = shlex.split(str(arguments))
    if not all(str(argument).isprintable() for argument in arguments):
        raise UngradableError("manager_args holds a control character")

    if settings.get(_USER_IO_KEY):
        uses_fifos = settings[_USER_IO_KEY] == "fifo_io"
    else:
        uses_fifos = stub is not None and b"argv[2]" in stub.code  # Such a stub expects the paths of two pipes.
    return tuple(map(str, arguments)), int(processes), uses_fifos


def _find_source(files: Files, name: str) -> Source | None:
    """Return the first file of this name, with every header. Of two headers with one name, the one beside it wins."""
    for path, code in files.items():
        if path.name == name:
            siblings = {other: text for other, text in files.items() if other.parent == path.parent}
            headers = dict(_headers(files)) | dict(_headers(siblings))
            return Source(name, code, tuple(headers.items()))
    return None


def _headers(files: Files) -> tuple[tuple[str, bytes], ...]:
    return tuple((path.name, text) for path, text in files.items() if _HEADER_NAME.fullmatch(path.name))
