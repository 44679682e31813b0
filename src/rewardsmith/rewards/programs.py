"""The base classes of the rewards that run an answer's program against its row's tests."""

import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import xxhash
from pydantic import Field, PositiveInt

from rewardsmith.answers.code_blocks import language_name, program_blocks
from rewardsmith.episodes import Episode, Problem, prompt_text
from rewardsmith.errors import InputError
from rewardsmith.programs.formats import language_of
from rewardsmith.programs.reference_solutions import REFERENCE_COLUMNS, reference_solutions, without_the_completion
from rewardsmith.programs.references import try_references
from rewardsmith.programs.runner import FAULTS, Submission, TestRunner, explain, retrying, try_language
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.tally import Scoring
from rewardsmith.programs.test_kinds import Sandboxes, TestResult, UngradableError, UnsuitedError, Verdict
from rewardsmith.rewards.base import Cheats, Grade, Reward, RowFault, Traits, fingerprint
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.program_cheats import commonest_output, idle_program, program_cheats
from rewardsmith.sandbox.choose import Choice, LocalChoice, open_sandbox
from rewardsmith.sandbox.jobs import Limits, Sandbox

_reference_faults: dict[tuple[str, bytes], UngradableError | None] = {}
"""What the references of each row have shown, by the reward's fingerprint and the row's digest."""
_ROWS_KEPT = 64
_BYTES_KEPT = 1 << 28


class _KeptSuite(NamedTuple):
    suite: Suite
    size: int
    """The bytes of the cells that it was read from."""
    problem: Problem
    """While this is held, no other row can get its row's `id`."""


_latest_suites: dict[tuple[str, int, bytes], _KeptSuite] = {}
"""A group's completions come in several calls, and its tests may be slow to read. The key has the row's `id`."""


@dataclass(eq=False)
class _Row:
    """What a reward reads of one row, which all completions of a group share."""

    cells: Mapping[str, Any]
    digest: bytes
    suite: Suite | Exception


