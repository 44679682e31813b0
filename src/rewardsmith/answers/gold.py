"""Read a gold as data sets store it: a number, bare LaTeX, a word, or a worked solution that marks its result."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rewardsmith.answers.completion import is_messages, read_completion
from rewardsmith.answers.final import find_marked_answer
from rewardsmith.answers.notation import restore_backslashes, tidy
from rewardsmith.answers.numbers import Number, read_number
from rewardsmith.answers.prose import REACH
from rewardsmith.answers.values import PLAIN_NUMBER, find_values, has_prose
from rewardsmith.answers.words import plain_words, split_option

_PLACEHOLDERS = {"n/a", "nan", "null", "proof", "not found", "notfound"}
_CONDITION = re.compile(r"\b(?:or|and|only|for (?:all|some|any)\b.*|where\b.*)")


class UnusableGoldError(Exception):
    """The row holds nothing that an answer could be compared with."""


@dataclass(frozen=True)
class Gold:
    """A gold in each form that it has. "(B) 25" has all three."""

    latex: str = ""
    number: Number | None = None
    words: str = ""
    """A word, a short phrase or a choice letter."""


def read_gold(stored: object) -> Gold:
    return _read_gold_text(_as_text(stored))


def gold_text(stored: object) -> str:
    """A gold of any kind as a model would write it. A mapping or a list becomes JSON."""
    stored = stored.tolist() if hasattr(stored, "tolist") else stored
    turns: Any = [stored] if isinstance(stored, dict) else stored
    is_chat = isinstance(turns, list) and is_messages(turns) and all("role" in turn for turn in turns)
    if is_chat and any(turn["role"] == "assistant" and turn.keys() & {"content", "tool_calls"} for turn in turns):
        return read_completion(turns).text.strip()
    if isinstance(stored, dict | list | tuple | bool):
        return json.dumps(stored, ensure_ascii=False, default=lambda part: getattr(part, "tolist", part.__str__)())
    return _as_text(stored).strip()


def stated_answer(gold: str) -> str:
    """The answer that a worked solution marks, or else the gold itself."""
    solution = read_completion(gold)
    marked = find_marked_answer(solution.answer_text, finished=True)
    return (marked and marked.text) or solution.answer_text or gold


def spellings(stored: object) -> list[str]:
    """Ways to answer with a gold, plainest first: the answer that it states, that as LaTeX, and the whole of it."""
    if not (whole := gold_text(stored)):
        return []
    found = [whole] if PLAIN_NUMBER.fullmatch(whole) or whole.startswith("{") else [stated_answer(whole), whole]
    with suppress(UnusableGoldError):
        if (gold := read_gold(stored)).latex and not gold.number:
            found.insert(1, f"${gold.latex}$")
    return list(dict.fromkeys(found))


def _as_text(stored: object) -> str:
    match stored:
        case None:
            return ""
        case float():
            return str(stored) if math.isfinite(stored) else ""
        case list() | tuple() if is_messages(stored):
            return read_completion(stored).text
        case list() | tuple():
            return ", ".join(map(_as_text, stored))
        case dict():
            raise UnusableGoldError("the gold is a mapping, not a value")
    return str(stored)


@lru_cache(maxsize=4096)
def _read_gold_text(stored: str) -> Gold:
    text = restore_backslashes(stored).strip()
    if not text:
        raise UnusableGoldError("the row has no gold")
    if PLAIN_NUMBER.fullmatch(text) and len(text) <= REACH:
        return Gold(text, read_number(text))
    solution = read_completion(text)
    marked = solution.final_answer if solution.answer_blocks else find_marked_answer(solution.response, finished=True)
    if marked:
        text = ", ".join(dict.fromkeys(marked.values)) or marked.text
    if len(text) <= REACH and (words := plain_words(text)) not in _PLACEHOLDERS:
        letter, latex = split_option(tidy(text))
        if number := read_number(latex):
            return Gold(latex, number, letter)
        if not letter and _is_a_phrase(words, text):
            return Gold(latex if _is_also_mathematics(latex) else "", words=words)
        if _is_mathematics(latex if letter else text):
            return Gold(latex, words=letter)
        if letter:
            return Gold(words=letter)
    raise UnusableGoldError("the gold holds no answer: give a value, or a solution with \\boxed{} or ####")


def _is_a_phrase(words: str, text: str) -> bool:
    """A choice letter, or a few words, such as "right angle" or "June 20"."""
    if not re.fullmatch(r"[^\W\d_]+(?:[ '-][^\W\d_]+){0,3}|[^\W\d_]{3,} \d+", words) or re.search(r"[α-ω]", words):
        return False
    return not (words.count(" ") > 1 and text.endswith("."))


def _is_also_mathematics(latex: str) -> bool:
    """x, ab and a-b may be words or algebra, and "no solution" is the empty set. Capitals are choice letters."""
    letters = re.fullmatch(r"[A-Za-z]+(?:[ -]+[A-Za-z]+)*", latex)
    return bool(letters and not has_prose(latex) and not latex.isupper()) or latex == "\\emptyset"


def _is_mathematics(text: str) -> bool:
    """Values with at most a label or a unit each, as opposed to sentences that mention values."""
    if not has_prose(_CONDITION.sub("", text)):
        return bool(re.search(r"[^\W_]|[∞∅]", re.sub(r"\\text\s*\{[^\d{}]*\}", "", text)))
    values = find_values(text)
    words = len(re.findall(r"(?<![\\a-zA-Z])[A-Za-z]{3,}", _CONDITION.sub("", text)))
    labelled = re.match(r"\W*\d|[\w ]{1,30}[:=]", text)
    return bool(values and labelled) and words <= 2 * len(values) and "\n" not in text
