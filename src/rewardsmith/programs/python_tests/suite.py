"""Run a row's Python tests. They all run in one process, which starts anew only after a crash or a time-out."""

import marshal
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

from rewardsmith.programs.inside import test_side
from rewardsmith.programs.inside.protocol import WHOLE_FILE, Placement, Request, TestFile, read_events
from rewardsmith.programs.languages import LANGUAGES, build
from rewardsmith.programs.outputs import shorten
from rewardsmith.programs.starters import Definitions
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.tally import Tally
from rewardsmith.programs.test_kinds import (
    Sandboxes,
    Test,
    TestResult,
    UngradableError,
    as_module,
    heavy_imports,
    run_failure,
)
from rewardsmith.sandbox.jobs import FIRST_CHANNEL, Job, Limits, Outcome, Runtime, Sandbox

CACHED_ROWS = 256
"""This many rows stay parsed, with their dry runs. Training grades a batch in many calls, so its rows should fit."""

_PYTEST_SIDE = "rewardsmith.programs.inside.pytest_side"
_MAX_OWN_TIME_S = 2.0
_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")


@dataclass(frozen=True)
class Case(Test):
    """One test of a file: an assert, or one of the tests that pytest collects."""

    key: str
    """The id under which `inside/test_side.py` reports the test."""
    label: str
    source_size: int = 0

    @property
    def size(self) -> int:
        return self.source_size


@dataclass
class _Run:
    """What one run of the test side has reported."""

    fatal: TestResult | None = None
    """How the process that ended first has failed, if one has."""
    spent_s: float = 0.0
    events: set[str] = field(default_factory=set)
    why_stopped: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    started: list[str] = field(default_factory=list)
    failures: dict[str, str | None] = field(default_factory=dict)
    """For each test that has ended, why it failed, or None if it passed."""
    dropped: set[str] = field(default_factory=set)

    def read(self, output: bytes, secret: bytes) -> None:
        for event, key, text in read_events(output, secret):
            self.events.add(event)
            if event == "listed":
                self.labels[key] = text
            elif event == "started":
                self.started.append(key)
            elif event in ("passed", "failed"):
                # A script may come to one test several times.
                self.failures[key] = self.failures.get(key) or text or None
            elif event == "dropped":
                self.dropped.add(key)
            elif event in ("aborted", "cheated"):
                self.why_stopped = text


