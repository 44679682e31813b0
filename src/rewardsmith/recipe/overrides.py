"""Parse the `--key value` arguments that change a recipe from the command line."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rewardsmith.errors import InputError
from rewardsmith.options import Scalar
from rewardsmith.recipe.yaml_parser import NULL_SPELLINGS, parse_yaml

_OPTION = re.compile(r"--(?P<key>\w[\w.-]*)(?:=(?P<value>.*))?", re.DOTALL)
_IN_BRACKETS = re.compile(r"\[.*\]|\{.*\}", re.DOTALL)


def parse_overrides(words: Sequence[str]) -> list[tuple[str, Any]]:
    """Return each dotted key with its value. A key with no value is true, and one with several gets a list."""
    overrides = []
    for key, texts in _group_by_key(words):
        values = [_parse_value(text) for text in texts or ["true"]]
        value = values if len(values) > 1 else values[0]
        overrides.append((key, value))
    return overrides


def _group_by_key(words: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Pair each `--key` with the words that follow it. Hyphens become underscores, up to the key's first dot."""
    groups: list[tuple[str, list[str]]] = []
    for word in words:
        option = _OPTION.fullmatch(word)
        if option:
            first, dot, rest = option["key"].partition(".")
            texts = [] if option["value"] is None else [option["value"]]
            groups.append((first.replace("-", "_") + dot + rest, texts))
        elif groups:
            _, latest_texts = groups[-1]
            latest_texts.append(word)
        else:
            raise InputError(f"unexpected argument {word!r}. Write an override as --key value.")
    return groups


def _parse_value(text: str) -> Any:
    if _IN_BRACKETS.fullmatch(text):
        with suppress(InputError):  # Then it is text in brackets, and an option that needs a list will say so.
            return parse_yaml(text, "override", None)
    if text in (*NULL_SPELLINGS, "None"):
        return None
    return Scalar(text)
