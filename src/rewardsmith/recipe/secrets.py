"""The keys of a recipe whose values must reach no log or run folder."""

import re
from typing import Any

_SECRET = re.compile(
    r"(?!(?:.*_)?(?:[be]os|pad|unk|sep|cls|mask|stop|start|end|think|answer|per)_token$)(?:.*[_-])?"
    r"(?:token|(?:api|secret|access|private)[_-]?key|secret|password|authorization|credentials?)",
    re.IGNORECASE,
)


def secrets_in(value: Any) -> list[str]:
    if not isinstance(value, dict):
        return [secret for item in value for secret in secrets_in(item)] if isinstance(value, list) else []
    own = [item for key, item in value.items() if _SECRET.fullmatch(key) and isinstance(item, str) and item]
    return own + secrets_in(list(value.values()))


def without_secrets(value: Any) -> Any:
    if not isinstance(value, dict):
        return list(map(without_secrets, value)) if isinstance(value, list) else value
    return {key: without_secrets(item) for key, item in value.items() if not _SECRET.fullmatch(key)}
