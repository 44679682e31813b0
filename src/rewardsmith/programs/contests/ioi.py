"""Build and test a program for one subtask of an IOI problem, as the contest's grading system, CMS, does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rewardsmith.programs.checkers import CHECKER_LIMITS
from rewardsmith.programs.languages import BINARY, LANGUAGES, CompileError, compile_program
from rewardsmith.programs.outputs import first_difference_in_words, shorten
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.test_kinds import (
    Sandboxes,
    Stdio,
    TestResult,
    UngradableError,
    UnsuitedError,
    run_failure,
    wrong_if,
)
from rewardsmith.sandbox.jobs import Job, Limits, Outcome, Sandbox, channel_paths

_CPP = LANGUAGES["cpp"]
_CMS_OPTIONS = ("-DEVAL",)


@dataclass(frozen=True)
class Source:
    """One of the problem's own C++ files, with the headers that it may include."""

    name: str
    code: bytes
    headers: tuple[tuple[str, bytes], ...]


@dataclass(frozen=True)
class Batch(Stdio):
    """A test of a batch task: the program reads stdin, and the checker, if there is one, scores its stdout."""

    cms_checker: Source | None

    @property
    def needs_validation(self) -> bool:
        return bool(self.cms_checker and self.output.strip())

    def validate(self, sandboxes: Sandboxes) -> None:
        result = self.judge(sandboxes, self.output)
        if result.score == 0:
            raise UngradableError(f"the checker does not accept a test's expected output: {result.why}")

    def judge(self, sandboxes: Sandboxes, got: bytes) -> TestResult:
        """Score an output with the checker or, without one, by comparing its words."""
        if self.cms_checker is None:
            return wrong_if(first_difference_in_words(got, self.output))
        checker = _compiled(sandboxes.local_sandbox(), self.cms_checker)
        files = {"input.txt": self.input, "correct_output.txt": self.output, "solution_output.txt": got}
        job = checker._replace(command=(*checker.command, *files), files={**checker.files, **files})
        return _read_score(sandboxes.local_sandbox().run(job), "the checker")


@dataclass(frozen=True)
class Communication(Batch):
    """A test of a communication task: the manager gets the input, talks to copies of the program, and scores them."""

    manager: Source
    manager_arguments: tuple[str, ...]
    processes: int
    """This many copies of the program run at once."""
    uses_fifos: bool
    """The program gets the paths of its pipes as arguments, instead of using stdin and stdout."""

    def run(self, sandboxes: Sandboxes, job: Job) -> TestResult:
        manager_job = self._manager_job(sandboxes, job.limits)
        manager_outcome, *outcomes = sandboxes.sandbox.converse(manager_job, *self._program_jobs(job))
        if sum(outcome.cpu_s for outcome in outcomes) > job.limits.cpu_s:  # The copies share the time limit.
            outcomes.append(outcomes[0]._replace(breach="time"))
        # A breach is reported first: when one copy is stopped at a limit, the others often crash for want of it.
        for outcome in sorted(outcomes, key=lambda outcome: outcome.breach is None):
            failure = run_failure(outcome, job.limits)
            if failure:
                return failure
        if self.cms_checker and self.output.strip() and manager_outcome.succeeded:
            return self.judge(sandboxes, manager_outcome.stdout)
        return _read_score(manager_outcome, "the manager")

    def _manager_job(self, sandboxes: Sandboxes, program_limits: Limits) -> Job:
        manager = _compiled(sandboxes.local_sandbox(), self.manager)
        cpu_s = max(manager.limits.cpu_s, self.processes * program_limits.wall_s)
        return manager._replace(
            command=(*manager.command, *channel_paths(self.processes), *self.manager_arguments),
            files={**manager.files, "input.txt": self.input},
            stdin=self.input,
            limits=manager.limits._replace(cpu_s=cpu_s),
            has_channels=True,
        )

    def _program_jobs(self, job: Job) -> list[Job]:
        """Return a job for each copy of the program. If there are several, each gets its number as an argument."""
        job = job._replace(has_channels=self.uses_fifos)
        if self.uses_fifos:
            job = job._replace(command=(*job.command, *channel_paths(1)))
        if self.processes == 1:
            return [job]
        return [job._replace(command=(*job.command, str(number))) for number in range(self.processes)]


