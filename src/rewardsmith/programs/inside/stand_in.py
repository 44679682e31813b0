"""The dry run: try a row's tests with a stand-in for the program, to find those that test nothing or cannot pass.

No program is involved, so none can bring such a finding about.
"""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from rewardsmith.programs.inside.plain_values import PROGRAM_MODULE
from rewardsmith.programs.inside.session import Session
from rewardsmith.programs.inside.wire import NotPlainError, encode

_OPERATORS = """
    eq ne lt le gt ge add radd sub rsub mul rmul truediv rtruediv floordiv mod pow neg abs getitem setitem enter exit
    instancecheck
"""
_SKIPS = ("Skipped", "SkipTest", "XFailed")


class Touched(BaseException):
    """Ends a test in the dry run as soon as it uses the program."""


class DryRun(Session):
    """A session that reports what it learns of the tests, and not whether a program passes."""

    was_touched = False
    """Whether any code has used the stand-in so far."""
    is_shared = False
    """Whether code outside a test's body has, so that any later test may depend on the program."""
    _is_touched = False
    _is_skipped = False
    _is_assertion = False

    def load_stand_in(self) -> ModuleType:
        module = ModuleType(PROGRAM_MODULE)

        def any_name(name: str) -> object:
            if name.startswith("__"):
                raise AttributeError(name)
            if name == "Solution" and self.request.placement == "apart":
                return lambda: StandIn(self)
            return StandIn(self)

        vars(module)["__getattr__"] = any_name
        sys.modules[PROGRAM_MODULE] = module
        return module

    def touch(self) -> None:
        if not self.was_touched:
            self.reporter.send("touched")
        self.was_touched = True
        self._is_touched = True
        if not self._depth:
            self.is_shared = True
        elif self.key is not None:
            raise Touched

    def begin(self, key: str) -> bool:
        # A script's asserts share its variables, so one may look at what an earlier one had the program do.
        self._is_touched = self.is_shared or (self.was_touched and not self._uses_pytest)
        self._is_skipped = False
        return super().begin(key)

    def note_error(self, error: BaseException) -> None:
        if self.failure is None:
            self._is_assertion = isinstance(error, AssertionError)
        if StandIn.__name__ in str(error):  # A library has refused it, as `inspect.getsource` does.
            self._is_touched = True
        if type(error).__name__ in _SKIPS:
            self._is_skipped = True
        super().note_error(error)

    def end(self, is_expected_to_fail: bool = False) -> None:
        assert self.key is not None
        may_follow_from_earlier_tests = self.was_touched and self._is_assertion
        is_always_skipped = self._is_skipped and not (self._is_touched and self.body_has_run)
        passes_anyway = not self._is_touched and not self.failure
        if is_expected_to_fail or is_always_skipped or passes_anyway:
            self.reporter.send("dropped", self.key)
        elif not self._is_touched and not may_follow_from_earlier_tests:
            self.reporter.send("failed", self.key, self.failure or "")
        self.key = None
        self.failure = None


class StandIn:
    """Stands for anything of the program's. Every use of it is noted, and gives itself again."""

    def __init__(self, session: DryRun) -> None:
        self._session = session

    def __call__(self, /, *arguments: Any, **keywords: Any) -> "StandIn":
        if self._session.request.placement == "apart":
            self._check_arguments(arguments, keywords)
        return self._use()

    def _check_arguments(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        try:
            encode((arguments, keywords), [], is_argument=True)
        except NotPlainError:
            self._session.stop("unplain")

    def _use(self, *_: object) -> "StandIn":
        self._session.touch()
        return self

    def __getattr__(self, name: str) -> "StandIn":
        # pytest asks every global of a test file for its marks.
        if name.startswith(("_", "pytest")):
            raise AttributeError(f"{StandIn.__name__} has no {name}")
        if self._session.request.placement == "apart":
            return self  # This is a method of `Solution`, whose call comes next.
        return self._use()

    def __bool__(self) -> bool:
        self._use()
        return False

    def __iter__(self) -> Iterator[object]:
        self._use()
        return iter(())

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        self._use()
        return ()


for _operator in _OPERATORS.split():
    setattr(StandIn, f"__{_operator}__", StandIn._use)
