"""The `Test` base class with its result, and the kinds of test that have an input and an output: Stdio and Call."""

import json
import marshal
import re
import signal
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

from rewardsmith.programs.inside import program
from rewardsmith.programs.inside.plain_values import as_json, close_as_judged, same
from rewardsmith.programs.outputs import first_difference, shorten
from rewardsmith.sandbox.jobs import MB, Job, Limits, Outcome, Sandbox

Verdict = Literal["AC", "WA", "TLE", "MLE", "RE", "CE", "PA"]
"""Accepted, wrong answer, time or memory limit exceeded, runtime error, compile error, and partially accepted."""

_OUT_OF_MEMORY = re.compile(r"MemoryError|std::bad_alloc")
_BAD_SYNTAX = re.compile(r'File "(?:.*/)?main\.py", line \d+\n(?:  .*\n)*(?:Syntax|Indentation|Tab)Error.*\s*\Z')


class UngradableError(Exception):
    """A row's tests cannot be used. This is found without a program, so it holds for every completion alike."""


class UnsuitedError(UngradableError):
    """A row is valid, but this setup cannot grade its kind, such as an interactive problem. Such rows are expected."""


class TestResult(NamedTuple):
    """The score, the verdict and the reason, for one test or for all of a program's tests together."""

    score: float
    verdict: Verdict
    why: str = ""
    spent_s: float = 0.0
    """How long the program ran and slept."""


def wrong_if(difference: str | None) -> TestResult:
    """Return "wrong answer" with this reason, or "accepted" if there is none."""
    if difference:
        return TestResult(0.0, "WA", difference)
    return TestResult(1.0, "AC")


@dataclass(frozen=True)
class Sandboxes:
    """Where tests run, and how closely they compare floats."""

    sandbox: Sandbox
    """The program runs here."""
    local_sandbox: Callable[[], Sandbox]
    """It returns the sandbox for code that sees the expected values, which is always on this machine."""
    tolerance: float = 0.0


class Test:
    """One test, which runs a program once and scores it."""

    @property
    def traffic(self) -> tuple[int, int]:
        """The sizes in bytes of the input and of the expected output."""
        return 0, 0

    @property
    def size(self) -> int:
        """The length of its input, by which `max_tests` chooses."""
        return self.traffic[0]

    @property
    def needs_validation(self) -> bool:
        return False

    def validate(self, sandboxes: Sandboxes) -> None:
        """Check the test without a program, and raise UngradableError if it is broken."""

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        """Score the program that `job` runs."""
        raise NotImplementedError


class OutputChecker(Protocol):
    def rejection(self, sandboxes: Sandboxes, given: bytes, expected: bytes, got: bytes, is_json: bool) -> str | None:
        """Return why an output is wrong, or None if it is right."""


@dataclass(frozen=True, kw_only=True)
class CheckedTest(Test):
    """A test with one expected output, and perhaps a checker that accepts others too."""

    checker: OutputChecker | None = None

    @property
    def expected(self) -> bytes:
        raise NotImplementedError

    @property
    def needs_validation(self) -> bool:
        return self.checker is not None

    def validate(self, sandboxes: Sandboxes) -> None:
        rejection = self.ask_checker(sandboxes, self.expected)
        if rejection:
            raise UngradableError(f"the checker does not accept a test's expected output: {rejection}")

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        job = self.job_for(with_room_for_output(job, len(self.expected)))
        outcome = sandboxes.sandbox.run(job)
        result = run_failure(outcome, job.limits)
        if result is None:
            result = self.judge(sandboxes, outcome.collected if job.collect else outcome.stdout)
        return result._replace(spent_s=outcome.spent_s)

    def judge(self, sandboxes: Sandboxes, got: bytes) -> TestResult:
        if self.checker is None:
            return wrong_if(self.difference(got, sandboxes.tolerance))
        if got == self.expected:
            return TestResult(1.0, "AC")  # The checker accepted this output in `validate`.
        return wrong_if(self.ask_checker(sandboxes, got))

    def job_for(self, job: Job) -> Job:
        """Give the program's job this test's input."""
        raise NotImplementedError

    def difference(self, got: bytes, tolerance: float) -> str | None:
        raise NotImplementedError

    def ask_checker(self, sandboxes: Sandboxes, got: bytes) -> str | None:
        raise NotImplementedError


