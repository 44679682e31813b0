"""A `Suite` is the tests of one row, with what is needed to make a program out of an answer and to run it."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from rewardsmith.limits import TESTS_PER_ROW
from rewardsmith.programs.fences import choose_code
from rewardsmith.programs.languages import build, find_language
from rewardsmith.programs.starters import Definitions, as_judges_run_it
from rewardsmith.programs.tally import Tally
from rewardsmith.programs.test_kinds import Call, Sandboxes, Test, UngradableError
from rewardsmith.sandbox.jobs import Job, Limits


@dataclass(frozen=True)
class Suite:
    """The tests of one row. By default each test runs the program in a new job."""

    language: str
    tests: tuple[Test, ...]
    starter: str = ""
    """The code in the prompt, which an answer may continue."""
    limits: Limits | None = None
    """The limits that the problem sets, if it has any."""
    is_lenient: bool = False
    """The data set's judge supplies the usual imports even to a program that reads stdin, and runs it in a function."""

    def __post_init__(self) -> None:
        check_count(len(self.tests))

    @property
    def required_names(self) -> tuple[str, ...]:
        """The functions and classes that a program must define. One that reads stdin needs none."""
        return tuple(sorted({test.name for test in self.tests if isinstance(test, Call)}))

    @property
    def is_empty(self) -> bool:
        return not self.tests

    @property
    def job_count(self) -> int:
        """`run` is called once for each index below this."""
        return len(self.tests)

    @property
    def traffic(self) -> tuple[int, int]:
        """The most bytes that a job sends to a correct program, and the most that come back."""
        uploads, downloads = zip(*(test.traffic for test in self.tests), strict=True)
        return max(uploads), max(downloads)

    def prepare(self, sandboxes: Sandboxes) -> None:
        """Build what all programs share. Raise UngradableError if that fails."""

    def after_dry_run(self, sandboxes: Sandboxes) -> Self:
        """Run the tests with no program, and keep those that depend on one. Raise UngradableError for a broken test."""
        return self

    def with_at_most(self, count: int | None) -> Self:
        """Keep the tests with the longest inputs, which catch most, and are least likely to be the prompt's samples."""
        if count is None or len(self.tests) <= count:
            return self
        by_size = sorted(range(len(self.tests)), key=lambda index: (self.tests[index].size, index))
        return replace(self, tests=tuple(self.tests[index] for index in sorted(by_size[-count:])))

    def program(self, blocks: Sequence[str]) -> str:
        """Return the whole program, given the code in each of an answer's fences.

        Indented code is the body of the starter's last function, or else a whole program in an indented fence.
        """
        code = choose_code(blocks, self.language, self.required_names)
        if not code.lstrip("\r\n").startswith((" ", "\t")):
            return code
        function_headers = re.findall(r"^\s*(def \w+\()", self.starter, re.MULTILINE)
        if function_headers and function_headers[-1] not in code:
            return f"{self.starter.rstrip()}\n{code}"
        return textwrap.dedent(code)

    def build(self, sandboxes: Sandboxes, code: str, limits: Limits) -> Job:
        """Return the job on which each test bases its run. Raise CompileError if the code does not compile."""
        language = find_language(self.language)
        if self.language != "python":
            return build(sandboxes.sandbox, language, code, limits)
        if not self.required_names:
            return build(sandboxes.sandbox, language, as_judges_run_it(code) if self.is_lenient else code, limits)
        return build(sandboxes.sandbox, language, code, limits, self.prelude(code))

    def prelude(self, code: str) -> str:
        """Return the code that runs before a program whose functions are called."""
        return Definitions().prelude_for(code, (), self.required_names, is_for_a_site=True)

    def run(self, sandboxes: Sandboxes, job: Job, index: int, tally: Tally) -> None:
        tally.record(index, self.tests[index].run(sandboxes, job))


def check_count(tests: int) -> None:
    if tests > TESTS_PER_ROW:
        raise UngradableError(f"{tests:,} tests are more than the limit of {TESTS_PER_ROW:,} for a row")
