"""Keep secrets out of all that we write or print.

A secret is recognized once, by where it stands: under a telling name in a recipe, in the environment or in a reward's
file, or inside a URL. From then on its value is replaced wherever it turns up.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

MARK = "<secret>"

_SECRET_WORDS = {
    "apikey", "auth", "authorization", "bearer", "cookie", "credential", "credentials", "dsn", "passphrase", "passwd",
    "password", "pgpassword", "secret",
}  # fmt: skip
# A `token` may be a piece of text, and a `key` the name of a field. The word before it tells which.
_BEFORE_A_PLAIN_TOKEN = {
    "answer", "begin", "bos", "close", "cls", "end", "eos", "eot", "implicit", "mask", "max", "min", "open", "pad",
    "per", "sep", "special", "start", "stop", "think", "unk",
}  # fmt: skip
_BEFORE_A_PLAIN_KEY = {
    "answer", "cache", "column", "field", "gold", "group", "id", "input", "label", "metric", "output", "primary",
    "prompt", "public", "question", "reward", "score", "solution", "sort", "target", "task", "text",
}  # fmt: skip
_BEFORE_A_SECRET_KEY = {
    "access", "anthropic", "api", "app", "auth", "aws", "azure", "client", "gemini", "google", "hf", "judge", "license",
    "master", "openai", "private", "secret", "service", "signing", "subscription", "wandb",
}  # fmt: skip
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_FIELD_NAME = re.compile(r"[A-Za-z_.]{1,20}\d?")
_URL_PASSWORD = re.compile(r"(?<=://)([^\s/:@]*:)([^\s/]+)(?=@)")
_URL_TOKEN = re.compile(r"(?<=://)([\w-]{20,})(?=@)")
_URL_PARAMETER = re.compile(r"(?<=[?&;])([\w.-]{1,40})=([^\s&;#'\"]+)")
_CONNECTION_PASSWORD = re.compile(r"(?i)\b(?:password|pwd)=([^\s;&'\"{}]+)")
_REDACTED_PART = re.compile(rf"://\S*{MARK}|={MARK}")
_SHORTEST = 4

_known: frozenset[str] = frozenset()
"""It is replaced, never changed, because other threads may be reading it."""


def is_secret(name: object, value: object) -> bool:
    """Whether a value is a secret, judging by the name that it stands under."""
    if value is None or isinstance(value, bool):
        return False
    before, last = ["", "", *_WORD.findall(str(name))][-2:]
    before, last = before.lower(), last.lower()
    if last == "token":
        return before not in _BEFORE_A_PLAIN_TOKEN
    if last in ("pass", "pat", "pwd"):
        return name != "PWD" and isinstance(value, str)  # That one is the working folder.
    if last in ("key", "keys") and before not in _BEFORE_A_SECRET_KEY:
        return before not in _BEFORE_A_PLAIN_KEY and isinstance(value, str) and not _FIELD_NAME.fullmatch(value)
    return last in ("key", "keys") or last in _SECRET_WORDS


def remember_secrets(settings: Any) -> None:
    """Note the secrets in nested settings, so that their values are redacted from here on."""
    global _known
    for secret in _secrets_in(settings):
        if len(secret) >= _SHORTEST and secret.lower() not in ("true", "false", "none", "null", MARK):
            _known |= {secret, unquote(secret), quote(secret, safe=""), repr(secret)[1:-1]}


def remember_environment() -> None:
    remember_secrets(dict(os.environ))


def redact_message(text: str) -> str:
    """Redact an error or a reason: every known secret, and whatever stands where a URL keeps one."""
    return _redact_urls(_replace(text, _known))


def redact_text(text: str) -> str:
    """Redact a prompt or a completion.

    A secret that could be an ordinary word or number stays. Replacing it would falsify the data, and give it away too.
    """
    return _replace(text, [secret for secret in _known if secret in text and _is_distinctive(secret)])


def redact_data(value: Any) -> Any:
    """Redact each text in a record."""
    if isinstance(value, str):
        return redact_text(value)
    if isinstance(value, Mapping):
        return {key: redact_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_data(item) for item in value]
    return value


def redact_settings(value: Any) -> Any:
    """Return nested settings without the keys that hold a secret, and with secrets within other values redacted."""
    if isinstance(value, Mapping):
        return {key: redact_settings(item) for key, item in value.items() if not is_secret(key, item)}
    if isinstance(value, list):
        return [redact_settings(item) for item in value]
    return _redact_urls(redact_text(value)) if type(value) is str else value


def redacted_keys(value: Any, key: str = "") -> Iterator[str]:
    """The dotted keys of settings whose URL or connection string has lost its secret."""
    if isinstance(value, Mapping | list):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from redacted_keys(item, f"{key}.{name}" if key else str(name))
    elif isinstance(value, str) and _REDACTED_PART.search(value):
        yield key


def _secrets_in(value: Any, is_under_a_secret_name: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets_in(item, is_under_a_secret_name or is_secret(name, item))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets_in(item, is_under_a_secret_name)
    elif isinstance(value, str):
        yield from (password for _, password in _URL_PASSWORD.findall(value))
        yield from _URL_TOKEN.findall(value)
        yield from (given for name, given in _URL_PARAMETER.findall(value) if _is_secret_parameter(name, given))
        yield from _CONNECTION_PASSWORD.findall(value)
        if is_under_a_secret_name:
            yield value.strip()
            yield from re.findall(r"(?i)^(?:bearer|basic|token) +(\S+)", value)


def _is_secret_parameter(name: str, value: str) -> bool:
    return name.lower() in ("key", "sig") or name.lower().endswith("signature") or is_secret(name, value)


def _is_distinctive(secret: str) -> bool:
    is_word_or_number = secret.replace("_", "").isalpha() or secret.replace(".", "").isdigit()
    return len(secret) >= (12 if is_word_or_number else 6)


def _replace(text: str, secrets: Collection[str]) -> str:
    """Longer secrets go first, since one may hold another. The mark itself may hold one too, such as `secret`."""
    pieces = text.split(MARK)
    for secret in sorted(secrets, key=len, reverse=True):
        pieces = [part for piece in pieces for part in piece.split(secret)]
    return MARK.join(pieces)


def _redact_urls(text: str) -> str:
    def parameter(found: re.Match[str]) -> str:
        return f"{found[1]}={MARK}" if _is_secret_parameter(found[1], found[2]) else found[0]

    text = _URL_PASSWORD.sub(rf"\1{MARK}", text)
    text = _URL_TOKEN.sub(MARK, text)
    return _URL_PARAMETER.sub(parameter, text)
