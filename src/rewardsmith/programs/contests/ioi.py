"""One subtask of an IOI problem, judged as the contest's own system, CMS, judges it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from rewardsmith.programs.contests.rows import CHECKER_LIMITS
from rewardsmith.programs.languages import BINARY, LANGUAGES, CompileError, compile_program
from rewardsmith.programs.outputs import first_difference_in_words, shorten
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.test_kinds import (
    Sandboxes,
    Stdio,
    TestResult,
    UngradableError,
    run_failure,
    with_room,
    wrong_if,
)
from rewardsmith.sandbox.jobs import Job, Limits, Outcome, Sandbox, channel_paths

_CPP = LANGUAGES["cpp"]
_AS_CMS_DOES = ("-DEVAL",)


@dataclass(frozen=True)
class Source:
    """One of the problem's own C++ files, with the headers that it may include."""

    name: str
    code: bytes
    headers: tuple[tuple[str, bytes], ...]


@dataclass(frozen=True)
class Batch(Stdio):
    checker: Source | None

    def validate(self, sandboxes: Sandboxes) -> bool:
        if self.checker and self.output.strip() and (mark := self.compare(sandboxes, self.output)).score == 0:
            raise UngradableError(f"the checker fails on a test's own output: {mark.why}")
        return True

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        job = with_room(job, len(self.output))._replace(stdin=self.input)
        outcome = sandboxes.sandbox.run(job)
        return run_failure(outcome, job.limits) or self.compare(sandboxes, outcome.stdout)

    def compare(self, sandboxes: Sandboxes, got: bytes) -> TestResult:
        if self.checker is None:
            return wrong_if(first_difference_in_words(got, self.output))
        checker = _compiled(sandboxes.local_sandbox(), self.checker)
        files = {"input.txt": self.input, "correct_output.txt": self.output, "solution_output.txt": got}
        job = checker._replace(command=(*checker.command, *files), files={**checker.files, **files})
        return _read_score(sandboxes.local_sandbox().run(job), "the checker")


@dataclass(frozen=True)
class Communication(Batch):
    """The manager gets the input, talks to one or more copies of the program, and gives the score."""

    manager: Source
    manager_arguments: tuple[str, ...]
    processes: int
    uses_fifos: bool

    def validate(self, sandboxes: Sandboxes) -> bool:
        if not sandboxes.sandbox.is_local:
            raise UngradableError(
                f"a communication task's manager talks to the program, which {sandboxes.sandbox.name} cannot do"
            )
        return super().validate(sandboxes)

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        manager = _compiled(sandboxes.local_sandbox(), self.manager)
        manager = manager._replace(
            command=(*manager.command, *channel_paths(self.processes), *self.manager_arguments),
            files={**manager.files, "input.txt": self.input},
            stdin=self.input,
            limits=manager.limits._replace(cpu_s=max(manager.limits.cpu_s, self.processes * job.limits.wall_s)),
            has_channels=True,
        )
        command = (*job.command, *channel_paths(int(self.uses_fifos)))
        numbers = [(str(number),) for number in range(self.processes)] if self.processes > 1 else [()]
        copies = [job._replace(command=(*command, *number), has_channels=self.uses_fifos) for number in numbers]
        managed, *outcomes = sandboxes.sandbox.converse(manager, *copies)
        if sum(outcome.cpu_s for outcome in outcomes) > job.limits.cpu_s:
            outcomes.append(outcomes[0]._replace(breach="time"))
        # When one copy is stopped at a limit, the others often crash for want of it.
        for outcome in sorted(outcomes, key=lambda outcome: outcome.breach is None):
            if failure := run_failure(outcome, job.limits):
                return failure
        if self.checker and self.output.strip() and managed.succeeded:
            return self.compare(sandboxes, managed.stdout)
        return _read_score(managed, "the manager")


@dataclass(frozen=True)
class Subtask(Suite):
    graders: tuple[Source, ...] = ()
    """Linked with the program."""
    headers: tuple[tuple[str, bytes], ...] = ()
    own_header: str = ""

    def prepare(self, sandboxes: Sandboxes) -> None:
        for grader in self.graders:
            _compiled(sandboxes.sandbox, grader, "-c")
        test = self.tests[0]
        for source in filter(None, (getattr(test, "checker", None), getattr(test, "manager", None))):
            _compiled(sandboxes.local_sandbox(), source)

    def build(self, sandboxes: Sandboxes, code: str, limits: Limits) -> Job:
        """The graders come as object files, so that no program can include their source."""
        objects = {f"{each.name}.o": _compiled(sandboxes.sandbox, each, "-c").files[BINARY] for each in self.graders}

        def compiled(source: str) -> Job:
            files = {**dict(self.headers), **objects, _CPP.file: source.encode(errors="replace")}
            return compile_program(sandboxes.sandbox, _CPP, files, limits, (*_AS_CMS_DOES, *objects))

        try:
            return compiled(code)
        except CompileError:
            # The data set's judge adds these. They are a second try here, because they can break a right program.
            usual = {"bits/stdc++.h": "#include <bits/stdc++.h>", "using namespace std": "using namespace std;"}
            usual |= {self.own_header: f'#include "{self.own_header}"'}
            if not (missing := [line for sign, line in usual.items() if sign not in code]):
                raise
            return compiled("\n".join([*missing, "#line 1", code]))


@lru_cache(maxsize=256)
def _compiled(sandbox: Sandbox, source: Source, *options: str) -> Job:
    files: Mapping[str, bytes] = {**dict(source.headers), _CPP.file: source.code}
    try:
        return compile_program(sandbox, _CPP, files, CHECKER_LIMITS, (*_AS_CMS_DOES, "-I.", *options))
    except CompileError as error:
        raise UngradableError(f"{source.name} does not compile: {error}") from None


def _read_score(outcome: Outcome, who: str) -> TestResult:
    """CMS's form: a score from 0 to 1 on stdout, and a message on stderr."""
    if failure := run_failure(outcome, CHECKER_LIMITS):
        return TestResult(0.0, "WA", f"{who} stopped: {failure.why}")
    try:
        score = float(outcome.stdout.partition(b"\n")[0])
    except ValueError:
        score = -1.0
    if not 0 <= score <= 1:
        return TestResult(0.0, "WA", f"{who} gave no score from 0 to 1")
    message = shorten(outcome.stderr.strip().partition("\n")[0].removeprefix("translate:"), 100)
    return TestResult(
        score, "AC" if score == 1 else "PA" if score else "WA", f"{who} gave {score:g}: {message}".removesuffix(": ")
    )
