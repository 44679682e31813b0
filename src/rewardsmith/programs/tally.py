"""Collect the results of one program's tests, decide when the rest need not run, and give the program its score."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from rewardsmith.programs.test_kinds import TestResult

Scoring = Literal["mean", "worst"]
"""A program's score is the mean of its tests' scores, or the lowest."""

TIME_OUTS_IN_A_ROW = 3
"""After this many, a program is taken to loop, and its other tests fail without being run."""


@dataclass
class Tally:
    """One program's test results. They may arrive in any order, and score as if the tests had run in sequence."""

    total: int
    scoring: Scoring
    total_s: float
    """Once a program's tests have taken this long, the rest fail."""
    results: dict[int, TestResult] = field(default_factory=dict)
    """The result of each finished test, by its index."""
    _spent_s: float = 0.0
    _has_a_zero: bool = False

    @property
    def stops_at_a_failure(self) -> bool:
        return self.scoring == "worst"

    @property
    def is_complete(self) -> bool:
        """Whether the score no longer depends on a test that has no result."""
        end, _ = self._end()
        return all(index in self.results for index in range(end))

    def record(self, index: int, result: TestResult) -> None:
        self.results[index] = result
        self._spent_s += result.spent_s
        if result.score == 0 and (self.stops_at_a_failure or result.verdict in ("TLE", "CE")):
            self._has_a_zero = True

    def fail_all(self, result: TestResult) -> None:
        for index in range(self.total):
            self.record(index, result)

    def is_decided_before(self, index: int) -> bool:
        """Tell whether earlier tests have already decided the score, so that this one need not run."""
        end, _ = self._end()
        return end <= index

    def final_result(self) -> TestResult:
        """Combine the tests' results into the program's, which names its worst test."""
        end, why_stopped = self._end()
        results = [self.results[index] for index in range(end)]
        scores = [result.score for result in results]
        summary = f"passed {scores.count(1)} of {self.total} tests"
        worst_index = scores.index(min(scores))
        worst = results[worst_index]
        if results[-1].verdict == "CE":
            return does_not_compile(results[-1].why)
        if worst.score == 1 and end == self.total:
            return TestResult(1.0, "AC", summary)

        reasons = []
        if worst.score < 1:
            reasons.append(f"test {worst_index + 1}: {worst.why}")
        if why_stopped and end < self.total:
            reasons.append(f"{why_stopped}, so {self.total - end} more were not run")
        scores += [0.0] * (self.total - end)
        verdict = worst.verdict if worst.score < 1 else "TLE"
        if self.scoring == "worst":
            return TestResult(min(scores), verdict, "; ".join(reasons))
        return TestResult(fmean(scores), verdict, "; ".join([summary, *reasons]))

    def _end(self) -> tuple[int, str]:
        """Return how many tests count, as far as is known, and why the others do not."""
        if not self._has_a_zero and self._spent_s <= self.total_s:
            return self.total, ""
        spent_s = 0.0
        time_outs: list[int] = []
        for index, result in sorted(self.results.copy().items()):
            spent_s += result.spent_s
            if result.verdict == "TLE":
                time_outs.append(index)
            if result.verdict == "CE" or (result.score == 0 and self.stops_at_a_failure):
                return index + 1, ""
            if (
                len(time_outs) >= TIME_OUTS_IN_A_ROW
                and time_outs[-TIME_OUTS_IN_A_ROW] == index + 1 - TIME_OUTS_IN_A_ROW
            ):
                return index + 1, f"{TIME_OUTS_IN_A_ROW} tests in a row timed out"
            if spent_s > self.total_s:
                return index + 1, f"the tests took over {self.total_s:g} s in all"
        return self.total, ""


def does_not_compile(why: str) -> TestResult:
    return TestResult(0.0, "CE", f"it does not compile: {why}")