class ProgramReward(Reward):
    """A reward that runs programs in a sandbox. A subclass reads a row's tests, and sets up their runner."""

    sandbox: Choice = "auto"
    """`auto` uses bubblewrap if it works, else landlock. `piston` and `e2b` are remote. `unsafe` has no isolation."""
    workers: PositiveInt | None = None
    """Tests that run at once. Default: this process's share of the node's cores, 4 per Piston endpoint, or 8 on E2B."""
    checker_sandbox: LocalChoice = "auto"
    """The local sandbox for checkers when `sandbox` is remote. They run locally because they see expected outputs."""
    use_references: bool = True
    """Run each row's reference solutions, and leave the row ungraded if none of them passes its tests."""

    @property
    def traits(self) -> Traits:
        return Traits(role="correctness", verdicts=get_args(Verdict), runs_programs=True)

    @property
    def is_slow(self) -> bool:
        return True

    @property
    def resource(self) -> str:
        """Each back end is one resource, so that `workers` stays the most tests that it is given at once."""
        return self.sandbox if self.sandbox in ("piston", "e2b") else "local sandbox"

    def cells(self, problem: Problem) -> dict[str, Any]:
        """Return all of a problem that `read` looks at, and its reference solutions."""
        row = problem.row if problem.id else without_the_completion(problem.row)
        return {name: row.get(name) for name in (*self.columns.names, *REFERENCE_COLUMNS, "prompt")}

    def read(self, cells: Mapping[str, Any]) -> Suite:
        """Return a row's tests, or raise UngradableError."""
        raise NotImplementedError

    def runner(self) -> TestRunner:
        raise NotImplementedError

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        if not self.use_references:
            return []
        return reference_solutions(row, language_of(row, getattr(self, "language", "cpp")))

    def cheats(self, problems: Sequence[Problem]) -> list[Cheats]:
        suites = [row.suite for row in self._read_rows(problems) if isinstance(row.suite, Suite)]
        constant = commonest_output(suites)
        return [
            program_cheats(suite, prompt_text(problem.prompt), constant)
            for problem, suite in zip(problems, suites, strict=True)
        ]

    def row_faults(self, problems: Sequence[Problem]) -> list[RowFault | None]:
        """Find the rows that cannot be graded, and those on which a program that does nothing gets full marks."""
        runner = replace(self.runner(), scoring="worst")
        suites = self._gradable_suites(problems, runner)
        idle = {suite: idle_program(suite) for suite in suites if isinstance(suite, Suite)}
        submissions = [(program, suite) for suite, program in idle.items() if program is not None]
        results = {suite: result for (_, suite), result in zip(submissions, runner.run(submissions), strict=True)}

        faults: list[RowFault | None] = []
        for suite in suites:
            result = results.get(suite) if isinstance(suite, Suite) else suite
            if isinstance(result, Exception):
                faults.append(RowFault(explain(result), is_expected=isinstance(result, UnsuitedError)))
            elif result and result.score == 1:
                faults.append(RowFault("a program that does nothing passes every test"))
            else:
                faults.append(None)
        return faults

    def grade_of(self, result: TestResult) -> Grade:
        return Grade(result.score, result.why, result.verdict)

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        runner = self.runner()
        # This comes before any completion is read: what makes a row ungradable must hold for them all.
        suites = self._gradable_suites([episode.problem for episode in episodes], runner)

        results: dict[int, TestResult | Exception] = {}
        submissions: dict[int, Submission] = {}
        for index, (episode, suite) in enumerate(zip(episodes, suites, strict=True)):
            submission = _submission(episode, suite)
            if isinstance(submission, TestResult | Exception):
                results[index] = submission
            else:
                submissions[index] = submission
        results.update(zip(submissions, runner.run(list(submissions.values())), strict=True))
        return [self._grade_or_explain(results[index]) for index in range(len(episodes))]

    def opened_sandbox(self) -> Sandbox:
        return retrying(open_sandbox(self.sandbox))

    def make_runner(self, scoring: Scoring, limits: Limits, tolerance: float = 0.0) -> TestRunner:
        sandbox = self.opened_sandbox()

        def local_sandbox() -> Sandbox:
            if sandbox.is_local:
                return sandbox
            return retrying(open_sandbox(self.checker_sandbox))

        sandboxes = Sandboxes(sandbox, local_sandbox, tolerance)
        return TestRunner(sandboxes, self.workers or sandbox.usual_workers, limits, scoring)

    def require(self, languages: Iterable[str], limits: Limits | None = None, sandbox: Sandbox | None = None) -> None:
        """Raise InputError if the sandbox cannot run these languages. A later outage leaves completions ungraded."""
        sandbox = sandbox or self.runner().sandboxes.sandbox
        try:
            for language in languages:
                try_language(sandbox, language_name(language))
            if limits:
                sandbox.admit(limits, 0, 0)
        except FAULTS as error:
            reason = explain(error).removeprefix("the sandbox is down: ").rstrip(".")
            raise InputError(f"{reason}.") from None

    def _grade_or_explain(self, result: TestResult | Exception) -> Grade:
        if isinstance(result, Exception):
            return Grade(None, explain(result))
        return self.grade_of(result)

    def _gradable_suites(self, problems: Sequence[Problem], runner: TestRunner) -> list[Suite | Exception]:
        """Return each problem's tests, ready to run, or why they cannot be used."""
        rows = self._read_rows(problems)
        distinct = list(dict.fromkeys(rows))
        validated = runner.validate(row.suite for row in distinct if isinstance(row.suite, Suite))
        for row in distinct:
            if isinstance(row.suite, Suite):
                row.suite = validated[row.suite]
        self._try_references(distinct, runner)
        return [row.suite for row in rows]

    def _try_references(self, rows: Sequence[_Row], runner: TestRunner) -> None:
        """Replace each suite that its row's references find fault with by that fault. A row is tried only once."""
        options = fingerprint(self)
        untried = {
            row: (row.suite, self.right_answers(row.cells))
            for row in rows
            if isinstance(row.suite, Suite) and (options, row.digest) not in _reference_faults
        }
        untried = {row: (suite, solutions) for row, (suite, solutions) in untried.items() if solutions}
        for row, fault in zip(untried, try_references(runner, list(untried.values())), strict=True):
            if fault is None or isinstance(fault, UngradableError):
                _reference_faults[options, row.digest] = fault
            else:
                row.suite = fault  # An outage says nothing about the row.
        for row in rows:
            row.suite = _reference_faults.get((options, row.digest)) or row.suite

    def _read_rows(self, problems: Sequence[Problem]) -> list[_Row]:
        """Read each problem's tests. Problems with equal cells get the same `_Row`."""
        known: dict[bytes, _Row] = {}
        rows: list[_Row] = []
        for problem in problems:
            cells = self.cells(problem)
            if rows and all(cells[name] is rows[-1].cells[name] for name in cells):
                rows.append(rows[-1])
                continue
            pickled = pickle.dumps(cells)
            digest = xxhash.xxh3_128_digest(pickled)
            if digest not in known:
                known[digest] = _Row(cells, digest, self._suite_of(problem, cells, digest, len(pickled)))
            rows.append(known[digest])
        return rows

    def _suite_of(self, problem: Problem, cells: Mapping[str, Any], digest: bytes, size: int) -> Suite | Exception:
        key = fingerprint(self), id(problem.row), digest
        kept = _latest_suites.get(key)
        if kept:
            return kept.suite
        suite = self._read_or_explain(cells)
        if isinstance(suite, Suite):
            _latest_suites[key] = _KeptSuite(suite, size, problem)
            _forget_old_suites()
        return suite

    def _read_or_explain(self, cells: Mapping[str, Any]) -> Suite | Exception:
        try:
            return self.read(cells)
        except UngradableError as error:
            return error
        except (ValueError, OverflowError) as error:
            return UngradableError(f"a cell of the row cannot be read: {error}")


class ContestReward(ProgramReward):
    """A reward for contest problems, which bring their own limits and checkers."""

    time_multiplier: float = Field(1.0, gt=0, le=100)
    """Scales each problem's time limit, for nodes that are slower than the contest's."""

    def grade_of(self, result: TestResult) -> Grade:
        return Grade(result.score, f"{result.verdict}: {result.why}", result.verdict)


def _forget_old_suites() -> None:
    total = 0
    for age, (key, kept) in enumerate(reversed(list(_latest_suites.items()))):
        total += kept.size
        if age >= _ROWS_KEPT or total > _BYTES_KEPT:
            _latest_suites.pop(key, None)


def _submission(episode: Episode, suite: Suite | Exception) -> Submission | TestResult | Exception:
    """Return the program to run. If there is none, return the answer's result, or why the row cannot be graded."""
    if isinstance(suite, Exception):
        return suite
    blocks = program_blocks(episode.completion.answer_text, suite.language)
    if not blocks or not blocks[-1].code.strip():
        return TestResult(0.0, "CE", "the answer has no fenced code")
    if blocks[-1].language not in ("", suite.language):
        return TestResult(0.0, "CE", f"the code block is marked as {blocks[-1].language[:40]}, not {suite.language}")
    return suite.program([block.code for block in blocks]), suite
