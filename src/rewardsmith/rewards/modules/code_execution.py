from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat

from rewardsmith.answers.completion import is_messages, message_text
from rewardsmith.episodes import Problem
from rewardsmith.errors import InputError
from rewardsmith.programs.runner import TestRunner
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
        return Columns([(self.column,) if self.column else TEST_COLUMNS], DETAIL_COLUMNS)

    def prepare(self) -> None:
        self.require([self.language], self.runner().limits)

    def check_data(self, cells: Cells) -> None:
        if self.runner().sandboxes.sandbox.is_local:
            return
        (names,) = self.columns.required
        for row in zip(*map(cells, names), strict=True):
            if is_python(next(filter(None, map(unpacked, row)), None)):
                raise InputError(
                    f"some tests are Python asserts, which talk to the program, and {self.sandbox} cannot run those. "
                    "Use a local sandbox, or leave such rows out."
                )

    def cells(self, problem: Problem) -> dict[str, Any]:
        return super().cells(problem) | {"prompt": _prompt(problem)}

    def read(self, cells: Mapping[str, Any]) -> Suite:
        return read_suite(cells, self.columns.required[0], self.language)

    def runner(self) -> TestRunner:
        memory, output, scratch = self.memory_mb * MB, self.output_mb * MB, self.scratch_mb * MB
        limits = Limits(self.timeout_s, memory, output, scratch, self.max_processes)
        return self.make_runner("mean" if self.scoring == "pass_rate" else "worst", limits, self.tolerance)


def _prompt(problem: Problem) -> Any:
    prompt: Any = problem.prompt or problem.row.get("prompt")
    if not is_messages(prompt):
        return prompt
    return next((message_text(turn) for turn in reversed(prompt) if turn.get("role", "user") == "user"), "")
