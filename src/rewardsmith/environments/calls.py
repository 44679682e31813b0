"""Call a user's tool or environment, and decide whose fault it is if the call fails."""

import inspect
from collections.abc import Callable
from typing import Any

from rewardsmith.errors import Unavailable
from rewardsmith.redaction import redact_message
from rewardsmith.user_code.outages import failure_of, wait_asked_by
from rewardsmith.user_code.time_limit import OutOfTime, OwnThread, await_within

Call = Callable[[], Any]
_CALLS_KEPT = 4


class ToolError(Exception):
    """A call has failed through the model's doing. The model is shown the message, and may try again."""


class Outage(Unavailable):
    """A user's code has raised what looks like a dead service. An address that the model made up looks the same."""


def call_users_code(name: str, function: Call, seconds: float, thread: OwnThread) -> Any:
    """Call a plain or async function. Raise Unavailable if a service is down, and ToolError for any other failure."""
    try:
        returned = thread.call(seconds, function)
        return await_within(seconds, returned) if inspect.iscoroutine(returned) else returned
    except OutOfTime:
        raise ToolError(f"{name} timed out after {seconds:g} s.") from None
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            raise
        said = redact_message(f"{type(error).__name__}: {as_text(error)}")
        if isinstance(error, Unavailable):
            raise Unavailable(f"{name} raised {said}") from None
        if failure_of(error) == "outage":
            raise Outage(f"{name} raised {said}") from error
        raise ToolError(said) from None


def as_text(value: Any) -> str:
    """Like `str`, but safe for a value that has no text, such as a number of 5,000 digits."""
    try:
        return str(value)
    except Exception as error:
        return f"(the {type(value).__name__} cannot be shown: {type(error).__name__})"


class SuccessfulCalls:
    """Keeps some successful calls of one function. Repeating them shows whether its service is down.

    The first few are kept beside the latest, because during an outage only calls that need no service return.
    """

    def __init__(self) -> None:
        self._calls: list[Call] = []

    def add(self, call: Call) -> None:
        self._calls = [*self._calls[: _CALLS_KEPT - 1], call]

    def blame(self, outage: Outage, failed_call: Call) -> Exception:
        """Return the error to raise for a call that met an outage: a ToolError if its own arguments are the cause."""
        if self._still_work() and _fails_again(failed_call):
            return ToolError(str(outage))
        return outage

    def _still_work(self) -> bool:
        try:
            for call in self._calls:
                call()
        except (ToolError, Unavailable):
            return False
        return bool(self._calls)


def _fails_again(call: Call) -> bool:
    """Repeat the failed call, in case the service is back. A rate limit proves nothing: our repeats may cause it."""
    try:
        call()
    except Outage as error:
        return not wait_asked_by(error)
    return False
