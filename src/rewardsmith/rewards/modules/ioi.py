"""The `ioi` reward, which runs the answer's program against the tests of an IOI subtask."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rewardsmith.errors import InputError
from rewardsmith.options import Location
from rewardsmith.programs.cells import unpacked
from rewardsmith.programs.contests.ioi_rows import COLUMNS, open_store, read_files, read_subtask, year_of
from rewardsmith.programs.runner import TestRunner
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.test_kinds import Sandboxes, UngradableError
from rewardsmith.rewards.base import Cells, Columns
from rewardsmith.rewards.programs import ContestReward
from rewardsmith.sandbox.jobs import Limits


class Ioi(ContestReward):
    """The lowest score, from 0 to 1, that the answer's C++ program gets on any test of an IOI subtask.

    Columns: those of open-r1/ioi.
    """

    type = "ioi"

    tests: Location = "open-r1/ioi-test-cases"
    """Where to find the tests of rows without `test_cases`: a Hub data set, or Parquet files with its columns."""

    @property
    def columns(self) -> Columns:
        return Columns([("test_cases", "test_names")], COLUMNS)

    def prepare(self) -> None:
        self.require(["cpp"])

    def check_data(self, cells: Cells) -> None:
        self._check_stored_tests(cells)
        sandboxes = self.runner().sandboxes
        if not sandboxes.sandbox.is_local:
            self._check_local_sandbox(cells, sandboxes)

    def _check_stored_tests(self, cells: Cells) -> None:
        """Open the store of each year in which a row names its tests, but does not hold them."""
        rows = zip(cells("year"), cells("test_names"), cells("test_cases"), strict=True)
        try:
            years = {year_of(year) for year, names, cases in rows if unpacked(names) and not unpacked(cases)}
            for year in years:
                open_store(self.tests, year)
        except UngradableError as error:
            raise InputError(f"{error}. Set `tests`.") from None

    def _check_local_sandbox(self, cells: Cells, sandboxes: Sandboxes) -> None:
        """A checker needs a local sandbox beside the remote one."""
        for grader_files in cells("grader_files"):
            with suppress(UngradableError):  # That row is ungraded on any back end.
                if any(path.name == "checker.cpp" for path in read_files(grader_files)):
                    self.require(["cpp"], sandbox=sandboxes.local_sandbox())
                    return

    def read(self, cells: Mapping[str, Any]) -> Suite:
        return read_subtask(cells, self.tests, self.time_multiplier)

    def runner(self) -> TestRunner:
        return self.make_runner("worst", Limits())
