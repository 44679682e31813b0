"""Read a row of open-r1/codeforces as a suite of its official and generated tests, and run those tests."""

import io
import re
from collections.abc import Mapping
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
    with_room_for_output,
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
    """A test whose output is compared token by token, or by the problem's checker if it has one."""

    uses_files: bool
    """The program reads input.txt and writes output.txt, instead of stdin and stdout."""
    checker: str
    """The checker's Python source, or "" for none."""

    def validate(self, sandboxes: Sandboxes) -> bool:
        if self.checker:
            rejection = self._run_checker(sandboxes, self.output)
            if rejection:
                raise UngradableError(f"the checker fails on a test's own output: {rejection}")
        return True

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        job = with_room_for_output(job, len(self.output))
        if self.uses_files:
            limits = job.limits._replace(scratch=max(job.limits.scratch, job.limits.output))
            job = job._replace(files={**job.files, "input.txt": self.input}, collect="output.txt", limits=limits)
        else:
            job = job._replace(stdin=self.input)
        outcome = sandboxes.sandbox.run(job)
        failure = run_failure(outcome, job.limits)
        if failure:
            return failure
        got = outcome.collected if self.uses_files else outcome.stdout
        if not self.checker:
            return wrong_if(first_different_token(got, self.output, _fold_yes_and_no))
        if got == self.output:
            return TestResult(1.0, "AC")  # The checker accepted this output in `validate`.
        return wrong_if(self._run_checker(sandboxes, got))

    def _run_checker(self, sandboxes: Sandboxes, got: bytes) -> str | None:
        """Return why the checker rejects this output, or None if it accepts it."""
        files = {
            "checker.py": self.checker.encode(errors="replace"),
            "input.txt": self.input,
            "correct_output.txt": _without_blank_lines(self.output),
            "solution_output.txt": _without_blank_lines(got),
        }
        job = Job(("python", *files), files, limits=CHECKER_LIMITS, runtime=Runtime(heavy_imports(self.checker)))
        outcome = sandboxes.local_sandbox().run(job)
        failure = run_failure(outcome, job.limits)
        if failure:
            return f"the checker stopped: {failure.why}"
        if _ACCEPTS.fullmatch(outcome.stdout):
            return None
        message = shorten(outcome.stdout[:200].decode(errors="replace").strip())
        return f"the checker says {message!r}"


def read_problem(row: Mapping[str, Any], language: str, folder: Path | None, time_multiplier: float) -> Suite:
    """Read a row's official tests, and its generated ones if a `folder` of them is given."""
    if unpacked(row.get("interaction_format")):
        raise UngradableError("the problem is interactive, and the row has no interactor")
    if str(row.get("executable")).lower() == "false":
        raise UngradableError("the row is marked as not executable")
    mode = str(unpacked(row.get("input_mode")) or "stdio").strip().lower()
    if mode not in ("stdio", "file"):
        raise UngradableError(f"input_mode is {mode!r:.40}, and not stdio or file")
    official = unpacked(row.get("official_tests")) or []
    checker = unpacked(row.get("generated_checker")) or ""
    if not isinstance(official, list) or not isinstance(checker, str):
        raise UngradableError("official_tests is not a list, or generated_checker is not Python")
    pairs = list(map(read_pair, official + _generated_tests(row, folder)))
    if not pairs:
        raise UngradableError("the row has no tests")
    return Suite(
        language_of(row, language),
        tuple(CodeforcesTest(given, expected, mode == "file", checker) for given, expected in pairs),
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


def _without_blank_lines(output: bytes) -> bytes:
    """Drop blank lines. The data set's checkers count lines, and expect the blank ones to be gone."""
    # Unlike `join`, a buffer never holds millions of short lines at once.
    kept = io.BytesIO()
    kept.writelines(line.rstrip(b"\r\n") + b"\n" for line in io.BytesIO(output) if not line.isspace())
    return kept.getvalue()
