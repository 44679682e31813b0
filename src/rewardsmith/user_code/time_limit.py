"""Call a user's function under a time limit, wherever it runs: on the main thread, on another, or as a coroutine."""

import asyncio
import ctypes
import signal
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

from rewardsmith.background import settle

_REPEAT_S = 0.5
"""A function may catch an interruption, or hang again as it cleans up, so the interruption is repeated."""


class OutOfTime(BaseException):
    """The time is up. This is not an Exception, so that the function's `except Exception` cannot catch it."""


def call_within(seconds: float, function: Callable[[], Any], threaded: bool = False) -> Any:
    """Return what the function returns, or raise OutOfTime."""
    if not threaded and threading.current_thread() is threading.main_thread():
        return _on_the_main_thread(seconds, function)
    with closing(OwnThread()) as thread:
        return thread.call(seconds, function)


def await_within(seconds: float, coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Return what the coroutine returns, or raise OutOfTime."""
    loop = _event_loop()
    future = asyncio.run_coroutine_threadsafe(_catching_exit(coroutine), loop)
    if wait([future], seconds).done:
        return future.result()
    future.cancel()
    heartbeat = asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop)
    if not wait([heartbeat], _REPEAT_S).done:
        _event_loop.cache_clear()  # The coroutine blocks the loop itself, so later calls need another.
    raise OutOfTime


def _on_the_main_thread(seconds: float, function: Callable[[], Any]) -> Any:
    """The function stays on this thread and keeps SIGALRM, both of which math-verify needs."""
    deadline = time.monotonic() + seconds
    caller = threading.get_ident()
    returned = threading.Event()
    is_running = True

    def interrupt(number: int, frame: object) -> None:
        if is_running and time.monotonic() >= deadline:
            raise OutOfTime

    def watch() -> None:
        while not returned.wait(max(deadline - time.monotonic(), _REPEAT_S)):
            signal.pthread_kill(caller, signal.SIGVTALRM)

    # The watcher interrupts a function that waits. The timer interrupts one that computes without releasing the GIL.
    former_handler = signal.signal(signal.SIGVTALRM, interrupt)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, _REPEAT_S)
    try:
        return function()
    finally:
        is_running = False
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        returned.set()
        watcher.join()
        signal.signal(signal.SIGVTALRM, former_handler)


class OwnThread:
    """Makes one call after another on the same thread, which an object such as an SQLite connection needs.

    A call that timed out while it was waiting still has the thread, and the next call waits for it.
    """

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._interrupted: Future[Any] | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def is_stuck(self) -> bool:
        return bool(self._interrupted and not self._interrupted.done())

    def call(self, seconds: float, function: Callable[[], Any]) -> Any:
        """Return what the function returns, or raise OutOfTime."""
        future: Future[Any] = Future()
        self._calls.put((function, future))
        if wait([future], seconds).done:
            return future.result()
        if not future.cancel():
            self._interrupt(future)
        raise OutOfTime

    def close(self) -> None:
        self._calls.put(None)

    def _interrupt(self, running: Future[Any]) -> None:
        """Raise OutOfTime in the thread when it next runs Python code. Signal handlers run only on the main thread."""
        self._interrupted = running
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(OutOfTime))
        self._calls.put((lambda: None, Future()))  # If the call has just returned, this one takes the interruption.

    def _serve(self) -> None:
        while True:
            with suppress(OutOfTime):
                for function, future in iter(self._calls.get, None):
                    if future.set_running_or_notify_cancel():
                        settle(future, function)
                return


async def _catching_exit(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coroutine
    except SystemExit as error:  # It would stop the loop.
        raise RuntimeError(f"SystemExit: {error}") from None


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One loop serves the whole run, as in TRL: an async client stays bound to the loop that first used it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
