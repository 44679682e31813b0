"""Read a row of open-r1/ioi: its files, its settings, and its tests, which may be stored apart."""

import re
import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from rewardsmith.programs.contests.ioi import Batch, Communication, Source, Subtask
from rewardsmith.programs.contests.rows import read_limits, read_pair, stored_tests
from rewardsmith.programs.suites import unpacked
from rewardsmith.programs.test_kinds import UngradableError
from rewardsmith.sandbox.jobs import MAX_PARTNERS

COLUMNS = ("id", "year", "task_type", "time_limit", "memory_limit", "grader_files", "test_names", "test_cases")
_SETTING = "task_type_parameters_Communication_"

Files = Mapping[PurePosixPath, bytes]


def read_subtask(row: Mapping[str, Any], store: str, time_multiplier: float) -> Subtask:
    files = read_files(row.get("grader_files"))
    settings = _settings(files)
    limits = [unpacked(row.get(name)) or settings.get(name) for name in ("time_limit", "memory_limit")]
    checker, manager = _source(files, "checker.cpp"), _source(files, "manager.cpp")
    stub, grader = _source(files, "stub.cpp"), _source(files, "grader.cpp")
    pairs = _pairs(row, store)
    if (kind := task_type(row.get("task_type"), files)) == "batch":
        tests, linked = tuple(Batch(*pair, checker) for pair in pairs), grader or stub
    elif kind == "communication" and manager:
        arguments, processes, uses_fifos = _how_they_talk(settings, linked := stub or grader)
        tests = tuple(Communication(*pair, checker, manager, arguments, processes, uses_fifos) for pair in pairs)
    else:
        raise UngradableError(
            "the row has no manager.cpp" if kind == "communication" else f"{kind!r:.40} tasks cannot be judged"
        )
    # testlib.h, and whatever else stands beside the checker, is not the program's business.
    headers = _headers({path: text for path, text in files.items() if path.parent.name != "checker"})
    names = [f"{str(name).lower()}.h" for name in (row.get("id"), settings.get("code"))]
    own_header = next((name for name, _ in headers if name.lower() in names), "")
    graders = (linked,) if linked else ()
    return Subtask(
        "cpp", tests, "", "", read_limits(limits[0], limits[1], time_multiplier), graders, headers, own_header
    )


def read_files(cell: Any) -> Files:
    listed = unpacked(cell) or []
    try:
        pairs = listed.items() if isinstance(listed, Mapping) else listed
        return {PurePosixPath(path): text.encode(errors="replace") for path, text in pairs if text}
    except (TypeError, ValueError, AttributeError):
        raise UngradableError("grader_files is not a list of paths with their text") from None


def task_type(cell: Any, files: Files) -> str:
    usual = "communication" if _source(files, "manager.cpp") else "batch"
    return str(_settings(files).get("task_type") or unpacked(cell) or usual).lower()


@cache
def open_store(store: str, year: str) -> Any:
    """A Parquet file, a folder of them, or a Hub data set with a subset for each year. None is read into memory."""
    if (path := Path(store)).exists():
        files = sorted(path.rglob("*.parquet")) if path.is_dir() else [path]
        if not files:
            raise UngradableError(f"{store} holds no Parquet file")
        return [str(file) for file in [file for file in files if year in str(file.relative_to(path))] or files]
    import datasets

    try:
        return datasets.load_dataset(store, year, split="train").data.table
    except Exception as error:  # datasets passes on the errors of the Hub, the network and Arrow, with no common base.
        raise UngradableError(f"the tests of {year} cannot be loaded from {store}: {str(error)[:200]}") from None


def year_of(cell: object) -> str:
    return str(cell).removesuffix(".0")


def _pairs(row: Mapping[str, Any], store: str) -> list[tuple[bytes, bytes]]:
    cases, names = unpacked(row.get("test_cases")), unpacked(row.get("test_names")) or []
    if not isinstance(names, list) or not isinstance(cases or [], list | Mapping):
        raise UngradableError("test_names or test_cases is not a list")
    names = list(map(str, names))
    if not cases and names:
        wanted = {"problem_id": [str(row.get("id"))], "test_name": names}
        cases = {
            test["test_name"]: test for test in stored_tests(open_store(store, year_of(row.get("year"))), store, wanted)
        }
    if isinstance(cases, Mapping):
        for name in (name for name in names if not cases.get(name)):
            raise UngradableError(f"the test {name!r:.60} of {row.get('id')!r:.40} is missing")
        cases = [cases[name] for name in names] or list(filter(None, cases.values()))
    if not cases:
        raise UngradableError("the row has no tests")
    return list(map(read_pair, cases))


def _settings(files: Files) -> dict[str, Any]:
    """grader_config.json, with those under `task_type_params` brought to the top."""
    text = next((text for path, text in files.items() if path.name == "grader_config.json"), b"{}")
    settings = unpacked(text.decode())
    if not isinstance(settings, dict):
        raise UngradableError("grader_config.json is not a JSON object")
    nested = unpacked(settings.get("task_type_params"))
    if isinstance(nested, list):  # CMS's own form: processes, how the program is compiled, and its input and output.
        nested = dict(zip((f"{_SETTING}num_processes", "compilation", f"{_SETTING}user_io"), nested, strict=False))
    return settings | (nested if isinstance(nested, dict) else {})


def _how_they_talk(settings: Mapping[str, Any], stub: Source | None) -> tuple[tuple[str, ...], int, bool]:
    arguments, count = settings.get(f"{_SETTING}manager_args") or [], str(settings.get(f"{_SETTING}num_processes") or 1)
    if not count.isdecimal() or not 1 <= int(count) <= MAX_PARTNERS:
        raise UngradableError(f"num_processes is {count:.20}, and not from 1 to {MAX_PARTNERS}")
    usual = "fifo_io" if stub and b"argv[2]" in stub.code else "std_io"
    words: Sequence[Any] = arguments if isinstance(arguments, list) else shlex.split(str(arguments))
    if not all(str(word).isprintable() for word in words):
        raise UngradableError("manager_args holds a control character")
    return tuple(map(str, words)), int(count), (settings.get(f"{_SETTING}user_io") or usual) == "fifo_io"


def _source(files: Files, name: str) -> Source | None:
    for path, code in files.items():
        if path.name == name:
            beside = {other: text for other, text in files.items() if other.parent == path.parent}
            return Source(name, code, tuple((dict(_headers(files)) | dict(_headers(beside))).items()))
    return None


def _headers(files: Files) -> tuple[tuple[str, bytes], ...]:
    return tuple((path.name, text) for path, text in files.items() if re.fullmatch(r"[\w.+-]{1,99}\.h(pp)?", path.name))
