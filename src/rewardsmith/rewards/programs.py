"""The base classes of the rewards that run an answer's program against its row's tests."""

import hashlib
import pickle
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from pydantic import Field, PositiveInt

from rewardsmith.answers.code import language_name, program_block
from rewardsmith.episodes import Episode, Problem, prompt_text
from rewardsmith.errors import InputError
from rewardsmith.programs.reference_solutions import reference_solutions
from rewardsmith.programs.runner import FAULTS, Scoring, Submission, TestRunner, explain, retrying, try_language
from rewardsmith.programs.suites import Suite, language_of
from rewardsmith.programs.test_kinds import Sandboxes, TestResult, UngradableError, Verdict
from rewardsmith.rewards.base import Cheats, Grade, Reward, Traits
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.program_cheats import commonest_output, program_cheats
from rewardsmith.sandbox.choose import Choice, LocalChoice, open_sandbox
from rewardsmith.sandbox.jobs import Limits, Sandbox


class ProgramReward(Reward):
    """A reward that runs programs in a sandbox. A subclass reads a row's tests, and sets up their runner."""

    sandbox: Choice = "auto"
    """`auto` takes bubblewrap, else landlock. `piston` and `e2b` are remote. `unsafe` has no isolation."""
    workers: PositiveInt | None = None
    """Tests that run at once. Default: this process's share of the node's cores, 4 per Piston endpoint, or 8 on E2B."""

    @property
    def traits(self) -> Traits:
        return Traits(role="correctness", verdicts=get_args(Verdict), runs_programs=True)

    @property
    def resource(self) -> str:
        """Each back end is one resource, so that `workers` stays the most tests that it is given at once."""
        return self.sandbox if self.sandbox in ("piston", "e2b") else "local sandbox"

    def cells(self, problem: Problem) -> dict[str, Any]:
        """Return all of a problem that `read` looks at."""
        return {name: problem.row.get(name) for name in self.columns.names}

    def read(self, cells: Mapping[str, Any]) -> Suite:
        """Return a row's tests, or raise UngradableError."""
        raise NotImplementedError

    def runner(self) -> TestRunner:
        raise NotImplementedError

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        return reference_solutions(row, language_of(row, getattr(self, "language", "cpp")))

    def cheats(self, problems: Sequence[Problem]) -> list[Cheats]:
        suites = [suite for suite in self.suites(problems) if isinstance(suite, Suite)]
        constant = commonest_output(suites)
        return [
            program_cheats(suite, prompt_text(problem.prompt), constant)
            for problem, suite in zip(problems, suites, strict=True)
        ]

    def grade_of(self, result: TestResult) -> Grade:
        return Grade(result.score, result.why, result.verdict)

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        runner = self.runner()
        suites = self.suites([episode.problem for episode in episodes])
        # This comes before any completion is read: what makes a row ungradable must hold for them all.
        validated = runner.validate(suite for suite in suites if isinstance(suite, Suite))

        # Both are keyed by the episode's index. In place of a result, a string says why there can be none.
        results: dict[int, TestResult | str] = {}
        submissions: dict[int, Submission] = {}
        for index, (episode, suite) in enumerate(zip(episodes, suites, strict=True)):
            if isinstance(suite, Suite):
                suite = validated[suite]
            submission = _submission(episode, suite)
            if isinstance(submission, TestResult | str):
                results[index] = submission
            else:
                submissions[index] = submission
        results.update(zip(submissions, runner.run(list(submissions.values())), strict=True))

        in_order = [results[index] for index in range(len(episodes))]
        return [Grade(None, result) if isinstance(result, str) else self.grade_of(result) for result in in_order]

    def make_runner(
        self, scoring: Scoring, limits: Limits, tolerance: float = 0.0, local: LocalChoice = "auto"
    ) -> TestRunner:
        """Open the sandbox, and return a runner on it. If it is remote, checkers run in the `local` one."""
        sandbox = retrying(open_sandbox(self.sandbox))

        def local_sandbox() -> Sandbox:
            if sandbox.is_local:
                return sandbox
            return retrying(open_sandbox(local))

        sandboxes = Sandboxes(sandbox, local_sandbox, tolerance)
        return TestRunner(sandboxes, self.workers or sandbox.usual_workers, limits, scoring)

    def require(self, languages: Iterable[str], limits: Limits | None = None, sandbox: Sandbox | None = None) -> None:
        """Refuse a sandbox that cannot run these. After it has once, an outage only leaves completions ungraded."""
        sandbox = sandbox or self.runner().sandboxes.sandbox
        try:
            for language in languages:
                try_language(sandbox, language_name(language))
            if limits:
                sandbox.admit(limits, 0, 0)
        except FAULTS as error:
            reason = explain(error).removeprefix("the sandbox is down: ").rstrip(".")
            raise InputError(f"{reason}.") from None

    def suites(self, problems: Sequence[Problem]) -> list[Suite | str]:
        """Return each problem's tests, or why they cannot be used. A group's row is read once."""
        known: dict[bytes, Suite | str] = {}
        suites: list[Suite | str] = []
        previous: dict[str, Any] = {}
        for problem in problems:
            cells = self.cells(problem)
            is_the_previous_row = previous and all(cells[name] is previous[name] for name in cells)
            if not is_the_previous_row:
                key = hashlib.sha256(pickle.dumps(cells)).digest()
                previous = cells
            if key not in known:
                known[key] = self._read_or_explain(cells)
            suites.append(known[key])
        return suites

    def _read_or_explain(self, cells: Mapping[str, Any]) -> Suite | str:
        try:
            return self.read(cells)
        except UngradableError as error:
            return str(error)
        except (ValueError, OverflowError) as error:
            return f"a cell of the row cannot be read: {error}"


class ContestReward(ProgramReward):
    """A reward for contest problems, which bring their own limits and checkers."""

    time_multiplier: float = Field(1.0, gt=0, le=100)
    """Scales each problem's time limit, for nodes that are slower than the contest's."""
    checker_sandbox: LocalChoice = "auto"
    """With a remote `sandbox`: the local one in which checkers run, since they see the expected outputs."""

    def grade_of(self, result: TestResult) -> Grade:
        return Grade(result.score, f"{result.verdict}: {result.why}", result.verdict)


def _submission(episode: Episode, suite: Suite | str) -> Submission | TestResult | str:
    """Return the program to run. If there is none, return the answer's result, or why the row cannot be graded."""
    if isinstance(suite, str):
        return suite
    block = program_block(episode.completion.answer_text, suite.language)
    if block is None or not block.code.strip():
        return TestResult(0.0, "CE", "the answer has no fenced code")
    if block.language not in ("", suite.language):
        return TestResult(0.0, "CE", f"the fence names {block.language[:40]}, not {suite.language}")
    return suite.program(block.code), suite
