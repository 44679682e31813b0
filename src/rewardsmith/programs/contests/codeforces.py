"""Read a row of open-r1/codeforces as a suite of its official and generated tests, and run those tests."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardsmith.programs.cells import unpacked
from rewardsmith.programs.checkers import Checker
from rewardsmith.programs.contests.rows import read_limits, read_pair, stored_tests
from rewardsmith.programs.formats import language_of
from rewardsmith.programs.outputs import first_different_token
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.test_kinds import Stdio, UngradableError, UnsuitedError
from rewardsmith.sandbox.jobs import Job

COLUMNS = (
    "id", "language", "official_tests", "generated_tests", "generated_checker", "time_limit", "memory_limit",
    "input_mode", "interaction_format", "executable",
)  # fmt: skip


@dataclass(frozen=True)
class CodeforcesTest(Stdio):
    """A test whose output is compared token by token, or by the problem's checker if it has one."""

    uses_files: bool
    """The program reads input.txt and writes output.txt, instead of stdin and stdout."""

    def job_for(self, job: Job) -> Job:
        if not self.uses_files:
            return super().job_for(job)
        limits = job.limits._replace(scratch=max(job.limits.scratch, job.limits.output))
        return job._replace(files={**job.files, "input.txt": self.input}, collect="output.txt", limits=limits)

    def difference(self, got: bytes, tolerance: float) -> str | None:
        return first_different_token(got, self.output, _fold_yes_and_no)


def read_problem(row: Mapping[str, Any], language: str, folder: Path | None, time_multiplier: float) -> Suite:
    """Read a row's official tests, and its generated ones if a `folder` of them is given."""
    if unpacked(row.get("interaction_format")):
        raise UnsuitedError("the problem is interactive, and the row has no interactor")
    if str(row.get("executable")).lower() == "false":
        raise UnsuitedError("the row is marked as not executable")
    mode = str(unpacked(row.get("input_mode")) or "stdio").strip().lower()
    if mode not in ("stdio", "file"):
        raise UngradableError(f"input_mode is {mode!r:.40}, but must be stdio or file")
    official = unpacked(row.get("official_tests")) or []
    checker = unpacked(row.get("generated_checker")) or ""
    if not isinstance(official, list) or not isinstance(checker, str):
        raise UngradableError("official_tests is not a list, or generated_checker is not Python")
    pairs = list(map(read_pair, official + _generated_tests(row, folder)))
    if not pairs:
        raise UngradableError("the row has no tests")
    script = Checker(checker) if checker else None
    return Suite(
        language_of(row, language),
        tuple(CodeforcesTest(given, expected, mode == "file", checker=script) for given, expected in pairs),
        limits=read_limits(row.get("time_limit"), row.get("memory_limit"), time_multiplier),
    )


def generated_file(folder: Path, problem: object) -> Path | None:
    """Find the file of generated tests for a problem's contest, in the data set's folder or its `generated_tests`."""
    contest = re.match(r"\d{1,9}(?=/)", str(problem))
    if not contest:
        return None
    name = f"test_cases_{int(contest[0]):04d}.parquet"
    for file in (folder / name, folder / "generated_tests" / name):
        if file.is_file():
            return file
    return None


def promised_tests(count: object) -> int:
    """Read a row's `generated_tests` cell, which counts them. Anything but a number is 0."""
    digits = re.match(r"\d{1,9}", str(count))
    return int(digits[0]) if digits else 0


def _generated_tests(row: Mapping[str, Any], folder: Path | None) -> list[dict[str, Any]]:
    if folder is None:
        return []
    file = generated_file(folder, row.get("id"))
    tests = stored_tests(file, file.name, {"problem_id": [str(row["id"])]}) if file else []
    if not tests and promised_tests(row.get("generated_tests")):
        raise UngradableError(f"the row has generated tests, but {folder} lacks them")
    return sorted(tests, key=lambda test: test.get("test_case_i", test.get("test_i")) or 0)


def _fold_yes_and_no(token: bytes) -> bytes:
    lowercase = token.lower()
    return lowercase if lowercase in (b"yes", b"no") else token
