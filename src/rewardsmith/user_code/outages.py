"""Tell from an exception that a service is down or slow, without importing the client library that raised it."""

from typing import Literal

from rewardsmith.errors import Unavailable
from rewardsmith.sandbox.retry import retry_after_s

# Each is the name of a class, or of one of its bases, in the standard library, requests, urllib3, httpx, aiohttp, or
# an SDK that is built as OpenAI's is.
_NOT_CONNECTED = {
    "APIConnectionError", "ClientConnectionError", "ClientPayloadError", "ChunkedEncodingError", "ConnectionError",
    "IncompleteRead", "NetworkError", "ProxyError", "RemoteProtocolError", "gaierror",
}  # fmt: skip
_NEVER_SENT = {"ConnectTimeout", "ConnectTimeoutError", "ConnectionTimeoutError", "PoolTimeout"}
_TIMED_OUT = {"APITimeoutError", "Timeout", "TimeoutError", "TimeoutException"}
_BUSY_STATUSES = (429, 502, 503, 504)
_LONGEST_WAIT_S = 60.0


def failure_of(error: BaseException) -> Literal["error", "time-out", "outage"]:
    """Classify the error that a function raised. Its causes count too, since a library may wrap the original."""
    # A broken pipe is a ConnectionError too, but a completion that is run as a program can cause one.
    chain = [link for link in _with_causes(error) if not isinstance(link, BrokenPipeError)]
    kinds = {kind.__name__ for link in chain for kind in type(link).__mro__}
    is_unavailable = any(isinstance(link, Unavailable) or _status(link) in _BUSY_STATUSES for link in chain)
    if is_unavailable or kinds & _NEVER_SENT:
        return "outage"
    if kinds & _TIMED_OUT:
        return "time-out"
    if kinds & _NOT_CONNECTED:
        return "outage"
    return "error"


def wait_asked_by(error: BaseException) -> float:
    """Return the seconds to wait after the status 429, and 0 after any other error."""
    for link in _with_causes(error):
        if _status(link) == 429:
            headers = getattr(getattr(link, "response", link), "headers", None) or {}
            return min(max(retry_after_s(headers), 1.0), _LONGEST_WAIT_S)
    return 0.0


def _with_causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    for link in chain:  # The list grows as causes are found.
        # urllib keeps the cause as its `reason`, and a task group keeps several.
        causes = [link.__cause__ or link.__context__, getattr(link, "reason", None)]
        if isinstance(link, BaseExceptionGroup):
            causes += link.exceptions
        chain += [cause for cause in causes if isinstance(cause, BaseException) and cause not in chain]
    return chain


def _status(error: BaseException) -> object:
    """Return the HTTP status that the error carries, or None."""
    response = getattr(error, "response", None)
    return getattr(response, "status_code", None) or getattr(error, "status", None)
