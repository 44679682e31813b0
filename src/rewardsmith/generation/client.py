"""The one HTTP client for models behind an OpenAI-compatible server, such as vLLM's.

    client = Client("http://localhost:8000/v1", api_key="")
    reply = client.post("completions", {"model": "demo", "prompt": "1 + 1 ="})

It tries again after a fault that may pass. A fault that lasts is an EndpointError, and never a completion.
"""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import openai
import tenacity

from rewardsmith.errors import EndpointBusyError, EndpointError, InputError, PromptRefusedError, PromptTooLongError
from rewardsmith.redaction import redact_message, remember_secrets
from rewardsmith.sandbox.retry import retry_after_s

T = TypeVar("T")

BACKOFF_S = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
_LONGEST_PAUSE_S = 120
_TIMEOUT_S = 1800
_CONNECT_S = 10
_ADDRESS = re.compile(r"(?P<host>https?://[^/\s]+)(?P<path>\S*?)(?:(?:/chat)?/completions)?/?")
_PLAIN_HEADERS = ("Accept", "Content-Type", "User-Agent")
_PASSING_STATUSES = {408, 409, 429, 500, 502, 503, 504}
_MODELS_OWN_ENDINGS = {"stop", "length", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence", "end_turn"}
_STARTING_STATUSES = {502, 503}
_TOO_LONG = re.compile(
    r"context.(?:length|size|window)|max(?:imum)?.model.len|(?:prompt|input) is too long|request too large",
    re.IGNORECASE,
)
_ADVICE = {
    401: "Set {key_variable} to the server's key.",
    403: "Set {key_variable} to the server's key.",
    404: "Check the address, and that the model has a name that the server knows.",
}


@dataclass(frozen=True)
class ClientOptions:
    backoff_s: Sequence[float] | None = None
    """The pause before each retry. Default: BACKOFF_S."""
    timeout_s: float | None = None
    """Seconds to wait for a reply, after which no retry starts either."""
    key_variable: str = "OPENAI_API_KEY"
    """Where the key came from, for messages."""
    returns_filtered: bool = False
    """Return a reply that a content filter ended, in place of trying again."""
    before_request: Callable[[], None] = lambda: None


class _PassingFault(Exception):
    """A request failed in a way that may pass. `wait_s` is how long the server asked us to wait."""

    def __init__(self, cause: str, wait_s: float = 0.0, is_busy: bool = False) -> None:
        super().__init__(cause)
        self.is_busy = is_busy
        self.wait_s = wait_s


class Client:
    """Threads may share one client."""

    def __init__(
        self, url: str, api_key: str = "", is_ours: bool = False, options: ClientOptions | None = None
    ) -> None:
        """A server that `is_ours` was started by us, and is reached without any proxy."""
        self._options = options or ClientOptions()
        remember_secrets({"url": url, "api_key": api_key})
        if not api_key.isascii():
            raise InputError(f"{self._options.key_variable} holds a character that is not ASCII. Copy the key again.")
        url, _, query = url.partition("?")
        address = _ADDRESS.fullmatch(url)
        if not address:
            raise InputError("--endpoint is not an http or https address. Write it like http://localhost:8000/v1.")
        self.url = address["host"] + (address["path"] or "/v1")
        self._refused_keys: set[str] = set()
        try:
            self._sdk = openai.OpenAI(
                base_url=self.url,
                default_query=dict(parse_qsl(query)),
                api_key=api_key or "none",
                timeout=openai.Timeout(self._options.timeout_s or _TIMEOUT_S, connect=_CONNECT_S),
                max_retries=0,  # Its own retries would not cover a reply that was aborted.
                http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_ours),
            )
        except Exception as error:  # The SDK passes on its HTTP library's error for a malformed address.
            raise InputError(redact_message(f"{self.url}: {error}")) from None
        # The SDK adds headers from OPENAI_* variables, which are not meant for whichever server this is.
        self._headers: dict[str, Any] = {
            name: openai.omit for name in self._sdk.default_headers if name not in _PLAIN_HEADERS
        }
        self._headers["Authorization"] = f"Bearer {api_key}" if api_key else openai.omit

    def post(self, path: str, request: Mapping[str, Any], extras: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Send a request for one completion, and return the reply. Any `extras` that the server refuses are dropped."""
        return self._with_retries(lambda: self._post_once(path, request, extras or {}))

    def models(self) -> list[dict[str, Any]]:
        """Return what the server says of each model that it serves. It is empty if the server keeps no such list."""
        return self._with_retries(self._models_once)

    def _with_retries(self, attempt: Callable[[], T]) -> T:
        backoff_s = self._options.backoff_s or BACKOFF_S
        out_of_time = tenacity.stop_after_delay(self._options.timeout_s or math.inf)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_PassingFault),
            stop=tenacity.stop_after_attempt(len(backoff_s) + 1) | out_of_time,
            wait=partial(_pause, backoff_s),
            reraise=True,
        )
        try:
            return retrying(attempt)
        except _PassingFault as fault:
            tries = retrying.statistics["attempt_number"]
            error = self.error(f"no completion after {tries} tries ({fault}). Check that the server is running.")
            raise (EndpointBusyError(str(error)) if fault.is_busy else error) from None

    def _models_once(self) -> list[dict[str, Any]]:
        try:
            text = self._sdk.get("models", cast_to=str, options={"headers": self._headers})
            return [entry for entry in json.loads(text)["data"] if isinstance(entry["id"], str)]
        except openai.APIConnectionError as error:
            raise _lost_connection(error) from None
        except openai.APIStatusError as error:
            if error.status_code in _STARTING_STATUSES:
                raise self._explain(error) from None
            return []
        except (ValueError, LookupError, TypeError):
            return []

    def error(self, message: str) -> EndpointError:
        return EndpointError(redact_message(f"{self.url}: {message}"))

    def _post_once(self, path: str, request: Mapping[str, Any], extras: Mapping[str, Any]) -> dict[str, Any]:
        offered = {key: value for key, value in extras.items() if key not in self._refused_keys and key not in request}
        self._options.before_request()
        try:
            text = self._sdk.post(path, body={**offered, **request}, cast_to=str, options={"headers": self._headers})
        except openai.APIConnectionError as error:
            raise _lost_connection(error) from None
        except openai.APIStatusError as error:
            refused = {key for key in offered if key in error.response.text}
            explained = self._explain(error)
            if error.status_code not in (400, 422) or not refused or isinstance(explained, PromptTooLongError):
                raise explained from None
            self._refused_keys |= refused
            return self._post_once(path, request, extras)
        return self._parse(text)

    def _explain(self, error: openai.APIStatusError) -> Exception:
        said = _excerpt(_message_of(error))
        if error.status_code in (400, 413, 422, 429) and _TOO_LONG.search(said):
            return PromptTooLongError(redact_message(said))
        cause = f"HTTP {error.status_code}: {said}"
        if error.status_code in _ADVICE:
            advice = _ADVICE[error.status_code].format(key_variable=self._options.key_variable)
            return self.error(f"{cause} {advice}")
        if error.status_code not in _PASSING_STATUSES:
            return PromptRefusedError(str(self.error(cause)))
        return _PassingFault(cause, retry_after_s(error.response.headers), is_busy=error.status_code == 429)

    def _parse(self, text: str) -> dict[str, Any]:
        try:
            reply: dict[str, Any] = json.loads(text)
            ending = reply["choices"][0]["finish_reason"]
        except (ValueError, LookupError, TypeError):
            raise self.error(f"the reply is not a completion: {text[:200]!r}. Check the address.") from None
        # A server that gives up half-way, or censors, still answers 200. That text is not the model's answer.
        is_wanted = self._options.returns_filtered and ending == "content_filter"
        if str(ending) not in _MODELS_OWN_ENDINGS and not is_wanted:
            raise _PassingFault(f"HTTP 200: {_excerpt(text)}")
        return reply


def _pause(backoff_s: Sequence[float], state: tenacity.RetryCallState) -> float:
    """Wait for the next step of the back-off, or for as long as the server asked."""
    assert state.outcome
    fault = state.outcome.exception()
    assert isinstance(fault, _PassingFault)
    backoff = backoff_s[min(state.attempt_number, len(backoff_s)) - 1]
    return min(max(backoff, fault.wait_s), _LONGEST_PAUSE_S)


def _lost_connection(error: openai.APIConnectionError) -> _PassingFault:
    cause = error.__cause__ or error
    return _PassingFault(f"{type(cause).__name__}: {cause}")


def _message_of(error: openai.APIStatusError) -> str:
    """Take the sentence out of an error's JSON, if it has one."""
    if isinstance(error.body, dict):
        return str(error.body.get("message") or error.body.get("detail") or error.response.text)
    return error.response.text


def _excerpt(text: str) -> str:
    return " ".join(text.split())[:300]
