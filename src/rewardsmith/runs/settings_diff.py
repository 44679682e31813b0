"""Compare two sets of nested settings, such as recipes, key by dotted key."""

from collections.abc import Iterator, Mapping
from typing import Any


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, str]:
    """Return each dotted key that differs, with its change in words."""
    old = dict(flatten(first))
    new = dict(flatten(second))
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    return {key: f"{key} ({old.get(key)!r:.60} -> {new.get(key)!r:.60})" for key in changed}


def flatten(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each setting with its dotted key, such as datasets.0.name. A list that holds no mapping is one setting."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from flatten(item, f"{key}.{name}" if key else name)
    else:
        yield key, value
