"""Run a test file under pytest, with a plugin that tells the session how each test goes."""

import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Generator
from importlib import import_module
from inspect import iscoroutinefunction
from os import chdir, getcwd
from types import ModuleType
from typing import Any

import pytest
from _pytest.config import default_plugins

from rewardsmith.programs.inside.program import describe
from rewardsmith.programs.inside.protocol import TestFile
from rewardsmith.programs.inside.session import Session
from rewardsmith.programs.inside.stand_in import DryRun

_UNUSED_PLUGINS = (
    "cacheprovider", "doctest", "faulthandler", "junitxml", "pastebin", "setuponly", "setupplan",
    "stepwise", "threadexception", "unraisableexception", "freeze_support", "terminalprogress",
)  # fmt: skip
_OPTIONS = (
    *(f"-pno:{plugin}" for plugin in _UNUSED_PLUGINS),
    "--disable-plugin-autoload", "--noconftest", "--assert=plain", "--capture=no", "--tb=native", "--no-summary",
    "--no-header", "-qq", "-c", os.devnull, "--rootdir=.", "--confcutdir=.",
    "-opython_classes=*", "-ocollect_imported_tests=false",
)  # fmt: skip
_KEY = pytest.StashKey[str]()

# A worker imports this module once, so its forks find pytest's plugins loaded.
for _plugin in set(default_plugins).difference(_UNUSED_PLUGINS):
    import_module(f"_pytest.{_plugin}")

_pending_loads: list[Callable[[ModuleType], None]] = []


def run_pytest(module_name: str, file: TestFile, session: Session, run_file: Callable[[ModuleType], None]) -> None:
    """Have pytest collect and run the tests that `run_file` defines in a module. Their source is never on disk."""

    def load(module: ModuleType) -> None:
        try:
            run_file(module)
        except BaseException as error:
            session.stop("aborted", describe(error))

    _pending_loads.append(load)
    with open(f"{module_name}.py", "w") as stub:
        stub.write(f"__import__('sys').modules[{__name__!r}].load_tests(__name__)\n")
    sys.dont_write_bytecode = True
    with warnings.catch_warnings(action="ignore"):
        pytest.main([*_OPTIONS, f"{module_name}.py"], plugins=[_Plugin(file, session)])


def load_tests(module_name: str) -> None:
    """The file that pytest imports calls this."""
    _pending_loads.pop()(sys.modules[module_name])


class _Plugin:
    def __init__(self, file: TestFile, session: Session) -> None:
        self.file = file
        self.session = session
        self.folder = getcwd()
        self.is_expected_to_fail = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, name: str) -> list[pytest.Item] | None:
        """Keep the program's own functions from being taken for tests."""
        is_the_programs = name in self.file.free_names or name in self.file.imported_names
        if is_the_programs and isinstance(collector, pytest.Module):
            return []
        return None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.session.stop("aborted", report.longreprtext.strip().rpartition("\n")[2])

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Give each test a key. pytest's own id will not do, since it may spell out one of the program's values."""
        counts: Counter[str] = Counter()
        for item in items:
            function = item.nodeid.partition("::")[2].partition("[")[0]
            item.stash[_KEY] = f"{function}#{counts[function]}"
            counts[function] += 1
            self.session.reporter.send("listed", item.stash[_KEY], item.name)
        items[:] = [item for item in items if self.session.wants(item.stash[_KEY])]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Function) -> Generator[None, object, object]:
        session = self.session
        self.is_expected_to_fail = False
        session.begin(item.stash[_KEY])
        result = yield
        if isinstance(session, DryRun):
            session.end(self.is_expected_to_fail)
            return result
        if item.originalname in self.file.test_functions and not session.body_has_run:
            session.fail("the test was not run")
        session.end()
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        """pytest calls this for a test's setup, its body, each of its subtests, and its teardown."""
        try:
            getcwd()
        except FileNotFoundError:  # The test has deleted it, and pytest cannot report from there.
            chdir(self.folder)
        report = yield
        if call.excinfo:
            self.session.note_error(call.excinfo.value)
        if hasattr(report, "wasxfail"):
            self.is_expected_to_fail = True
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> None:
        """Run an `async def` test on an event loop of its own, as pytest-asyncio would."""
        test = pyfuncitem.obj
        if iscoroutinefunction(test):
            import asyncio

            pyfuncitem.obj = lambda **fixtures: asyncio.run(test(**fixtures))

    def pytest_sessionfinish(self) -> None:
        os._exit(0)  # Every result is out, and pytest's own ending takes as long as a test file.
