"""The side of `batches.py` that runs in the sandbox: call a function on each item, under a time limit of its own."""

import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

OUT_OF_TIME = "it ran out of time"
OUT_OF_MEMORY = "it ran out of memory"
_GRACE_S = 0.5


class _TimeUp(BaseException):
    pass


def serve(function: Callable[[Any], dict[str, Any]]) -> None:
    """Write a line for each item as soon as it is done, so that a crash loses no earlier one."""
    timeout_s, items = json.load(sys.stdin.buffer)
    results = os.dup(1)
    os.dup2(2, 1)  # The function may print.
    os.write(results, b"started\n")
    for item in items:
        os.write(results, f"{json.dumps(_call(function, item, timeout_s))}\n".encode())
    os._exit(0)


def _call(function: Callable[[Any], dict[str, Any]], item: Any, timeout_s: float) -> dict[str, Any]:
    """The first timer interrupts the function. If it goes on, the second ends the process."""
    is_late = False

    def interrupt(number: int, frame: object) -> None:
        nonlocal is_late
        is_late = True
        raise _TimeUp

    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, timeout_s + _GRACE_S)
    try:
        signal.setitimer(signal.ITIMER_PROF, timeout_s)
        result = function(item)
        signal.setitimer(signal.ITIMER_PROF, 0)
    except BaseException as error:
        signal.setitimer(signal.ITIMER_PROF, 0)
        result = {
            "error": OUT_OF_MEMORY if isinstance(error, MemoryError) else f"{type(error).__name__}: {error}"[:300]
        }
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return {"error": OUT_OF_TIME} if is_late else result
