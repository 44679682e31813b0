import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from rewardsmith.errors import InputError
from rewardsmith.options import Location
from rewardsmith.programs.contests.codeforces import COLUMNS, generated_file, promised_tests, read_problem
from rewardsmith.programs.languages import LANGUAGES
from rewardsmith.programs.runner import TestRunner
from rewardsmith.programs.suites import Suite, language_of, unpacked
from rewardsmith.programs.test_kinds import TestResult
from rewardsmith.rewards.base import Cells, Columns, Grade, Traits
from rewardsmith.rewards.programs import ContestReward
from rewardsmith.sandbox.jobs import Limits

log = logging.getLogger(__name__)

_SHARE_WEIGHT = 0.1


class Codeforces(ContestReward):
    """1 when the answer's program passes every test of a Codeforces problem, else 0.

    Columns: those of open-r1/codeforces.
    """

    type = "codeforces"

    scoring: Literal["pass_fail", "partial", "weighted_sum"] = "pass_fail"
    """`partial` is the share of tests passed, and `weighted_sum` adds a tenth of that to `pass_fail`."""
    language: str = "cpp"
    """The language for rows that name none."""
    tests_folder: Location | None = None
    """The data set's generated tests. Default: CF_TESTS_FOLDER. Without either, only the official tests run."""

    @property
    def traits(self) -> Traits:
        return replace(super().traits, full_marks=1 + _SHARE_WEIGHT if self.scoring == "weighted_sum" else 1.0)

    @property
    def columns(self) -> Columns:
        return Columns([("official_tests", "generated_tests", "id"), ("time_limit",), ("memory_limit",)], COLUMNS)

    def prepare(self) -> None:
        if (folder := self._folder()) and not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Check tests_folder, or CF_TESTS_FOLDER.")
        self.runner()

    def check_data(self, cells: Cells) -> None:
        languages = {language_of({"language": cell}, self.language) for cell in cells("language")}
        self.require(sorted(languages & {*LANGUAGES}) or languages)
        if any(map(unpacked, cells("generated_checker"))):
            self.runner().sandboxes.local_sandbox()
        promising = [
            problem
            for problem, count in zip(cells("id"), cells("generated_tests"), strict=True)
            if promised_tests(count)
        ]
        if (folder := self._folder()) is None and promising:
            _warn_once()
        elif folder and promising and not any(generated_file(folder, problem) for problem in promising):
            raise InputError(
                f"{folder} holds the generated tests of no row, such as {promising[0]}. Download them there."
            )

    def read(self, cells: Mapping[str, Any]) -> Suite:
        return read_problem(cells, self.language, self._folder(), self.time_multiplier)

    def runner(self) -> TestRunner:
        return self.make_runner(
            "worst" if self.scoring == "pass_fail" else "mean", Limits(), local=self.checker_sandbox
        )

    def grade_of(self, mark: TestResult) -> Grade:
        weighted = (mark.score == 1) + _SHARE_WEIGHT * mark.score
        return super().grade_of(mark._replace(score=weighted) if self.scoring == "weighted_sum" else mark)

    def _folder(self) -> Path | None:
        name = self.tests_folder or os.environ.get("CF_TESTS_FOLDER")
        return Path(name).expanduser() if name else None


@cache
def _warn_once() -> None:
    log.warning("The rows have generated tests, but no tests_folder is set. The official tests alone are often weak.")
