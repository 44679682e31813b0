"""The user's files that the rewards run. A run keeps a copy of them, so that an edit does not go unnoticed."""

import ast
import hashlib
from collections.abc import Mapping

from rewardsmith.rewards.signal import Signal
from rewardsmith.rewards.sources import read_sources


def code_of_signal(signal: Signal) -> dict[str, str]:
    """The text of each file, under `REWARD/FILE.py`."""
    code: dict[str, str] = {}
    for name, entry in signal.entries.items():
        if first := entry.reward.code_file:
            code |= {f"{name}/{file}": source for file, source in read_sources(first).items()}
    return code


def edited_files(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Comments and layout do not count."""
    return [name for name in old if name in new and _meaning(old[name]) != _meaning(new[name])]


def digest_of(source: str) -> str:
    return hashlib.sha256(_meaning(source).encode(errors="replace")).hexdigest()[:12]


def _meaning(source: str) -> str:
    try:
        return ast.unparse(ast.parse(source))
    except (SyntaxError, ValueError):
        return source
