"""The `code_execution` reward, which runs the answer's program against the row's tests."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat

from rewardsmith.answers.completion import is_messages, message_text
from rewardsmith.episodes import Problem
from rewardsmith.errors import InputError
from rewardsmith.programs.runner import Scoring, TestRunner
from rewardsmith.programs.suites import DETAIL_COLUMNS, TEST_COLUMNS, Suite, is_python, read_suite, unpacked
from rewardsmith.rewards.base import Cells, Columns
from rewardsmith.rewards.programs import ProgramReward
from rewardsmith.sandbox.jobs import MB, Limits

_DEFAULT = Limits()


class CodeExecution(ProgramReward):
    """The share of the row's tests that the answer's program passes, in a sandbox.

    Columns: `verification_info`, `input_output`, `test` with `entry_point`, or `test_list`.
    """

    type = "code_execution"

    column: str | None = None
    """The column that holds the tests, if it has another name."""
    language: str = "python"
    """The language for rows that name none: python, cpp or c."""
    scoring: Literal["pass_rate", "all_or_nothing"] = "pass_rate"
    """`all_or_nothing` scores 1 or 0, and stops at the first failure."""
    tolerance: NonNegativeFloat = 1e-6
    """The absolute or relative error allowed where a float is expected."""
    timeout_s: float = Field(_DEFAULT.cpu_s, gt=0, le=3600)
    """CPU seconds per test. With sleep, a test may last twice that and a second."""
    memory_mb: int = Field(_DEFAULT.memory // MB, ge=16, le=1 << 20)
    """Memory per test."""
    output_mb: int = Field(_DEFAULT.output // MB, ge=1, le=1024)
    """Output per test. It grows to twice the expected output."""
    scratch_mb: int = Field(_DEFAULT.scratch // MB, ge=1, le=1024)
    """Files that a test may write in its own folder."""
    max_processes: int = Field(_DEFAULT.processes, ge=1, le=1024)
    """Processes and threads at once, per test."""

    @property
    def columns(self) -> Columns:
        test_columns = (self.column,) if self.column else TEST_COLUMNS
        return Columns(required=[test_columns], optional=DETAIL_COLUMNS)

    def prepare(self) -> None:
        self.require([self.language], self.runner().limits)

    def check_data(self, cells: Cells) -> None:
        if self.runner().sandboxes.sandbox.is_local:
            return
        (names,) = self.columns.required
        for row in zip(*map(cells, names), strict=True):
            tests = next(filter(None, map(unpacked, row)), None)
            if is_python(tests):
                raise InputError(
                    f"some tests are Python asserts, which talk to the program, and {self.sandbox} cannot run those. "
                    "Use a local sandbox, or leave such rows out."
                )

    def cells(self, problem: Problem) -> dict[str, Any]:
        return super().cells(problem) | {"prompt": _question(problem)}

    def read(self, cells: Mapping[str, Any]) -> Suite:
        return read_suite(cells, self.columns.required[0], self.language)

    def runner(self) -> TestRunner:
        limits = Limits(
            cpu_s=self.timeout_s,
            memory=self.memory_mb * MB,
            output=self.output_mb * MB,
            scratch=self.scratch_mb * MB,
            processes=self.max_processes,
        )
        scoring: Scoring = "mean" if self.scoring == "pass_rate" else "worst"
        return self.make_runner(scoring, limits, self.tolerance)


def _question(problem: Problem) -> Any:
    """Return a text prompt as it is, and of a chat the user's last message."""
    prompt: Any = problem.prompt or problem.row.get("prompt")
    if not is_messages(prompt):
        return prompt
    for message in reversed(prompt):
        if message.get("role", "user") == "user":
            return message_text(message)
    return ""
