"""Keep track of the test that is running, and report how each one ends."""

from collections.abc import Callable
from os import _exit
from types import TracebackType
from typing import NoReturn

from rewardsmith.programs.inside.program import describe
from rewardsmith.programs.inside.protocol import WHOLE_FILE, Event, Reporter, Request


class Session:
    """The state of one run. A rewritten test file calls `begin`, and wraps each test's body in `with session:`.

    Used so, it notes a failure itself. A program therefore gains nothing by keeping that from pytest.
    """

    def __init__(self, request: Request, reporter: Reporter, uses_pytest: bool) -> None:
        self.request = request
        self.reporter = reporter
        self.find_tampering: Callable[[], str | None] = lambda: None
        self.key: str | None = None
        """That of the running test."""
        self.failure: str | None = None
        """Why the running test fails."""
        self.body_has_run = False
        self._uses_pytest = uses_pytest
        self._depth = 0

    def wants(self, key: str) -> bool:
        wanted = self.request.wanted
        return wanted is None or key in wanted or WHOLE_FILE in wanted

    def begin(self, key: str) -> bool:
        """Start a test and return True, unless it is not wanted in this run."""
        if not self.wants(key):
            return False
        self.key = key
        self.body_has_run = False
        self.reporter.send("started", key)
        return True

    def fail(self, why: str) -> None:
        """Fail the running test, even if it catches what is raised next. Outside a test, fail all that are left."""
        if self.key is None:
            self.stop("aborted", why)
        self.failure = self.failure or why

    def note_error(self, error: BaseException) -> None:
        """Take an exception that a test did not catch. Skipping counts too, since a program can bring it about."""
        self.fail(describe(error))

    def end(self) -> None:
        """Report the running test."""
        assert self.key is not None
        self.check_for_tampering()
        if self.failure:
            self.reporter.send("failed", self.key, self.failure)
        else:
            self.reporter.send("passed", self.key)
        if self.failure and self.request.stops_at_a_failure:
            _exit(0)
        self.key = None
        self.failure = None

    def check_for_tampering(self) -> None:
        replaced = self.find_tampering()
        if replaced:
            self.stop("cheated", f"the program replaces {replaced}, which the tests rely on")

    def stop(self, event: Event, why: str = "") -> NoReturn:
        """End the process, in a way that no `except` in a test can catch."""
        self.reporter.send(event, text=why)
        _exit(0)

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        self._depth -= 1
        # One test function may call another, and the file may call one as it loads.
        if self._depth or self.key is None:
            return False
        self.body_has_run = True
        if error is not None:
            self.note_error(error)
        if self._uses_pytest:
            return False  # The test ends after its teardown.
        self.end()
        return True
