"""Score a batch of programs: validate each row's tests, build each distinct program, and run the tests in parallel."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress
from statistics import fmean
from typing import Literal

from rewardsmith.programs.languages import COMPILER_LIMITS, CompileError, build, find_language
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.test_kinds import Sandboxes, Stdio, Test, TestResult, UngradableError
from rewardsmith.sandbox.jobs import Job, Limits, Sandbox, SandboxError
from rewardsmith.sandbox.retry import BroughtDownError, Retrying

Submission = tuple[str, Suite]
"""A program's source code, and the tests that it must pass."""
Scoring = Literal["mean", "worst"]
"""A program's score is the mean of its tests' scores, or the lowest."""

FAULTS = (SandboxError, BroughtDownError, UngradableError)


@dataclass
class _Progress:
    """What is known so far about one submission, while its tests run."""

    code: str
    suite: Suite
    job: Job | None = None
    """Its files are compressed: `int table[N] = {1};` makes a binary of many megabytes, and a batch holds hundreds."""
    failures: dict[int, TestResult] = field(default_factory=dict)
    """The result of each test that scored less than 1, by the test's index."""
    first_zero: float = float("inf")
    """The lowest index of a test that scored 0."""
    early_result: TestResult | str | None = None
    """A compile error or a fault, after which no more tests are run."""


@dataclass(frozen=True)
class TestRunner:
    """Runs programs against their suites. Where a method returns a string, that says why grading was not possible."""

    sandboxes: Sandboxes
    workers: int
    limits: Limits
    """These apply to suites that set no limits."""
    scoring: Scoring

    def validate(self, suites: Iterable[Suite]) -> Mapping[Suite, Suite | str]:
        """Try the suites without a program. Map each to a copy without the tests that test nothing, or to its fault."""
        distinct = list(dict.fromkeys(suites))
        # One at a time, so that what the rows share, such as a compiler's header or a checker, is built once.
        faults = {suite: self._prepare(suite) for suite in distinct}
        with ThreadPoolExecutor(self.workers) as threads:
            pending = {suite: threads.map(self._validate, suite.tests) for suite in distinct if not faults[suite]}
            return {suite: faults[suite] or _useful_part(suite, list(pending[suite])) for suite in distinct}

    def run(self, submissions: Sequence[Submission]) -> list[TestResult | str]:
        """Return a result for each submission. The suites must come from `validate`."""
        distinct = {submission: _Progress(*submission) for submission in submissions}
        # Every program's first test runs, then every second: a slow program spreads over all workers, and a score that
        # is decided is known before the program's next test is due.
        tests = [(index, progress) for progress in distinct.values() for index in range(len(progress.suite.tests))]
        tests.sort(key=lambda test: test[0])
        with ThreadPoolExecutor(self.workers) as threads:
            list(threads.map(self._build, distinct.values()))
            list(threads.map(lambda test: self._run_test(*test), tests))
        return [self._final_result(distinct[submission]) for submission in submissions]

    def _prepare(self, suite: Suite) -> str | None:
        """Make sure that the sandbox can run this suite, and build what its programs share. Return any fault."""
        try:
            try_language(self.sandboxes.sandbox, suite.language)
            uploads, downloads = zip(*(test.traffic for test in suite.tests), strict=True)
            self.sandboxes.sandbox.admit(suite.limits or self.limits, max(uploads), max(downloads))
            suite.prepare(self.sandboxes)
        except FAULTS as error:
            return explain(error)
        return None

    def _validate(self, test: Test) -> bool | str:
        try:
            return test.validate(self.sandboxes)
        except FAULTS as error:
            return explain(error)

    def _build(self, progress: _Progress) -> None:
        try:
            job = progress.suite.build(self.sandboxes, progress.code, progress.suite.limits or self.limits)
            progress.job = _map_files(job, lambda content: zlib.compress(content, 1))
        except CompileError as error:
            progress.early_result = _does_not_compile(str(error))
        except FAULTS as error:
            progress.early_result = _result_of_fault(error)

    def _run_test(self, index: int, progress: _Progress) -> None:
        if not progress.job or progress.early_result or self._is_decided_before(index, progress):
            return
        try:
            result = progress.suite.tests[index].run(self.sandboxes, _map_files(progress.job, zlib.decompress))
        except FAULTS as error:
            progress.early_result = progress.early_result or _result_of_fault(error)
            return
        if result.verdict == "CE":
            progress.early_result = _does_not_compile(result.why)
        elif result.score < 1:
            progress.failures[index] = result
            if result.score == 0:
                progress.first_zero = min(progress.first_zero, index)

    def _is_decided_before(self, index: int, progress: _Progress) -> bool:
        """Tell whether a test before this one has already fixed the program's score at 0."""
        return self.scoring == "worst" and progress.first_zero < index

    def _final_result(self, progress: _Progress) -> TestResult | str:
        """Combine the tests' results into the program's, which names its worst test."""
        total = len(progress.suite.tests)
        failures = progress.failures
        if progress.early_result and not self._is_decided_before(total, progress):
            return progress.early_result
        summary = f"passed {total - len(failures)} of {total} tests"
        if not failures:
            return TestResult(1.0, "AC", summary)
        worst_index = min(failures, key=lambda index: (failures[index].score, index))
        worst = failures[worst_index]
        why = f"test {worst_index + 1}: {worst.why}"
        if self.scoring == "worst":
            return worst._replace(why=why)
        scores = [failures[index].score if index in failures else 1.0 for index in range(total)]
        return TestResult(fmean(scores), worst.verdict, f"{summary}; {why}")


@cache
def retrying(sandbox: Sandbox) -> Sandbox:
    """Wrap a sandbox in `Retrying`. The wrapper is always the same object, since compiled files are cached under it."""
    return Retrying(sandbox)


@cache
def try_language(sandbox: Sandbox, name: str) -> None:
    """Raise UngradableError unless a known-good program passes, so that a broken compiler fails no completion."""
    language = find_language(name)
    if language.compile:
        sandbox.admit(COMPILER_LIMITS._replace(memory=Limits().memory // 4), 0, 0)
    try:
        job = build(sandbox, language, language.known_good, Limits(cpu_s=0.5))
        why = Stdio(b"", b"42").run(Sandboxes(sandbox, lambda: sandbox), job).why
    except CompileError as error:
        why = str(error)
    if why:
        raise UngradableError(f"a right {name} program fails here: {why}")


def explain(error: Exception) -> str:
    """Word one of the FAULTS as the reason why a completion is not graded."""
    if isinstance(error, UngradableError):
        return str(error)
    return f"the sandbox is down: {error}"


def _map_files(job: Job, transform: Callable[[bytes], bytes]) -> Job:
    return job._replace(files={name: transform(content) for name, content in job.files.items()})


def _useful_part(suite: Suite, validations: Sequence[bool | str]) -> Suite | str:
    """Keep the tests whose validation gave True, or return the first test's fault."""
    for validation in validations:
        if isinstance(validation, str):
            return validation
    if not any(validations):
        return "no test calls the program"
    return replace(suite, tests=tuple(compress(suite.tests, validations)))


def _does_not_compile(why: str) -> TestResult:
    return TestResult(0.0, "CE", f"it does not compile: {why}")


def _result_of_fault(error: Exception) -> TestResult | str:
    """Score 0 for a program that brings down its worker. Any other fault leaves the program ungraded."""
    if isinstance(error, BroughtDownError):
        return TestResult(0.0, "RE", "the program brought down its worker")
    return explain(error)
