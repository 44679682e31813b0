"""Read just enough of SQL to find the query in an answer, and the ORDER BY of a gold's outer query."""

import json
import re
from contextlib import suppress

from rewardsmith.answers.code_blocks import code_blocks
from rewardsmith.answers.completion import Completion

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))|'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|[();]|\b(?:order|limit)\b""",
    re.DOTALL | re.IGNORECASE,
)
_START = re.compile(r"\bselect\s|\bwith\s+(?:recursive\s+)?\w+\s*(?:\([^()]*\)\s*)?as\s*\(", re.IGNORECASE)
_START_OF_A_LINE = re.compile(rf"(?im)(?:^[ \t]*|(?<=`)|(?<=: ))(?:{_START.pattern})")
_PROSE = re.compile(r"\n\s*\n(?:This|That|The|It|Here|Note|Explanation|I|We|You)\b")
_WRAPPED = re.compile(
    r'(?i)"(?:sql|query)": *(?P<json>"(?:[^"\\]|\\.)*")'
    r"|\\boxed\{([^{}]*)\}|\*\*([^\n]+?)\*\*|```(?:sql )?([^\n`]+)```"
)
_IN_TAGS = re.compile(r"(?s)<(sql|solution)>((?:(?!<\1>).)*?)</\1>")


def query_in(completion: Completion) -> str:
    """Return the last fenced query of the answer or, with no fence, all from the first SELECT on. It may be empty."""
    if len(completion.answer_blocks) > 1:
        return ""
    text = completion.answer_blocks[0] if completion.answer_blocks else completion.plain_response
    text = _without_a_wrapper(text)
    blocks = [block.code for block in code_blocks(text) if block.language in ("sql", "sqlite", "")]
    marked = [code for code in blocks or [found[2] for found in _IN_TAGS.finditer(text)] if _START.search(code)]
    if marked or blocks:
        return (marked or blocks)[-1].strip()
    start = _START_OF_A_LINE.search(text) or _START.search(text)
    if not start or not (completion.finished or completion.answer_blocks):
        return ""
    before, query = text[: start.start()], text[start.start() :]
    if before.rstrip().endswith((";", "(")):
        return text.strip()  # It is one of several statements, or a part of one.
    if before.endswith("`"):
        query = query.partition("`")[0]
    return _without_an_explanation(query).strip()


def _without_a_wrapper(text: str) -> str:
    """Take a query out of a JSON object, a box, bold type or a fence of one line."""
    if "```sql\n" in text:
        return text
    for wrapped in reversed(list(_WRAPPED.finditer(text))):
        query = wrapped[wrapped.lastindex or 0]
        with suppress(ValueError):
            query = json.loads(query) if wrapped["json"] else query
        if _START.match(query.strip()) and re.search(r"(?i)\bfrom\b", query):
            return query
    return text


def _without_an_explanation(text: str) -> str:
    """Cut off prose after a semicolon or an empty line. A second query is kept, so that SQLite refuses both."""
    ends = [token.end() for token in _TOKEN.finditer(text) if token[0] == ";"]
    ends += [prose.start() for prose in _PROSE.finditer(text)]
    end = min(ends, default=len(text))
    return text if _START_OF_A_LINE.search(text[end:]) else text[:end]


def end_of_outer_order(query: str) -> int | None:
    """Return where the terms of the outer query's ORDER BY end, or None if it has none."""
    if "order" not in query.lower():
        return None
    depth, is_ordered = 0, False
    for token in _TOKEN.finditer(query):
        word = token[0].lower()
        depth += (word == "(") - (word == ")")
        if depth == 0 and word == "order":
            is_ordered = True
        elif depth == 0 and word in ("limit", ";") and is_ordered:
            return token.start()
    return len(query) if is_ordered else None


def has_an_outer_limit(query: str) -> bool:
    """Return whether the outer query has an ORDER BY that is followed by a LIMIT."""
    end = end_of_outer_order(query)
    return end is not None and query[end : end + 5].lower() == "limit"


def with_ties_broken(query: str, columns: int, direction: str) -> str:
    """Return an ordered query, further ordered by each of its columns."""
    end = end_of_outer_order(query)
    terms = "".join(f", {column} {direction}" for column in range(1, columns + 1))
    return f"{query[:end]}\n{terms} {query[end:]}"
