"""Run a row's Python tests, as the request on stdin asks, and report on stdout."""

import marshal
import os
import random
import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

from rewardsmith.programs.inside import apart, program
from rewardsmith.programs.inside.comparisons import expect, harden_numpy, protect
from rewardsmith.programs.inside.protocol import EXPECT, PROTECT, SESSION, VET, Reporter, Request, TestFile
from rewardsmith.programs.inside.session import Session
from rewardsmith.programs.inside.stand_in import DryRun
from rewardsmith.programs.inside.tampering import Watch, watch_libraries, watch_tests
from rewardsmith.programs.inside.vetting import NoVetter, Vetter

TESTS_MODULE = "test_solution"
START_PROGRAM = "--start-program"
"""With this argument, the program is forked from this process. Otherwise two more arguments may name its pipes."""


def main() -> None:
    connection = _connect(sys.argv[1:])
    del sys.argv[1:]
    request, file = _read_request()
    _, output = program.take_stdio()
    session_class = DryRun if request.is_dry_run else Session
    session = session_class(request, Reporter(output.fileno(), request.secret), file.uses_pytest)
    run_file = partial(_run_file, file, session, connection)
    try:
        if file.uses_pytest:
            from rewardsmith.programs.inside.pytest_side import run_pytest

            run_pytest(TESTS_MODULE, file, session, run_file)
        else:
            sys.modules[TESTS_MODULE] = ModuleType(TESTS_MODULE)
            run_file(sys.modules[TESTS_MODULE])
    except BaseException as error:
        session.stop("aborted", program.describe(error))
    os._exit(0)


def _connect(arguments: list[str]) -> apart.Connection | None:
    if arguments == [START_PROGRAM]:
        return apart.start_program()
    if arguments:
        return apart.connect(*map(int, arguments))
    return None


def _read_request() -> tuple[Request, TestFile]:
    """Read stdin and empty it, so that a program cannot open it again."""
    request, file = marshal.loads(sys.stdin.buffer.read())
    os.ftruncate(0, 0)
    return Request(*request), TestFile(*file)


def _run_file(file: TestFile, session: Session, connection: apart.Connection | None, module: ModuleType) -> None:
    """Load the program, and run the test file's top level in `module`. A script's asserts run meanwhile."""
    # The tests' modules are imported before the program can write a file under one of their names.
    for name in file.imports:
        import_module(name)
    harden_numpy(file.words)
    _seed_random_numbers()
    namespace = vars(module)
    namespace.update({SESSION: session, EXPECT: partial(expect, session.request.tolerance), PROTECT: protect})
    namespace[VET] = NoVetter()

    watch = None
    if isinstance(session, DryRun):
        solution = session.load_stand_in()
    elif connection:
        solution = connection.load(session, file.imported_names)
    else:
        namespace[VET] = Vetter(session, TESTS_MODULE, file.words)
        watch = watch_libraries(file)
        session.find_tampering = watch.find_change
        solution = _load_here(module, watch)
        session.check_for_tampering()
    if not connection:
        sys.modules["__main__"] = solution  # Tests that were written to follow the program patch it by this name.
    namespace.update({name: _program_value(solution, name, session) for name in file.free_names})
    session.reporter.send("loaded")

    _seed_random_numbers()
    exec(marshal.loads(file.code) if isinstance(file.code, bytes) else file.code, namespace)
    if watch and file.uses_pytest:
        watch_tests(watch, module, file.words)


def _load_here(tests: ModuleType, watch: Watch) -> ModuleType:
    """Load the program, and discard whatever it has put among the tests' globals."""
    before = dict(vars(tests))
    solution = program.load()
    vars(tests).clear()
    vars(tests).update(before)
    watch.add(vars(tests), [SESSION, EXPECT, PROTECT, VET])
    return solution


def _seed_random_numbers() -> None:
    """Have every completion meet the same random cases."""
    random.seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)


def _program_value(solution: ModuleType, name: str, session: Session) -> Any:
    """Return the program's value for a name, or something that fails the tests which use it."""
    if "__file__" not in vars(solution):
        return getattr(solution, name)
    try:
        return program.look_up(vars(solution), name)
    except program.UndefinedError as error:
        return _Undefined(session, error)


class _Undefined:
    """Any use of it fails the test, where a NameError might be the very exception that the test waits for."""

    def __init__(self, session: Session, error: BaseException) -> None:
        self._session = session
        self._error = error

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        self._session.fail(str(self._error))
        raise self._error

    __bool__ = __eq__ = __ne__ = __instancecheck__ = __call__
    __hash__ = object.__hash__
