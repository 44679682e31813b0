"""A Codeforces problem: official and generated tests, on stdio or in files, and perhaps a checker in Python."""

import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardsmith.programs.contests.rows import CHECKER_LIMITS, read_limits, read_pair, stored_tests
from rewardsmith.programs.outputs import first_different_token, shorten
from rewardsmith.programs.suites import Suite, language_of, unpacked
from rewardsmith.programs.test_kinds import (
    Sandboxes,
    Stdio,
    TestResult,
    UngradableError,
    heavy_imports,
    run_failure,
    with_room,
    wrong_if,
)
from rewardsmith.sandbox.jobs import Job, Runtime

COLUMNS = (
    "id", "language", "official_tests", "generated_tests", "generated_checker", "time_limit", "memory_limit",
    "input_mode", "interaction_format", "executable",
)  # fmt: skip
_ACCEPTS = re.compile(rb"\s*1(?:00)?(?:\.0+)?\s*")


@dataclass(frozen=True)
class CodeforcesTest(Stdio):
    uses_files: bool
    checker: str

    def validate(self, sandboxes: Sandboxes) -> bool:
        if self.checker and (why := self._check(sandboxes, self.output)):
            raise UngradableError(f"the checker fails on a test's own output: {why}")
        return True

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        job = with_room(job, len(self.output))
        if self.uses_files:
            job = job._replace(files={**job.files, "input.txt": self.input}, collect="output.txt")
            job = job._replace(limits=job.limits._replace(scratch=max(job.limits.scratch, job.limits.output)))
        outcome = sandboxes.sandbox.run(job if self.uses_files else job._replace(stdin=self.input))
        if failure := run_failure(outcome, job.limits):
            return failure
        got = outcome.collected if self.uses_files else outcome.stdout
        if not self.checker:
            return wrong_if(first_different_token(got, self.output, _fold_yes_and_no))
        return wrong_if(None if got == self.output else self._check(sandboxes, got))  # `validate` has tried that one.

    def _check(self, sandboxes: Sandboxes, got: bytes) -> str | None:
        files = {
            "checker.py": self.checker.encode(errors="replace"),
            "input.txt": self.input,
            "correct_output.txt": _without_blank_lines(self.output),
            "solution_output.txt": _without_blank_lines(got),
        }
        job = Job(("python", *files), files, limits=CHECKER_LIMITS, runtime=Runtime(heavy_imports(self.checker)))
        outcome = sandboxes.local_sandbox().run(job)
        if failure := run_failure(outcome, job.limits):
            return f"the checker stopped: {failure.why}"
        said = shorten(outcome.stdout[:200].decode(errors="replace").strip())
        return None if _ACCEPTS.fullmatch(outcome.stdout) else f"the checker says {said!r}"


def read_problem(row: Mapping[str, Any], language: str, folder: Path | None, time_multiplier: float) -> Suite:
    if unpacked(row.get("interaction_format")):
        raise UngradableError("the problem is interactive, and the row has no interactor")
    if str(row.get("executable")).lower() == "false":
        raise UngradableError("the row is marked as not executable")
    if (mode := str(unpacked(row.get("input_mode")) or "stdio").strip().lower()) not in ("stdio", "file"):
        raise UngradableError(f"input_mode is {mode!r:.40}, and not stdio or file")
    official, checker = unpacked(row.get("official_tests")) or [], unpacked(row.get("generated_checker")) or ""
    if not isinstance(official, list) or not isinstance(checker, str):
        raise UngradableError("official_tests is not a list, or generated_checker is not Python")
    pairs = list(map(read_pair, official + _generated(row, folder)))
    if not pairs:
        raise UngradableError("the row has no tests")
    return Suite(
        language_of(row, language),
        tuple(CodeforcesTest(given, wanted, mode == "file", checker) for given, wanted in pairs),
        limits=read_limits(row.get("time_limit"), row.get("memory_limit"), time_multiplier),
    )


def generated_file(folder: Path, problem: object) -> Path | None:
    """The folder may be the data set's, or its `generated_tests`."""
    contest = re.match(r"\d{1,9}(?=/)", str(problem))
    name = f"test_cases_{int(contest[0]):04d}.parquet" if contest else ""
    return next((file for file in (folder / name, folder / "generated_tests" / name) if file.is_file()), None)


def promised_tests(count: object) -> int:
    return int(number[0]) if (number := re.match(r"\d{1,9}", str(count))) else 0


def _generated(row: Mapping[str, Any], folder: Path | None) -> list[dict[str, Any]]:
    if folder is None:
        return []
    file = generated_file(folder, row.get("id"))
    tests = stored_tests(file, file.name, {"problem_id": [str(row["id"])]}) if file else []
    if not tests and promised_tests(row.get("generated_tests")):
        raise UngradableError(f"the row has generated tests, but {folder} lacks them")
    return sorted(tests, key=lambda test: test.get("test_case_i", test.get("test_i")) or 0)


def _fold_yes_and_no(token: bytes) -> bytes:
    return token.lower() if token.lower() in (b"yes", b"no") else token


def _without_blank_lines(output: bytes) -> bytes:
    """The data set's checkers count lines, and were written for a judge that drops blank ones."""
    return _written_out(line.rstrip(b"\r\n") + b"\n" for line in io.BytesIO(output) if not line.isspace())


def _written_out(lines: Iterable[bytes]) -> bytes:
    """Unlike `join`, this never holds millions of short lines at once."""
    (whole := io.BytesIO()).writelines(lines)
    return whole.getvalue()
