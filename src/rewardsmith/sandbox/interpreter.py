"""Run a Python program in a fork of the worker as a new `python` would, without the cost of starting or ending one."""

import atexit
import builtins
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

_OUTPUT_LOST = 120
"""Python exits with this code when it cannot flush its output."""


def run_python(arguments: Sequence[str], folder: str) -> int:
    """Do as `python FILE` or `python -m MODULE` does, and return the exit code."""
    main = ModuleType("__main__")
    sys.modules["__main__"] = main
    sys.path.insert(0, folder)
    numpy_random = sys.modules.get("numpy.random")
    if numpy_random:
        numpy_random.seed()  # Unlike `random`, it would give every fork the same numbers.
    _discount_worker_frames()
    exit_code = 0
    try:
        if arguments[0] == "-m":
            sys.argv = list(arguments[1:])
            import_module(arguments[1]).main()
        else:
            sys.argv = list(arguments)
            vars(main).update(__file__=f"{folder}/{arguments[0]}", __builtins__=builtins)
            with open(arguments[0], "rb", buffering=0) as file:
                source = file.read()
            exec(compile(source, arguments[0], "exec"), vars(main))
    except SystemExit as exit_:
        exit_code = _exit_code(exit_)
    except BaseException as error:
        exit_code = 1
        sys.excepthook(type(error), error, error.__traceback__)
    if not _finalize(main):
        return _OUTPUT_LOST
    return exit_code


def _discount_worker_frames() -> None:
    """Keep the worker's frames, which lie under the program's, from counting toward its recursion limit."""
    frame = sys._getframe()
    depth = 0
    while frame.f_back:
        frame = frame.f_back
        depth += 1
    allowance = 2 * depth  # Calls through C count too.
    get_real_limit = sys.getrecursionlimit
    set_real_limit = sys.setrecursionlimit

    def get_limit() -> int:
        return get_real_limit() - allowance

    def set_limit(limit: int, /) -> None:
        if limit + allowance < 1 << 31:  # The limit must fit in a C int.
            limit = limit + allowance
        set_real_limit(limit)

    set_real_limit(get_real_limit() + allowance)
    sys.getrecursionlimit = get_limit
    sys.setrecursionlimit = set_limit


def _exit_code(exit_: SystemExit) -> int:
    """Return the code that Python would exit with, and print the message of a `sys.exit("message")`."""
    if exit_.code is None:
        return 0
    if isinstance(exit_.code, int):
        return exit_.code & 0xFF
    print(exit_.code, file=sys.stderr)
    return 1


def _finalize(main: ModuleType) -> bool:
    """Wait for threads, run atexit, and close what the program left open. Return False if its output was lost."""
    threading = sys.modules.get("threading")
    if threading:
        threading._shutdown()
    atexit._run_exitfuncs()
    flushed = _flush()
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    namespace = vars(main)
    # Objects with a `__del__` of the program's go first, because it may use any other global.
    for name in list(namespace):
        kind = type(namespace.get(name))
        if kind.__module__ == "__main__" and hasattr(kind, "__del__"):
            del namespace[name]
    while namespace:
        namespace.popitem()
    gc.collect()
    _flush()
    return flushed


def _flush() -> bool:
    """Flush the standard streams, and return False if one could not be written."""
    try:
        for stream in (sys.stdout, sys.__stdout__, sys.stderr):
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
    except ValueError:
        pass  # The program detached the stream's buffer, to wrap it anew.
    except Exception:
        return False
    return True