@dataclass(frozen=True, eq=False, kw_only=True)
class PythonSuite(Suite):
    """A row's Python tests, each a `Case`. Those of a pytest file are known only after the dry run."""

    file: TestFile
    placement: Placement
    is_stateful: bool
    """The tests share variables, so after a crash the earlier ones must run again."""
    program_names: tuple[str, ...]
    given: Definitions
    """The prompt's and the set-up's code, which the program may use without defining it."""
    sample_result: str | None
    """The first value that an assert expects, as an expression."""
    own_time_s: float = 0.0
    """What the tests took in the dry run. A program that shares their process gets this much more time."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__

    @property
    def required_names(self) -> tuple[str, ...]:
        return self.program_names

    @property
    def is_empty(self) -> bool:
        return not self.tests and not self.file.uses_pytest

    @property
    def job_count(self) -> int:
        return 1

    @property
    def traffic(self) -> tuple[int, int]:
        return len(self.file.code), 400 * len(self.tests)

    def build(self, sandboxes: Sandboxes, code: str, limits: Limits) -> Job:
        return build(sandboxes.sandbox, LANGUAGES["python"], code, limits, self.prelude(code))

    def prelude(self, code: str) -> str:
        return self.given.prelude_for(code, self.file.free_names, self.program_names, "Solution" in self.program_names)

    def with_at_most(self, count: int | None) -> Self:
        """Keep at most `count` tests. If a test may depend on earlier ones, the first ones are kept."""
        if count and count < len(self.tests) and (self.is_stateful or self.file.uses_pytest):
            return replace(self, tests=self.tests[:count])
        return super().with_at_most(count)

    def after_dry_run(self, sandboxes: Sandboxes) -> "PythonSuite":
        return _after_dry_run(self, sandboxes.sandbox)

    def run(self, sandboxes: Sandboxes, job: Job, index: int, tally: Tally) -> None:
        """Run every test. A test that exceeds the time or memory limit after others is retried in a new process."""
        cases = [test for test in self.tests if isinstance(test, Case)]
        placement = self.placement
        pending = dict(enumerate(cases))
        fatal_keys: set[str] = set()
        while pending and not tally.is_decided_before(min(pending)):
            wanted = {case.key for case in (cases if self.is_stateful else pending.values())} - fatal_keys
            request = _request(placement, wanted, sandboxes.tolerance, tally.stops_at_a_failure)
            run = self._run_once(sandboxes.sandbox, job, request)
            if "unplain" in run.events:
                placement = "together"
                continue
            if "cheated" in run.events:
                tally.fail_all(TestResult(0.0, "WA", run.why_stopped))
                return
            results = _results(run, pending)
            fatal_keys |= {pending[number].key for number in results} - run.failures.keys()
            for number, result in results.items():
                spent_s = run.spent_s if number == max(results) else 0.0
                tally.record(number, result._replace(spent_s=spent_s))
                del pending[number]

    def _run_once(self, sandbox: Sandbox, program: Job, request: Request) -> _Run:
        tests = self._test_job(program, request)
        if request.placement == "together" or request.is_dry_run:
            outcomes = [sandbox.run(self._with_its_own_time(tests))]
        elif sandbox.is_local:
            # The tests must outlast the program, and may work out each answer themselves.
            limits = Limits(cpu_s=program.limits.cpu_s + 2, memory=max(2 * program.limits.memory, Limits().memory))
            pipes = str(FIRST_CHANNEL), str(FIRST_CHANNEL + 1)
            tests = tests._replace(command=(*tests.command, *pipes), files={}, limits=limits, has_channels=True)
            outcomes = sandbox.converse(tests, as_module(program))
        else:
            tests = tests._replace(command=(*tests.command, test_side.START_PROGRAM))
            outcomes = [sandbox.run(self._with_its_own_time(tests))]
        run = _Run(_fatal_result(outcomes, program.limits), outcomes[-1].spent_s)
        run.read(outcomes[0].stdout, request.secret)
        return run

    def _with_its_own_time(self, tests: Job) -> Job:
        return tests._replace(limits=tests.limits._replace(cpu_s=tests.limits.cpu_s + self.own_time_s))

    def _test_job(self, program: Job, request: Request) -> Job:
        """Return the job that runs the tests. It also has the program's files, in case that runs in the same job."""
        modules = {test_side.__name__, *heavy_imports(" ".join(self.file.imports))}
        if request.placement == "together":
            modules.update(program.runtime.modules)
        if self.file.uses_pytest or "pytest" in self.file.imports:
            modules.add(_PYTEST_SIDE)
        return program._replace(
            command=("python", "-m", test_side.__name__),
            stdin=marshal.dumps((tuple(request), tuple(self.file))),
            runtime=Runtime(tuple(sorted(modules))),
        )


def _request(placement: Placement, wanted: Iterable[str], tolerance: float, stops_at_a_failure: bool) -> Request:
    return Request(os.urandom(16), placement, False, frozenset(wanted), tolerance, stops_at_a_failure)


def _fatal_result(outcomes: list[Outcome], limits: Limits) -> TestResult | None:
    """Return how the program's job failed, or else how the tests' job did. The program's outcome is the last."""
    failure = run_failure(outcomes[-1], limits)
    if failure or outcomes[0].succeeded:
        return failure
    if outcomes[0].breach:
        verdict = "TLE" if outcomes[0].breach == "time" else "MLE"
        return TestResult(0.0, verdict, f"the test went over its own {outcomes[0].breach} limit")  # type: ignore[arg-type]
    return TestResult(0.0, "RE", shorten(outcomes[0].last_error, 160) or "the tests ended early")


