"""The `Test` base class with its result, and the kinds of test that `code_execution` runs: Stdio, Call and Script."""

import json
import marshal
import re
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from rewardsmith.programs.inside import program, test_side
from rewardsmith.programs.inside.plain_values import same
from rewardsmith.programs.outputs import first_difference, shorten
from rewardsmith.sandbox.jobs import MB, Job, Limits, Outcome, Runtime, Sandbox

Verdict = Literal["AC", "WA", "TLE", "MLE", "RE", "CE", "PA"]
"""Accepted, wrong answer, time or memory limit exceeded, runtime error, compile error, and partially accepted."""

_OUT_OF_MEMORY = re.compile(r"MemoryError|std::bad_alloc")
_BAD_SYNTAX = re.compile(r'File "(?:.*/)?main\.py", line \d+\n(?:  .*\n)*(?:Syntax|Indentation|Tab)Error.*\s*\Z')


class UngradableError(Exception):
    """A row's tests cannot be used. This is found without a program, so it holds for every completion alike."""


class TestResult(NamedTuple):
    """The score, the verdict and the reason, for one test or for all of a program's tests together."""

    score: float
    verdict: Verdict
    why: str = ""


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
        """The bytes that go to a correct program, and that come back."""
        return 0, 0

    def validate(self, sandboxes: Sandboxes) -> bool:
        """Try it without a program. Raise UngradableError if it is faulty, and return False if it tests nothing."""
        return True

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        """Score the program that `job` runs."""
        raise NotImplementedError


@dataclass(frozen=True)
class Stdio(Test):
    """A test that gives the program its input on stdin, and compares all of its stdout."""

    input: bytes
    output: bytes

    @property
    def traffic(self) -> tuple[int, int]:
        return len(self.input), len(self.output)

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        job = with_room_for_output(job, len(self.output))._replace(stdin=self.input)
        outcome = sandboxes.sandbox.run(job)
        failure = run_failure(outcome, job.limits)
        return failure or wrong_if(first_difference(outcome.stdout, self.output, sandboxes.tolerance))


@dataclass(frozen=True)
class Call(Test):
    """A test that calls one function of the program, and compares the result as JSON."""

    name: str
    arguments: bytes
    """The possible readings of the arguments, marshalled."""
    results: tuple[str, ...]
    """The possible readings of the expected result, as JSON."""

    @property
    def traffic(self) -> tuple[int, int]:
        return len(self.arguments), len(self.results[0])

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        job = with_room_for_output(_as_module(job, self.name), len(self.results[0]))._replace(stdin=self.arguments)
        outcome = sandboxes.sandbox.run(job)
        return run_failure(outcome, job.limits) or wrong_if(self._difference(outcome.stdout, sandboxes.tolerance))

    def _difference(self, reply: bytes, tolerance: float) -> str | None:
        if len(reply) > 10 * max(map(len, self.results)) + 1000:  # Parsing it could take a gigabyte.
            return f"got a result of {len(reply):,} bytes, expected {shorten(self.results[0])}"
        try:
            got: Any = json.loads(reply)
        except (ValueError, RecursionError):
            return "the program gave no readable result"
        if any(same(got, json.loads(result), tolerance) for result in self.results):
            return None
        return f"got {shorten(reply.decode(errors='replace').strip())}, expected {shorten(self.results[0])}"


@dataclass(frozen=True)
class Script(Test):
    """A test in Python, which runs in a second sandbox and calls the program through proxies."""

    source: str
    names: tuple[str, ...]
    """The script takes these names from the program."""
    summary: str
    """The start of its assertions, with which a failure is labelled."""

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        script_job = self._job(job.limits, sandboxes.tolerance, dry_run=False)
        script_outcome, program_outcome = sandboxes.sandbox.converse(script_job, _as_module(job))
        result = run_failure(program_outcome, job.limits) or wrong_if(_script_failure(script_outcome))
        if result.verdict in ("AC", "CE"):
            return result
        return result._replace(why=f"{self.summary}: {result.why}")

    def validate(self, sandboxes: Sandboxes) -> bool:
        """Run the script up to its first call of the program. One that ends without a call tests nothing."""
        if not sandboxes.sandbox.is_local:
            raise UngradableError(
                f"tests written in Python talk to the program, which {sandboxes.sandbox.name} cannot do"
            )
        outcome = sandboxes.sandbox.run(self._job(Limits(), tolerance=0.0, dry_run=True))
        if outcome.succeeded:
            return False
        if outcome.exit_code == test_side.CALLS_THE_PROGRAM:
            return True
        raise UngradableError(f"a test cannot run apart from the program: {_script_failure(outcome)}")

    def _job(self, program_limits: Limits, tolerance: float, dry_run: bool) -> Job:
        # The script must outlast the program, and may work out each answer itself.
        limits = Limits(cpu_s=program_limits.cpu_s + 2, memory=max(2 * program_limits.memory, Limits().memory))
        files = {"test.bin": marshal.dumps((self.source, self.names, tolerance, dry_run))}
        runtime = Runtime(modules=(test_side.__name__, *heavy_imports(self.source)))
        return Job(("python", "-m", test_side.__name__), files, limits=limits, runtime=runtime)


def heavy_imports(source: str) -> tuple[str, ...]:
    """Return the modules to preload for this code. numpy slows every fork, so only code that names it gets it."""
    if "numpy" in source:
        return ("numpy", "numpy.random")
    return ()


def run_failure(outcome: Outcome, limits: Limits) -> TestResult | None:
    """Return the result of a run that crashed or passed a limit, whatever it printed, and None for a clean exit."""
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


def _script_failure(outcome: Outcome) -> str | None:
    """Say why a test script failed, or return None if it passed."""
    if outcome.succeeded:
        return None
    if outcome.breach:
        return f"the test went over its own {outcome.breach} limit"
    return shorten(outcome.last_error, 160) or f"the test exited with {outcome.exit_code}"


def _as_module(job: Job, *arguments: str) -> Job:
    """Make the job load the program through `inside/program.py`, so that its functions can be called."""
    runtime = job.runtime._replace(modules=(*job.runtime.modules, program.__name__))
    return job._replace(command=("python", "-m", program.__name__, *arguments), runtime=runtime)


def with_room_for_output(job: Job, expected_size: int) -> Job:
    """Raise the job's output limit to at least twice the expected output, so that it never fails a correct answer."""
    output_limit = max(job.limits.output, 2 * expected_size)
    return job._replace(limits=job.limits._replace(output=output_limit))
