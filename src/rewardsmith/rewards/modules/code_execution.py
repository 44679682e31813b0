"""The `code_execution` reward, which runs the answer's program against the row's tests."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from rewardsmith.answers.completion import is_messages, message_text
from rewardsmith.episodes import Problem
from rewardsmith.errors import InputError, read_text
from rewardsmith.options import Location
from rewardsmith.programs.formats import DETAIL_COLUMNS, TEST_COLUMNS, Reading, read_suite
from rewardsmith.programs.inside.plain_values import USUAL_TOLERANCE
from rewardsmith.programs.runner import TestRunner
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.syntax import compile_error
from rewardsmith.programs.tally import Scoring
from rewardsmith.rewards.base import Columns
from rewardsmith.rewards.programs import ProgramReward
from rewardsmith.sandbox.jobs import MB, Limits

_DEFAULT = Limits()
_USUAL_TOTAL_S = 60.0
_TIME_OUTS_IN_THE_TOTAL = 4


class CodeExecution(ProgramReward):
    """The share of the row's tests that the answer's program passes, in a sandbox.

    Columns: the tests, in any of the forms that docs/code.md lists.
    """

    type = "code_execution"

    column: str | None = None
    """The column that holds the tests. Default: a column with a usual name, such as `verification_info`."""
    language: str = "python"
    """The language of rows that do not specify one: python, cpp or c."""
    scoring: Literal["pass_rate", "all_or_nothing"] = "pass_rate"
    """`all_or_nothing` scores 1 or 0, and stops at the first failure."""
    tolerance: NonNegativeFloat = USUAL_TOLERANCE
    """The absolute or relative error allowed where a float is expected."""
    checker: Location | None = None
    """A Python file whose `check(input, expected, output)` accepts an output, for problems with several right ones."""
    checker_column: str = "checker"
    """The column that holds a row's own checker, as source code. It takes precedence over `checker`."""
    max_tests: PositiveInt | None = None
    """Run at most this many of a row's tests: those with the longest inputs."""
    timeout_s: float = Field(_DEFAULT.cpu_s, gt=0, le=3600)
    """CPU seconds per test. The wall-clock limit is twice that, plus one second."""
    total_timeout_s: PositiveFloat | None = None
    """Seconds for all of one program's tests. Those left over fail. Default: 60, or 4 times `timeout_s` if longer."""
    memory_mb: int | None = Field(None, ge=16, le=1 << 20)
    """Memory limit per test, in MB. Default: 1024, or 320 on E2B's base template."""
    output_mb: int = Field(_DEFAULT.output // MB, ge=1, le=1024)
    """Output limit per test, in MB. It is raised to twice the size of the expected output, if that is more."""
    scratch_mb: int = Field(_DEFAULT.scratch // MB, ge=1, le=1024)
    """The total size of the files that a test may write in its own folder, in MB."""
    max_processes: int = Field(_DEFAULT.processes, ge=1, le=1024)
    """The most processes and threads that a test may run at once."""

    @property
    def columns(self) -> Columns:
        test_columns = (self.column,) if self.column else TEST_COLUMNS
        return Columns(required=[test_columns], optional=(*DETAIL_COLUMNS, self.checker_column))

    @property
    def code_file(self) -> Path | None:
        return Path(self.checker) if self.checker else None

    def check_files(self) -> None:
        error = compile_error(self._checker_source)
        if error:
            raise InputError(f"the checker {self.checker} is not valid Python: {error}.")

    def prepare(self) -> None:
        self.check_files()
        self.require([self.language], self.runner().limits)
        if self.checker:
            self.runner().sandboxes.local_sandbox()  # The checker runs in the local sandbox, so that must open.

    def cells(self, problem: Problem) -> dict[str, Any]:
        cells = super().cells(problem) | {"prompt": _question(problem)}
        own_checker = cells[self.checker_column]
        if not isinstance(own_checker, str) or not own_checker.strip():
            cells[self.checker_column] = self._checker_source
        return cells

    def read(self, cells: Mapping[str, Any]) -> Suite:
        is_local = self.opened_sandbox().is_local
        return read_suite(cells, Reading(self.column, self.language, cells[self.checker_column], is_local))

    def runner(self) -> TestRunner:
        limits = Limits(
            cpu_s=self.timeout_s,
            memory=self.memory_mb * MB if self.memory_mb else self.opened_sandbox().usual_memory,
            output=self.output_mb * MB,
            scratch=self.scratch_mb * MB,
            processes=self.max_processes,
        )
        scoring: Scoring = "mean" if self.scoring == "pass_rate" else "worst"
        total_s = self.total_timeout_s or max(_USUAL_TOTAL_S, _TIME_OUTS_IN_THE_TOTAL * self.timeout_s)
        return replace(self.make_runner(scoring, limits, self.tolerance), total_s=total_s, max_tests=self.max_tests)

    @cached_property
    def _checker_source(self) -> str:
        """The file is read once, so that editing it does not change the rewards of a run in progress."""
        return read_text(Path(self.checker)) if self.checker else ""


def _question(problem: Problem) -> Any:
    """Return a text prompt as it is, and of a chat the user's last message."""
    prompt: Any = problem.prompt or problem.row.get("prompt")
    if not is_messages(prompt):
        return prompt
    for message in reversed(prompt):
        if message.get("role", "user") == "user":
            return message_text(message)
    return ""
