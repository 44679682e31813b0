"""What the rewards that run a program share."""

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
    sandbox: Choice = "auto"
    """`auto` takes bubblewrap, else landlock. `piston` and `e2b` are remote. `unsafe` has no isolation."""
    workers: PositiveInt | None = None
    """Tests that run at once. Default: this process's share of the node's cores, 4 per Piston endpoint, or 8 on E2B."""

    @property
    def traits(self) -> Traits:
        return Traits(role="correctness", verdicts=get_args(Verdict), runs_programs=True)

    @property
    def resource(self) -> str:
        """One for each back end, so that `workers` stays the most tests that it is given at once."""
        return self.sandbox if self.sandbox in ("piston", "e2b") else "local sandbox"

    def cells(self, problem: Problem) -> dict[str, Any]:
        """All that `read` looks at."""
        return {name: problem.row.get(name) for name in self.columns.names}

    def read(self, cells: Mapping[str, Any]) -> Suite:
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

    def grade_of(self, mark: TestResult) -> Grade:
        return Grade(mark.score, mark.why, mark.verdict)

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        runner, suites = self.runner(), self.suites([episode.problem for episode in episodes])
        # Before any completion is read: what makes a row ungradable must hold for them all.
        validated = runner.validate(suite for suite in suites if isinstance(suite, Suite))
        entries = [
            _submission(episode, validated[suite] if isinstance(suite, Suite) else suite)
            for episode, suite in zip(episodes, suites, strict=True)
        ]
        judged = iter(runner.run([entry for entry in entries if not isinstance(entry, TestResult | str)]))
        marks = [entry if isinstance(entry, TestResult | str) else next(judged) for entry in entries]
        return [Grade(None, mark) if isinstance(mark, str) else self.grade_of(mark) for mark in marks]

    def make_runner(
        self, scoring: Scoring, limits: Limits, tolerance: float = 0.0, local: LocalChoice = "auto"
    ) -> TestRunner:
        sandbox = retrying(open_sandbox(self.sandbox))
        sandboxes = Sandboxes(
            sandbox, lambda: sandbox if sandbox.is_local else retrying(open_sandbox(local)), tolerance
        )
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
            raise InputError(f"{explain(error).removeprefix('the sandbox is down: ').rstrip('.')}.") from None

    def suites(self, problems: Sequence[Problem]) -> list[Suite | str]:
        """Return each problem's tests, or why they cannot be used. A group's row is read once."""
        known: dict[bytes, Suite | str] = {}
        suites: list[Suite | str] = []
        previous: dict[str, Any] = {}
        for problem in problems:
            cells = self.cells(problem)
            if not previous or any(cells[name] is not previous[name] for name in cells):
                key, previous = hashlib.sha256(pickle.dumps(cells)).digest(), cells
            if key not in known:
                try:
                    known[key] = self.read(cells)
                except UngradableError as error:
                    known[key] = str(error)
                except (ValueError, OverflowError) as error:
                    known[key] = f"a cell of the row cannot be read: {error}"
            suites.append(known[key])
        return suites


class ContestReward(ProgramReward):
    time_multiplier: float = Field(1.0, gt=0, le=100)
    """Scales each problem's time limit, for nodes that are slower than the contest's."""
    checker_sandbox: LocalChoice = "auto"
    """With a remote `sandbox`: the local one in which checkers run, since they see the expected outputs."""

    def grade_of(self, mark: TestResult) -> Grade:
        return Grade(mark.score, f"{mark.verdict}: {mark.why}", mark.verdict)


def _submission(episode: Episode, suite: Suite | str) -> Submission | TestResult | str:
    if isinstance(suite, str):
        return suite
    block = program_block(episode.completion.answer_text, suite.language)
    if block is None or not block.code.strip():
        return TestResult(0.0, "CE", "the answer has no fenced code")
    if block.language not in ("", suite.language):
        return TestResult(0.0, "CE", f"the fence names {block.language[:40]}, not {suite.language}")
    return suite.program(block.code), suite
