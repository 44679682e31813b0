"""Score a batch of programs: validate each row's tests, build each distinct program, and run the tests in parallel."""

import math
import pickle
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import xxhash

from rewardsmith.programs.languages import COMPILER_LIMITS, CompileError, build, find_language
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.tally import Scoring, Tally, does_not_compile
from rewardsmith.programs.test_kinds import Sandboxes, Stdio, Test, TestResult, UngradableError
from rewardsmith.sandbox.jobs import Job, Limits, Sandbox, SandboxError
from rewardsmith.sandbox.retry import BroughtDownError, Retrying

Submission = tuple[str, Suite]
"""A program's source code, and the tests that it must pass."""

FAULTS = (SandboxError, BroughtDownError, UngradableError)
"""The errors that keep a row or a program from being graded."""

_validated: set[tuple[Sandbox, bytes]] = set()
"""The suites whose checker has accepted every expected output, by the checker's sandbox and the tests' digest.

Training grades a group a few completions at a time, and each call would otherwise run the checker on every test again.
"""


@dataclass
class _Progress:
    """What is known so far about one submission, while its tests run."""

    code: str
    suite: Suite
    tally: Tally
    job: Job | None = None
    """Its files are compressed: `int table[N] = {1};` makes a binary of many megabytes, and a batch holds hundreds."""
    early_result: TestResult | Exception | None = None
    """A compile error or a fault, after which no more tests are run."""


@dataclass(frozen=True)
class TestRunner:
    """Runs programs against their suites. Where a method returns one of the FAULTS, grading was not possible."""

    sandboxes: Sandboxes
    workers: int
    limits: Limits
    """These apply to suites that set no limits."""
    scoring: Scoring
    total_s: float = math.inf
    """The time that one program may spend on all of its tests."""
    max_tests: int | None = None

    def validate(self, suites: Iterable[Suite]) -> Mapping[Suite, Suite | Exception]:
        """Try the suites without a program. Map each to a copy with the tests that will run, or to its fault."""
        # One at a time, so that what the rows share, such as a compiler's header or a checker, is built once.
        prepared = {suite: self._prepare(suite) for suite in dict.fromkeys(suites)}
        with ThreadPoolExecutor(self.workers) as threads:
            validated = dict(zip(prepared, threads.map(self._dry_run, prepared.values()), strict=True))
            pending = []
            for suite, ready in validated.items():
                if isinstance(ready, Exception):
                    continue
                tests = [test for test in ready.tests if test.needs_validation]
                if not tests:
                    continue
                key = (self.sandboxes.local_sandbox(), xxhash.xxh3_128_digest(pickle.dumps(tests)))
                if key not in _validated:
                    pending.append((suite, key, threads.map(self._validate, tests)))
            for suite, key, faults in pending:
                fault = next(filter(None, faults), None)
                if fault is None:
                    _validated.add(key)
                else:
                    validated[suite] = fault
        return validated

    def run(self, submissions: Sequence[Submission]) -> list[TestResult | Exception]:
        """Return a result for each submission. The suites must come from `validate`."""
        distinct = {
            (code, suite): _Progress(code, suite, Tally(len(suite.tests), self.scoring, self.total_s))
            for code, suite in submissions
        }
        # Every program's first test runs, then every second: a slow program spreads over all workers, and a score that
        # is decided is known before the program's next test is due.
        jobs = [(index, progress) for progress in distinct.values() for index in range(progress.suite.job_count)]
        jobs.sort(key=lambda job: job[0])
        with ThreadPoolExecutor(self.workers) as threads:
            list(threads.map(self._build, distinct.values()))
            list(threads.map(lambda job: self._run_job(*job), jobs))
        return [_final_result(distinct[submission]) for submission in submissions]

    def _prepare(self, suite: Suite) -> Suite | Exception:
        """Make sure that the sandbox can run this suite, and build what its programs share."""
        try:
            try_language(self.sandboxes.sandbox, suite.language)
            self.sandboxes.sandbox.admit(suite.limits or self.limits, *suite.traffic)
            suite.prepare(self.sandboxes)
        except FAULTS as error:
            return error
        return suite

    def _dry_run(self, suite: Suite | Exception) -> Suite | Exception:
        if isinstance(suite, Exception):
            return suite
        try:
            return suite.after_dry_run(self.sandboxes).with_at_most(self.max_tests)
        except FAULTS as error:
            return error

    def _validate(self, test: Test) -> Exception | None:
        try:
            test.validate(self.sandboxes)
        except FAULTS as error:
            return error
        return None

    def _build(self, progress: _Progress) -> None:
        try:
            job = progress.suite.build(self.sandboxes, progress.code, progress.suite.limits or self.limits)
            progress.job = _map_files(job, lambda content: zlib.compress(content, 1))
        except CompileError as error:
            progress.early_result = does_not_compile(str(error))
        except FAULTS as error:
            progress.early_result = _result_of_fault(error)

    def _run_job(self, index: int, progress: _Progress) -> None:
        if not progress.job or progress.early_result or progress.tally.is_decided_before(index):
            return
        try:
            progress.suite.run(self.sandboxes, _map_files(progress.job, zlib.decompress), index, progress.tally)
        except FAULTS as error:
            progress.early_result = progress.early_result or _result_of_fault(error)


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
        raise UngradableError(f"a known-good {name} program fails in the sandbox: {why}")


def explain(error: Exception) -> str:
    """Word one of the FAULTS as the reason why a completion is not graded."""
    if isinstance(error, UngradableError):
        return str(error)
    return f"the sandbox is down: {error}"


def _map_files(job: Job, transform: Callable[[bytes], bytes]) -> Job:
    return job._replace(files={name: transform(content) for name, content in job.files.items()})


def _final_result(progress: _Progress) -> TestResult | Exception:
    """A fault on one test does not matter if an earlier test has already decided the score."""
    if progress.early_result and not progress.tally.is_complete:
        return progress.early_result
    return progress.tally.final_result()


def _result_of_fault(error: Exception) -> TestResult | Exception:
    """Score 0 for a program that brings down its worker. Any other fault leaves the program ungraded."""
    if isinstance(error, BroughtDownError):
        return TestResult(0.0, "RE", "the program brought down its worker")
    return error
