"""Read and compare the user's files that rewards, tools and environments run. A run keeps copies of them."""

import ast
import hashlib
from collections.abc import Mapping, Sequence

from rewardsmith.environments.options import Setup
from rewardsmith.rewards.signal import Signal
from rewardsmith.user_code.loading import function_file
from rewardsmith.user_code.sources import read_sources


def code_of_signal(signal: Signal) -> dict[str, str]:
    """Return the text of each file that a reward runs, under the key `REWARD/FILE.py`."""
    code: dict[str, str] = {}
    for name, entry in signal.entries.items():
        if entry.reward.code_file:
            for file, source in read_sources(entry.reward.code_file).items():
                code[f"{name}/{file}"] = source
    return code


def code_of_setups(setups: Sequence[Setup]) -> dict[str, str]:
    """Return the text of each file of a tool or an environment, under a key such as `0.tools.search/FILE.py`."""
    code: dict[str, str] = {}
    for number, setup in enumerate(setups):
        for key, reference in setup.references.items():
            path = function_file(reference)
            for file, source in (read_sources(path) if path else {}).items():
                code[f"{number}.{key}/{file}"] = source
    return code


def edited_files(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Return the files whose code differs between the two. Comments and formatting do not count."""
    return [name for name in old if name in new and _normalize(old[name]) != _normalize(new[name])]


def digest_of(source: str) -> str:
    """Return a short hash, which comments and formatting do not change."""
    return hashlib.sha256(_normalize(source).encode(errors="replace")).hexdigest()[:12]


def _normalize(source: str) -> str:
    """Return Python source without its comments and formatting, and any other text as it is."""
    try:
        return ast.unparse(ast.parse(source))
    except (SyntaxError, ValueError):
        return source
