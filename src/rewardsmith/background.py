"""Run a function on a daemon thread. An executor's threads would keep a failed or interrupted command from exiting."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_background(function: Callable[[], T], future: Future[T] | None = None) -> Future[T]:
    """Return the future that gets the function's result or its error. It is a new one, unless one is given."""
    future = future or Future()
    threading.Thread(target=settle, args=[future, function], daemon=True).start()
    return future


def settle(future: Future[T], function: Callable[[], T]) -> None:
    """Call the function on this thread, and give the future its result or its error."""
    try:
        result = function()
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)
