"""What every test is given and returns, and the three kinds that `code_execution` has."""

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

_OUT_OF_MEMORY = re.compile(r"MemoryError|std::bad_alloc")
_BAD_SYNTAX = re.compile(r'File "(?:.*/)?main\.py", line \d+\n(?:  .*\n)*(?:Syntax|Indentation|Tab)Error.*\s*\Z')


class UngradableError(Exception):
    """A fault in a row's tests. It is found without a program, so it holds for every completion alike."""


class TestResult(NamedTuple):
    """Of one test, or of a program."""

    score: float
    verdict: Verdict
    why: str = ""


def wrong_if(difference: str | None) -> TestResult:
    return TestResult(0.0, "WA", difference) if difference else TestResult(1.0, "AC")


@dataclass(frozen=True)
class Sandboxes:
    sandbox: Sandbox
    """Where the program runs."""
    local_sandbox: Callable[[], Sandbox]
    """Where code that sees the expected values runs: always on this machine."""
    tolerance: float = 0.0


class Test:
    @property
    def traffic(self) -> tuple[int, int]:
        """The bytes that go to a right program, and that come back."""
        return 0, 0

    def validate(self, sandboxes: Sandboxes) -> bool:
        """Try it without a program. Raise UngradableError if it is faulty, and return False if it tests nothing."""
        return True

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        raise NotImplementedError


@dataclass(frozen=True)
class Stdio(Test):
    """Input on stdin, and the whole of stdout compared."""

    input: bytes
    output: bytes

    @property
    def traffic(self) -> tuple[int, int]:
        return len(self.input), len(self.output)

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        job = with_room(job, len(self.output))._replace(stdin=self.input)
        outcome = sandboxes.sandbox.run(job)
        return run_failure(outcome, job.limits) or wrong_if(
            first_difference(outcome.stdout, self.output, sandboxes.tolerance)
        )


@dataclass(frozen=True)
class Call(Test):
    """One call of a function, with the result compared as JSON."""

    name: str
    arguments: bytes
    """Their possible readings, marshalled."""
    results: tuple[str, ...]
    """The possible readings of the expected result, as JSON."""

    @property
    def traffic(self) -> tuple[int, int]:
        return len(self.arguments), len(self.results[0])

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        job = with_room(_as_module(job, self.name), len(self.results[0]))._replace(stdin=self.arguments)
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
    """Python that checks the program, run in a second sandbox with the program's names as stand-ins."""

    source: str
    names: tuple[str, ...]
    summary: str

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        test, outcome = sandboxes.sandbox.converse(self._job(job.limits, sandboxes.tolerance, False), _as_module(job))
        mark = run_failure(outcome, job.limits) or wrong_if(None if test.succeeded else _last_words(test))
        return mark if mark.verdict in ("AC", "CE") else mark._replace(why=f"{self.summary}: {mark.why}")

    def validate(self, sandboxes: Sandboxes) -> bool:
        """Run it up to its first call."""
        if not sandboxes.sandbox.is_local:
            raise UngradableError(
                f"tests written in Python talk to the program, which {sandboxes.sandbox.name} cannot do"
            )
        outcome = sandboxes.sandbox.run(self._job(Limits(), 0.0, True))
        if outcome.exit_code != test_side.CALLS_THE_PROGRAM and not outcome.succeeded:
            raise UngradableError(f"a test cannot run apart from the program: {_last_words(outcome)}")
        return not outcome.succeeded

    def _job(self, limits: Limits, tolerance: float, rehearse: bool) -> Job:
        # It must outlast the program, and may work out each answer itself.
        limits = Limits(limits.cpu_s + 2, max(2 * limits.memory, Limits().memory))
        test = marshal.dumps((self.source, self.names, tolerance, rehearse))
        runtime = Runtime((test_side.__name__, *heavy_imports(self.source)))
        return Job(("python", "-m", test_side.__name__), {"test.bin": test}, b"", limits, runtime)


def heavy_imports(source: str) -> tuple[str, ...]:
    """Loading numpy ahead slows every fork, so only code that names it gets such a worker."""
    return ("numpy", "numpy.random") if "numpy" in source else ()


def run_failure(outcome: Outcome, limits: Limits) -> TestResult | None:
    """How a run went wrong, whatever it printed."""
    if outcome.succeeded:
        return None
    breach = outcome.breach or ("memory" if _OUT_OF_MEMORY.search(outcome.last_error) else None)
    if breach == "time":
        return TestResult(0.0, "TLE", f"over the time limit of {limits.cpu_s:g} s")
    if breach == "processes":
        return TestResult(0.0, "RE", f"over the limit of {limits.processes} processes and threads")
    if breach:
        why = f"over the {breach} limit of {getattr(limits, breach) // MB} MB"
        return TestResult(0.0, "MLE" if breach == "memory" else "RE", why)
    if outcome.exit_code < 0:
        return TestResult(0.0, "RE", f"crashed: {signal.strsignal(-outcome.exit_code)}")
    why = shorten(outcome.last_error, 160) or f"exited with {outcome.exit_code}"
    return TestResult(0.0, "CE" if _BAD_SYNTAX.search(outcome.stderr[-2000:]) else "RE", why)


def _last_words(verdict: Outcome) -> str:
    if verdict.breach:
        return f"the test went over its own {verdict.breach} limit"
    return shorten(verdict.last_error, 160) or f"the test exited with {verdict.exit_code}"


def _as_module(job: Job, *arguments: str) -> Job:
    runtime = job.runtime._replace(modules=(*job.runtime.modules, program.__name__))
    return job._replace(command=("python", "-m", program.__name__, *arguments), runtime=runtime)


def with_room(job: Job, expected: int) -> Job:
    """The output limit never fails a right answer."""
    return job._replace(limits=job.limits._replace(output=max(job.limits.output, 2 * expected)))