def _results(run: _Run, pending: dict[int, Case]) -> dict[int, TestResult]:
    """Return the results that a run has settled, by the tests' numbers. There is always at least one."""
    failures = run.failures
    if next(iter(pending.values())).key == WHOLE_FILE:
        failures = _as_one_test(run)
    results = {}
    for number, case in pending.items():
        if case.key in failures:
            results[number] = _labelled(case, _result_of(failures[case.key]))
    left = {number: case for number, case in pending.items() if number not in results}
    if not left:
        return results

    if "aborted" in run.events:
        return results | dict.fromkeys(left, _result_of(run.why_stopped))
    fatal = run.fatal or TestResult(0.0, "RE", "the program ended the process before the test was over")
    if "loaded" not in run.events:
        return results | dict.fromkeys(left, fatal)
    interrupted = {number: case for number, case in left.items() if case.key in run.started}
    has_shared_the_limits = results and fatal.verdict in ("TLE", "MLE")
    if has_shared_the_limits or (results and not interrupted):
        return results
    number, case = next(iter((interrupted or left).items()))
    return results | {number: _labelled(case, fatal)}


def _as_one_test(run: _Run) -> dict[str, str | None]:
    """Join the results of a file that counts as one test. There is none if the file did not run to its end."""
    for key, why in run.failures.items():
        if why:
            return {WHOLE_FILE: f"{run.labels.get(key)}: {why}"}
    if "listed" in run.events and run.labels.keys() <= run.failures.keys():
        return {WHOLE_FILE: None}
    return {}


def _result_of(failure: str | None) -> TestResult:
    if failure is None:
        return TestResult(1.0, "AC")
    if failure.startswith(_SYNTAX_ERRORS) and "(main.py, line" in failure:
        return TestResult(0.0, "CE", shorten(failure, 160))
    if failure.startswith("MemoryError"):
        return TestResult(0.0, "MLE", "over the memory limit")
    return TestResult(0.0, "WA", shorten(failure, 160))


def _labelled(case: Case, result: TestResult) -> TestResult:
    if result.verdict == "AC":
        return result
    return result._replace(why=f"{case.label}: {result.why}")


@lru_cache(maxsize=CACHED_ROWS)
def _after_dry_run(suite: PythonSuite, sandbox: Sandbox) -> PythonSuite:
    """Do the dry run. Return the suite with the tests that test something, or raise UngradableError."""
    request = Request(os.urandom(16), suite.placement, True, None, 0.0, False)
    limits = Limits(cpu_s=10, memory=sandbox.usual_memory)
    run = suite._run_once(sandbox, Job((), {"main.py": b""}, limits=limits), request)
    if "unplain" in run.events:
        return _after_dry_run(replace(suite, placement="together"), sandbox)

    cases = [test for test in suite.tests if isinstance(test, Case)]
    if suite.file.uses_pytest:
        cases = [Case(key, label) for key, label in run.labels.items()]
    labels = {case.key: case.label for case in cases}
    for key, why in run.failures.items():
        raise UngradableError(f"a test fails whatever the program does: {labels[key]}: {why}")
    has_stopped = "aborted" in run.events or run.fatal
    if has_stopped and "touched" not in run.events:
        why = run.why_stopped or (run.fatal and run.fatal.why)
        raise UngradableError(f"the tests fail whatever the program does: {why}")
    if has_stopped and not cases:
        cases = [Case(WHOLE_FILE, "the file")]
    elif not has_stopped:
        cases = [case for case in cases if case.key in run.started]
    useful = tuple(case for case in cases if case.key not in run.dropped)
    if not useful:
        raise UngradableError("no test calls the program")
    return replace(suite, tests=useful, own_time_s=min(run.spent_s, _MAX_OWN_TIME_S))
