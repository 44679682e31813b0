"""The `codeforces` reward, which runs the answer's program against the tests of a Codeforces problem."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from rewardsmith.errors import InputError
from rewardsmith.options import Location
from rewardsmith.programs.cells import unpacked
from rewardsmith.programs.contests.codeforces import COLUMNS, generated_file, promised_tests, read_problem
from rewardsmith.programs.formats import language_of
from rewardsmith.programs.languages import LANGUAGES
from rewardsmith.programs.runner import TestRunner
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.tally import Scoring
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
    """`pass_fail` is 1 or 0. `partial` is the share of tests passed. `weighted_sum` is pass_fail + 0.1 * partial."""
    language: str = "cpp"
    """The language of rows that do not specify one."""
    tests_folder: Location | None = None
    """The folder of the data set's generated tests. Default: $CF_TESTS_FOLDER. If unset, only official tests run."""
    max_tests: PositiveInt | None = None
    """Run at most this many of a row's tests: those with the longest inputs."""

    @property
    def traits(self) -> Traits:
        if self.scoring == "weighted_sum":
            return replace(super().traits, full_marks=1 + _SHARE_WEIGHT)
        return super().traits

    @property
    def columns(self) -> Columns:
        return Columns([("official_tests", "generated_tests", "id"), ("time_limit",), ("memory_limit",)], COLUMNS)

    def prepare(self) -> None:
        folder = self._folder()
        if folder and not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Check tests_folder, or CF_TESTS_FOLDER.")
        self.runner()

    def check_data(self, cells: Cells) -> None:
        languages = {language_of({"language": cell}, self.language) for cell in cells("language")}
        known_languages = sorted(languages & {*LANGUAGES})
        self.require(known_languages or languages)
        if any(map(unpacked, cells("generated_checker"))):
            self.runner().sandboxes.local_sandbox()  # Checkers run there, so it must open.
        self._check_generated_tests(cells)

    def _check_generated_tests(self, cells: Cells) -> None:
        """Refuse a folder that holds none of the generated tests that the rows count on. Warn if no folder is set."""
        counts = zip(cells("id"), cells("generated_tests"), strict=True)
        problems = [problem for problem, count in counts if promised_tests(count)]
        if not problems:
            return
        folder = self._folder()
        if folder is None:
            _warn_of_no_folder()
        elif not any(generated_file(folder, problem) for problem in problems):
            raise InputError(
                f"{folder} holds the generated tests of no row, such as {problems[0]}. Download them there."
            )

    def read(self, cells: Mapping[str, Any]) -> Suite:
        return read_problem(cells, self.language, self._folder(), self.time_multiplier)

    def runner(self) -> TestRunner:
        scoring: Scoring = "worst" if self.scoring == "pass_fail" else "mean"
        return replace(self.make_runner(scoring, Limits()), max_tests=self.max_tests)

    def grade_of(self, result: TestResult) -> Grade:
        if self.scoring == "weighted_sum":
            pass_fail = float(result.score == 1)
            result = result._replace(score=pass_fail + _SHARE_WEIGHT * result.score)
        return super().grade_of(result)

    def _folder(self) -> Path | None:
        name = self.tests_folder or os.environ.get("CF_TESTS_FOLDER")
        return Path(name).expanduser() if name else None


@cache
def _warn_of_no_folder() -> None:
    """The cache makes this warn only once."""
    log.warning("The rows have generated tests, but no tests_folder is set. The official tests alone are often weak.")