@dataclass(frozen=True)
class Subtask(Suite):
    """The tests of one subtask, with the problem's files that a program is compiled with."""

    graders: tuple[Source, ...] = ()
    """These are linked with the program."""
    headers: tuple[tuple[str, bytes], ...] = ()
    problem_header: str = ""
    """The header that is named after the problem, or "" for none."""

    def program(self, blocks: Sequence[str]) -> str:
        """With a grader, take the last code block. The grader has the `main`, so that cannot identify the program."""
        return super().program(blocks[-1:] if self.graders else blocks)

    def prepare(self, sandboxes: Sandboxes) -> None:
        test = self.tests[0]  # All tests have the same checker and manager.
        if isinstance(test, Communication) and not sandboxes.sandbox.is_local:
            raise UnsuitedError(
                f"a communication task's manager talks to the program, which {sandboxes.sandbox.name} cannot do"
            )
        for grader in self.graders:
            _compiled(sandboxes.sandbox, grader, "-c")
        if isinstance(test, Batch) and test.cms_checker:
            _compiled(sandboxes.local_sandbox(), test.cms_checker)
        if isinstance(test, Communication):
            _compiled(sandboxes.local_sandbox(), test.manager)

    def build(self, sandboxes: Sandboxes, code: str, limits: Limits) -> Job:
        """Compile the program and link the graders. They come as object files, so it cannot include their source."""
        object_files = {
            f"{grader.name}.o": _compiled(sandboxes.sandbox, grader, "-c").files[BINARY] for grader in self.graders
        }

        def compile_and_link(source: str) -> Job:
            files = {**dict(self.headers), **object_files, _CPP.file: source.encode(errors="replace")}
            return compile_program(sandboxes.sandbox, _CPP, files, limits, (*_CMS_OPTIONS, *object_files))

        try:
            return compile_and_link(code)
        except CompileError:
            # The data set's grader always adds these. Here they are a second try, as they can break a correct program.
            missing = self._missing_boilerplate(code)
            if not missing:
                raise
            return compile_and_link("\n".join([*missing, "#line 1", code]))

    def _missing_boilerplate(self, code: str) -> list[str]:
        lines = []
        if "bits/stdc++.h" not in code:
            lines.append("#include <bits/stdc++.h>")
        if "using namespace std" not in code:
            lines.append("using namespace std;")
        if self.problem_header and self.problem_header not in code:
            lines.append(f'#include "{self.problem_header}"')
        return lines


@lru_cache(maxsize=256)
def _compiled(sandbox: Sandbox, source: Source, *options: str) -> Job:
    """Compile one of the problem's files. A failure is the row's fault, so it raises UngradableError."""
    files: Mapping[str, bytes] = {**dict(source.headers), _CPP.file: source.code}
    try:
        return compile_program(sandbox, _CPP, files, CHECKER_LIMITS, (*_CMS_OPTIONS, "-I.", *options))
    except CompileError as error:
        raise UngradableError(f"{source.name} does not compile: {error}") from None


def _read_score(outcome: Outcome, scorer: str) -> TestResult:
    """Read a checker's or a manager's result in CMS's form: a score from 0 to 1 on stdout, and a message on stderr."""
    failure = run_failure(outcome, CHECKER_LIMITS)
    if failure:
        return TestResult(0.0, "WA", f"{scorer} stopped: {failure.why}")
    try:
        score = float(outcome.stdout.partition(b"\n")[0])
    except ValueError:
        score = -1.0
    if not 0 <= score <= 1:
        return TestResult(0.0, "WA", f"{scorer} gave no score from 0 to 1")
    message = shorten(outcome.stderr.strip().partition("\n")[0].removeprefix("translate:"), 100)
    why = f"{scorer} gave {score:g}: {message}".removesuffix(": ")
    if score == 1:
        return TestResult(score, "AC", why)
    if score > 0:
        return TestResult(score, "PA", why)
    return TestResult(score, "WA", why)
