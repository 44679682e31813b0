"""Judge a batch of programs: check each row's tests, build each distinct program, and run all tests side by side."""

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
Scoring = Literal["mean", "worst"]

FAULTS = (SandboxError, BroughtDownError, UngradableError)


@dataclass
class _Trial:
    """One program on its way through one suite."""

    code: str
    suite: Suite
    job: Job | None = None
    """With its files compressed: `int table[N] = {1};` makes a binary of many megabytes, and a batch holds hundreds."""
    shortfalls: dict[int, TestResult] = field(default_factory=dict)
    first_zero: float = float("inf")
    cut_short: TestResult | str | None = None


@dataclass(frozen=True)
class TestRunner:
    """A string in place of a result says why we could not judge."""

    sandboxes: Sandboxes
    workers: int
    limits: Limits
    """For suites that have none of their own."""
    scoring: Scoring

    def validate(self, suites: Iterable[Suite]) -> Mapping[Suite, Suite | str]:
        """Each suite without the tests that test nothing."""
        distinct = list(dict.fromkeys(suites))
        # One at a time, so that what the rows share, such as a compiler's header or a checker, is built once.
        faults = {suite: self._prepare(suite) for suite in distinct}
        with ThreadPoolExecutor(self.workers) as threads:
            vetting = {suite: threads.map(self._validate, suite.tests) for suite in distinct if not faults[suite]}
            return {suite: faults[suite] or _useful_part(suite, list(vetting[suite])) for suite in distinct}

    def run(self, submissions: Sequence[Submission]) -> list[TestResult | str]:
        """The suites must have been validated."""
        trials = {submission: _Trial(*submission) for submission in submissions}
        # Every program's first test, then every second: a slow program spreads over all workers, and a score that
        # is decided is known before the program's next test is due.
        tests = [(index, trial) for trial in trials.values() for index in range(len(trial.suite.tests))]
        tests.sort(key=lambda test: test[0])
        with ThreadPoolExecutor(self.workers) as threads:
            list(threads.map(self._build, trials.values()))
            list(threads.map(lambda test: self._run(*test), tests))
        return [self._mark(trials[submission]) for submission in submissions]

    def _prepare(self, suite: Suite) -> str | None:
        try:
            try_language(self.sandboxes.sandbox, suite.language)
            upload, download = map(max, zip(*(test.traffic for test in suite.tests), strict=True))
            self.sandboxes.sandbox.admit(suite.limits or self.limits, upload, download)
            suite.prepare(self.sandboxes)
        except FAULTS as error:
            return explain(error)
        return None

    def _validate(self, test: Test) -> bool | str:
        try:
            return test.validate(self.sandboxes)
        except FAULTS as error:
            return explain(error)

    def _build(self, trial: _Trial) -> None:
        try:
            job = trial.suite.build(self.sandboxes, trial.code, trial.suite.limits or self.limits)
            trial.job = _with_files(job, lambda content: zlib.compress(content, 1))
        except CompileError as error:
            trial.cut_short = _does_not_compile(str(error))
        except FAULTS as error:
            trial.cut_short = _interrupted(error)

    def _run(self, index: int, trial: _Trial) -> None:
        if not trial.job or trial.cut_short or (self.scoring == "worst" and trial.first_zero < index):
            return
        try:
            mark = trial.suite.tests[index].run(self.sandboxes, _with_files(trial.job, zlib.decompress))
        except FAULTS as error:
            trial.cut_short = trial.cut_short or _interrupted(error)
            return
        if mark.verdict == "CE":
            trial.cut_short = _does_not_compile(mark.why)
        elif mark.score < 1:
            trial.shortfalls[index] = mark
            trial.first_zero = min(trial.first_zero, index) if mark.score == 0 else trial.first_zero

    def _mark(self, trial: _Trial) -> TestResult | str:
        total, shortfalls = len(trial.suite.tests), trial.shortfalls
        if trial.cut_short and not (self.scoring == "worst" and trial.first_zero < total):
            return trial.cut_short
        passed = f"passed {total - len(shortfalls)} of {total} tests"
        if not shortfalls:
            return TestResult(1.0, "AC", passed)
        index = min(shortfalls, key=lambda index: (shortfalls[index].score, index))
        worst = shortfalls[index]._replace(why=f"test {index + 1}: {shortfalls[index].why}")
        if self.scoring == "worst":
            return worst
        mean = fmean(shortfalls[index].score if index in shortfalls else 1.0 for index in range(total))
        return TestResult(mean, worst.verdict, f"{passed}; {worst.why}")


@cache
def retrying(sandbox: Sandbox) -> Sandbox:
    """Always the same object, since what has been compiled is remembered by its sandbox."""
    return Retrying(sandbox)


@cache
def try_language(sandbox: Sandbox, name: str) -> None:
    """Without this, a broken compiler would look like a batch of wrong programs."""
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
    return str(error) if isinstance(error, UngradableError) else f"the sandbox is down: {error}"


def _with_files(job: Job, change: Callable[[bytes], bytes]) -> Job:
    return job._replace(files={name: change(content) for name, content in job.files.items()})


def _useful_part(suite: Suite, validated: Sequence[bool | str]) -> Suite | str:
    if fault := next((each for each in validated if isinstance(each, str)), None):
        return fault
    return (
        replace(suite, tests=tuple(compress(suite.tests, validated))) if any(validated) else "no test calls the program"
    )


def _does_not_compile(why: str) -> TestResult:
    return TestResult(0.0, "CE", f"it does not compile: {why}")


def _interrupted(error: Exception) -> TestResult | str:
    return (
        TestResult(0.0, "RE", "the program brought down its worker")
        if isinstance(error, BroughtDownError)
        else explain(error)
    )
