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
_AUTHORIZATION_VALUE = re.compile(r"(?i)^(?:bearer|basic|token) +(\S+)")
_REDACTED_PART = re.compile(rf"://\S*{MARK}|={MARK}")
_SHORTEST = 4
"""A shorter value is not remembered as a secret."""

_known: frozenset[str] = frozenset()
"""Every spelling of the secrets seen so far. It is replaced, never changed, because other threads may be reading it."""


def is_secret(name: object, value: object) -> bool:
    """Return whether a value is a secret, going by the last two words of the name that it stands under."""
    if value is None or isinstance(value, bool):
        return False
    before, last = _last_two_words(str(name))
    if last == "token":
        return before not in _BEFORE_A_PLAIN_TOKEN
    if last in ("pass", "pat", "pwd"):
        return name != "PWD" and isinstance(value, str)  # PWD is the working folder.
    if last in ("key", "keys"):
        if before in _BEFORE_A_SECRET_KEY:
            return True
        return before not in _BEFORE_A_PLAIN_KEY and isinstance(value, str) and not _FIELD_NAME.fullmatch(value)
    return last in _SECRET_WORDS


def remember_secrets(settings: Any) -> None:
    """Note the secrets in nested settings, so that their values are redacted from here on."""
    global _known
    for secret in _secrets_in(settings):
        if len(secret) >= _SHORTEST and secret.lower() not in ("true", "false", "none", "null", MARK):
            # A secret may turn up as it is, with other URL quoting, or escaped inside a repr.
            _known |= {secret, unquote(secret), quote(secret, safe=""), repr(secret)[1:-1]}


def remember_environment() -> None:
    """Note the secrets in the environment's variables."""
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
    if isinstance(value, str):
        redacted = _redact_urls(redact_text(value))
        return value if redacted == value else redacted  # A subclass of str keeps its type.
    return value


def redacted_keys(value: Any, key: str = "") -> Iterator[str]:
    """Yield the dotted keys of settings whose URL or connection string has lost its secret."""
    if isinstance(value, Mapping | list):
        children = value.items() if isinstance(value, Mapping) else enumerate(value)
        for name, item in children:
            dotted_key = f"{key}.{name}" if key else str(name)
            yield from redacted_keys(item, dotted_key)
    elif isinstance(value, str) and _REDACTED_PART.search(value):
        yield key


def _last_two_words(name: str) -> tuple[str, str]:
    """Split a name such as HF_TOKEN or apiKey into lowercase words. A word that it lacks is empty."""
    *_, before, last = ["", "", *_WORD.findall(name)]
    return before.lower(), last.lower()


def _secrets_in(value: Any, is_under_a_secret_name: bool = False) -> Iterator[str]:
    """Yield each text that stands under a secret's name, and each secret inside a URL or a connection string."""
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
            yield from _AUTHORIZATION_VALUE.findall(value)


def _is_secret_parameter(name: str, value: str) -> bool:
    return name.lower() in ("key", "sig") or name.lower().endswith("signature") or is_secret(name, value)


def _is_distinctive(secret: str) -> bool:
    """Return whether a secret is too long to turn up in ordinary text by chance."""
    is_word_or_number = secret.replace("_", "").isalpha() or secret.replace(".", "").isdigit()
    shortest = 12 if is_word_or_number else 6
    return len(secret) >= shortest


def _replace(text: str, secrets: Collection[str]) -> str:
    """Put the mark in place of each secret.

    Longer secrets go first, since one may hold another. Marks are set aside, since they may hold one, such as `secret`.
    """
    pieces = text.split(MARK)
    for secret in sorted(secrets, key=len, reverse=True):
        pieces = [part for piece in pieces for part in piece.split(secret)]
    return MARK.join(pieces)


def _redact_urls(text: str) -> str:
    """Redact the passwords, tokens and secret parameters of URLs, whether or not they are known."""
    text = _URL_PASSWORD.sub(rf"\1{MARK}", text)
    text = _URL_TOKEN.sub(MARK, text)
    return _URL_PARAMETER.sub(_redact_parameter, text)


def _redact_parameter(parameter: re.Match[str]) -> str:
    name, value = parameter.groups()
    if _is_secret_parameter(name, value):
        return f"{name}={MARK}"
    return parameter[0]
