"""Give tests a `solution` module whose functions run in another process. Only plain values pass between the two."""

import json
import os
import sys
from contextlib import suppress
from functools import partial
from itertools import count
from types import ModuleType
from typing import IO, Any, NoReturn

from rewardsmith.programs.inside import program
from rewardsmith.programs.inside.plain_values import PROGRAM_MODULE
from rewardsmith.programs.inside.session import Session
from rewardsmith.programs.inside.wire import NotPlainError, decode, encode

_PR_SET_DUMPABLE = 4


class Connection:
    """The tests' end of the pipes to `program.serve`."""

    def __init__(self, replies: IO[str], requests: IO[str]) -> None:
        self._replies = replies
        self._requests = requests

    def load(self, session: Session, required: tuple[str, ...]) -> ModuleType:
        """Have the program loaded, and return the module that stands for it."""
        self._session = session
        self._exchange(required, [])
        numbers = count()

        def any_name(name: str) -> object:
            if name.startswith("__"):
                raise AttributeError(name)
            if name == "Solution":
                return lambda: _Solution(self, next(numbers))
            return partial(self.call, None, name)

        module = ModuleType(PROGRAM_MODULE)
        vars(module)["__getattr__"] = any_name
        sys.modules[PROGRAM_MODULE] = module
        return module

    def call(self, solution: int | None, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Call one of the program's functions, or a method of the `Solution` with this number."""
        table: list[Any] = []
        try:
            request = encode((solution, name, arguments, keywords), table, is_argument=True)
        except NotPlainError:
            self._session.stop("unplain")
        return self._exchange(request, table)

    def _exchange(self, request: object, table: list[Any]) -> Any:
        """Send a request, and return the reply's value or raise its error."""
        with suppress(BrokenPipeError):  # The next read finds that the program has gone.
            print(json.dumps(request), file=self._requests, flush=True)
        try:
            kind, message = json.loads(self._replies.readline())
            if kind == "return":
                return decode(message, table)
            if kind == "raise":
                name, arguments = decode(message, table)
                error = program.ERRORS[name](*arguments)
        except Exception:
            _hang_up()
        if kind == "raise":
            raise error
        self._session.fail(str(message) or "the call failed")
        raise AssertionError(message)


class _Solution:
    """Stands for an object of the program's class `Solution`."""

    def __init__(self, connection: Connection, number: int) -> None:
        self._call = partial(connection.call, number)

    def __getattr__(self, name: str) -> object:
        if name.startswith(("__", "_pytest", "pytest")):
            raise AttributeError(name)
        return partial(self._call, name)


def _hang_up() -> NoReturn:
    """End this process. The trainer knows from the program's own outcome why it gave no reply."""
    print("the program gave no readable reply", file=sys.__stderr__, flush=True)
    os._exit(1)


def connect(from_program: int, to_program: int) -> Connection:
    return Connection(open(from_program, encoding="utf-8"), open(to_program, "w", encoding="utf-8"))


def start_program() -> Connection:
    """Fork the program's process, on a back end that has no second sandbox. Call it before the tests are read."""
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # The program then cannot read this process's memory.
    from_program, to_tests = os.pipe()
    from_tests, to_program = os.pipe()
    if os.fork() == 0:
        os.dup2(from_tests, 0)
        os.dup2(to_tests, 1)
        os.closerange(3, 256)
        program.serve(*program.take_stdio())
        os._exit(0)
    os.close(from_tests)
    os.close(to_tests)
    return connect(from_program, to_program)
