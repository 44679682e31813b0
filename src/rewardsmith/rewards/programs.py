"""What the rewards that run a program share."""

import hashlib
import pickle
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from pydantic import Field, PositiveInt

from rewardsmith.answers.code import language_name, program_block
from rewardsmith.errors import InputError
from rewardsmith.programs.reference_solutions import reference_solutions
from rewardsmith.programs.runner import FAULTS, Scoring, Submission, TestRunner, explain, retrying, try_language
from rewardsmith.programs.suites import Suite, language_of
from rewardsmith.programs.test_kinds import Sandboxes, TestResult, UngradableError, Verdict
from rewardsmith.rewards.base import Context, Grade, Reward, Sample
from rewardsmith.sandbox.choose import Choice, LocalChoice, open_sandbox
from rewardsmith.sandbox.jobs import Limits, Sandbox


class ProgramReward(Reward):
    role = "correctness"
    verdict_names = get_args(Verdict)

    sandbox: Choice = "auto"
    """`auto` takes bubblewrap, else landlock. `piston` and `e2b` are remote. `unsafe` has no isolation."""
    workers: PositiveInt | None = None
    """Tests that run at once. Default: this process's share of the node's cores, 4 per Piston endpoint, or 8 on E2B."""

    @property
    def lane(self) -> str:
        """One for each back end, so that `workers` stays the most tests that it is given at once."""
        return self.sandbox if self.sandbox in ("piston", "e2b") else "local sandbox"

    def cells(self, sample: Sample) -> dict[str, Any]:
        """All that `read` looks at."""
        return {name: sample.row.get(name) for need in [*self.needs(), self.also_reads] for name in need}

    def read(self, cells: Mapping[str, Any]) -> Suite:
        raise NotImplementedError

    def runner(self) -> TestRunner:
        raise NotImplementedError

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        return reference_solutions(row, language_of(row, getattr(self, "language", "cpp")))

    def grade_of(self, mark: TestResult) -> Grade:
        return Grade(mark.score, mark.why, mark.verdict)

    def grade(self, samples: Sequence[Sample], context: Context) -> list[Grade]:
        runner, suites = self.runner(), self.suites(samples)
        # Before any completion is read: what makes a row ungradable must hold for them all.
        validated = runner.validate(suite for suite in suites if isinstance(suite, Suite))
        entries = [
            _submission(sample, validated[suite] if isinstance(suite, Suite) else suite)
            for sample, suite in zip(samples, suites, strict=True)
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

    def suites(self, samples: Sequence[Sample]) -> list[Suite | str]:
        """Each sample's tests, or why they cannot be used. A group's row is read once."""
        known: dict[bytes, Suite | str] = {}
        suites: list[Suite | str] = []
        previous: dict[str, Any] = {}
        for sample in samples:
            cells = self.cells(sample)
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


def _submission(sample: Sample, suite: Suite | str) -> Submission | TestResult | str:
    if isinstance(suite, str):
        return suite
    block = program_block(sample.completion.answer_text, suite.language)
    if block is None or not block.code.strip():
        return TestResult(0.0, "CE", "the answer has no fenced code")
    if block.language not in ("", suite.language):
        return TestResult(0.0, "CE", f"the fence names {block.language[:40]}, not {suite.language}")
    return suite.program(block.code), suite
