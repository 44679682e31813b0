"""Turn a stored gold into text. It may be a cell of any type, a chat, or a worked solution."""

import json
import math
import re
from functools import lru_cache
from typing import Any

from rewardsmith.answers.completion import is_messages, read_completion
from rewardsmith.answers.marks import find_marks
from rewardsmith.answers.notation import restore_backslashes
from rewardsmith.answers.selection import Selector
from rewardsmith.answers.values import find_values


def gold_text(stored: object) -> str:
    """Write a gold of any type as a model would write it. A mapping or a list becomes JSON."""
    stored = stored.tolist() if hasattr(stored, "tolist") else stored
    turns: Any = [stored] if isinstance(stored, dict) else stored
    is_chat = isinstance(turns, list) and is_messages(turns) and all("role" in turn for turn in turns)
    if is_chat and any(turn["role"] == "assistant" and turn.keys() & {"content", "tool_calls"} for turn in turns):
        return read_completion(turns).text.strip()
    if isinstance(stored, dict | list | tuple | bool):
        return json.dumps(stored, ensure_ascii=False, default=lambda part: getattr(part, "tolist", part.__str__)())
    return value_text(stored)


def value_text(stored: object) -> str:
    """Write a gold as a plain value. A list holds the parts of one answer, and a mapping gives the empty string."""
    match stored:
        case str():
            return stored.lstrip(" \r\n\xa0").rstrip()
        case None | dict():
            return ""
        case float():
            return str(stored) if math.isfinite(stored) else ""
        case list() | tuple() if is_messages(stored):
            return read_completion(stored).text
        case list() | tuple():
            return ", ".join(map(value_text, stored))
    return str(stored)


@lru_cache(maxsize=4096)
def stated_answer(gold: str) -> str:
    """Return the answer that a worked solution marks, or else the gold itself."""
    text = read_completion(restore_backslashes(gold)).answer_text or gold.strip()
    if not (marks := find_marks(text, finished=True)):
        return text
    if marked := Selector(find_values).marked(text, marks):
        return ", ".join(dict.fromkeys(marked.values))
    return marks[-1].claim.removesuffix(".")


def with_commas(printed_list: str) -> str:
    """Add the commas that numpy omits when it prints a list of strings, which Python would read as one string."""
    quoted = r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')(\s+(?=["']))?"""
    return re.sub(quoted, lambda item: item[1] + ("," if item[2] else ""), printed_list)
