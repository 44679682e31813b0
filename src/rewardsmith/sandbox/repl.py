"""The side of a session that runs in the sandbox. It runs each piece of code as a notebook runs a cell."""

import ast
import linecache
import os
import signal
import sys
import traceback
from contextlib import suppress
from itertools import count
from typing import Any

from rewardsmith.sandbox.jobs import FIRST_CHANNEL

RETURNED, RAISED, INTERRUPTED = b"0", b"1", b"2"
_CODE, _OUTPUT, _WAKE_UP, _DONE = range(FIRST_CHANNEL, FIRST_CHANNEL + 4)


def main() -> None:
    for stream in (1, 2):
        os.dup2(_OUTPUT, stream)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    namespace = vars(sys.modules["__main__"])
    own_pid = os.getpid()
    for number in count(1):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if not os.read(_WAKE_UP, 1):
            return
        code = os.pread(_CODE, os.fstat(_CODE).st_size, 0).decode()
        status = _run_cell(code, f"<cell {number}>", namespace)
        with suppress(Exception):  # The code may have closed or replaced it.
            sys.stdout.flush()
        if os.getpid() != own_pid:
            os._exit(0)  # The code has forked, and only one of us may answer.
        os.write(_DONE, status)


def _run_cell(code: str, name: str, namespace: dict[str, Any]) -> bytes:
    """Run the code, print the value of its last expression or its traceback, and return its status."""
    linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        module = ast.parse(code, name)
        last = module.body[-1] if module.body else None
        if isinstance(last, ast.Expr):
            module.body.pop()
        exec(compile(module, name, "exec"), namespace)
        if isinstance(last, ast.Expr):
            sys.displayhook(eval(compile(ast.Expression(last.value), name, "eval"), namespace))
    except KeyboardInterrupt:
        return INTERRUPTED
    except SystemExit as error:
        if error.code in (None, 0):
            return RETURNED
        print(f"SystemExit: {error.code}", file=sys.stderr)
        return RAISED
    except BaseException as error:
        _print_traceback(error)
        return RAISED
    return RETURNED


def _print_traceback(error: BaseException) -> None:
    """Print a traceback without the frames of this file and of the parser, which come first."""
    frames = error.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith("<cell"):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