@dataclass(frozen=True)
class Stdio(CheckedTest):
    """A test that gives the program its input on stdin, and compares all of its stdout."""

    input: bytes
    output: bytes

    @property
    def traffic(self) -> tuple[int, int]:
        return len(self.input), len(self.output)

    @property
    def expected(self) -> bytes:
        return self.output

    def job_for(self, job: Job) -> Job:
        return job._replace(stdin=self.input)

    def difference(self, got: bytes, tolerance: float) -> str | None:
        return first_difference(got, self.output, tolerance)

    def ask_checker(self, sandboxes: Sandboxes, got: bytes) -> str | None:
        assert self.checker
        return self.checker.rejection(sandboxes, self.input, self.output, got, is_json=False)


@dataclass(frozen=True)
class Call(CheckedTest):
    """A test that calls one function of the program, and compares the result as JSON."""

    name: str
    arguments: bytes
    """The possible readings of the arguments, marshalled."""
    results: tuple[str, ...]
    """The possible readings of the expected result, as JSON."""

    @property
    def traffic(self) -> tuple[int, int]:
        return len(self.arguments), len(self.results[0])

    @property
    def expected(self) -> bytes:
        return f"{self.results[0]}\n".encode()

    def job_for(self, job: Job) -> Job:
        return as_module(job, self.name)._replace(stdin=self.arguments)

    def difference(self, got: bytes, tolerance: float) -> str | None:
        if len(got) > 10 * max(map(len, self.results)) + 1000:  # Parsing it could take a gigabyte.
            return f"got a result of {len(got):,} bytes, expected {shorten(self.results[0])}"
        try:
            value: Any = json.loads(got)
        except (ValueError, RecursionError):
            return "the program gave no readable result"
        if any(same(value, json.loads(result), partial(close_as_judged, tolerance)) for result in self.results):
            return None
        return f"got {shorten(got.decode(errors='replace').strip())}, expected {shorten(self.results[0])}"

    def ask_checker(self, sandboxes: Sandboxes, got: bytes) -> str | None:
        assert self.checker
        arguments = json.dumps(as_json(marshal.loads(self.arguments)[0])).encode()
        return self.checker.rejection(sandboxes, arguments, self.expected, got, is_json=True)


def heavy_imports(source: str) -> tuple[str, ...]:
    """Return the modules to preload for this code. They slow every fork, so only code that names one gets it."""
    if "pandas" in source:
        return ("numpy", "numpy.random", "pandas")
    if "numpy" in source:
        return ("numpy", "numpy.random")
    return ()


def run_failure(outcome: Outcome, limits: Limits) -> TestResult | None:
    """Return the result of a run that crashed or exceeded a limit, whatever it printed, and None for a clean exit."""
    if outcome.succeeded:
        return None
    breach = outcome.breach
    if not breach and _OUT_OF_MEMORY.search(outcome.last_error):
        breach = "memory"
    if breach == "time":
        return TestResult(0.0, "TLE", f"over the time limit of {limits.cpu_s:g} s")
    if breach == "processes":
        return TestResult(0.0, "RE", f"over the limit of {limits.processes} processes and threads")
    if breach == "memory":
        return TestResult(0.0, "MLE", f"over the memory limit of {limits.memory // MB} MB")
    if breach:
        return TestResult(0.0, "RE", f"over the {breach} limit of {getattr(limits, breach) // MB} MB")
    if outcome.exit_code < 0:
        return TestResult(0.0, "RE", f"crashed: {signal.strsignal(-outcome.exit_code)}")
    why = shorten(outcome.last_error, 160) or f"exited with {outcome.exit_code}"
    if _BAD_SYNTAX.search(outcome.stderr[-2000:]):
        return TestResult(0.0, "CE", why)
    return TestResult(0.0, "RE", why)


def as_module(job: Job, *arguments: str) -> Job:
    """Make the job load the program through `inside/program.py`, so that its functions can be called."""
    runtime = job.runtime._replace(modules=(*job.runtime.modules, program.__name__))
    return job._replace(command=("python", "-m", program.__name__, *arguments), runtime=runtime)


def with_room_for_output(job: Job, expected_size: int) -> Job:
    """Raise the job's output limit to at least twice the expected output, so that it never fails a correct answer."""
    output_limit = max(job.limits.output, 2 * expected_size)
    return job._replace(limits=job.limits._replace(output=output_limit))
