"""Find where a text points out its answer: in a box, after `####`, or in a statement such as "the answer is"."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rewardsmith.answers.languages import ANSWER_WORDS, IS

REACH = 4000
"""At most this many characters of prose are searched for an answer, which bounds the work per completion."""
MAX_CANDIDATES = 50
_STATEMENTS_READ = 10

_ASCII_WORDS = tuple(filter(str.isascii, ANSWER_WORDS))
_BOX_OR_BRACE = re.compile(
    r"(?P<box>\\(?:boxed|fbox|framebox)\s{0,9}\{)|\\boxed\ (?P<bare>-?\w+)|\\.|(?P<open>\{)|(?P<close>\})"
)
_STATEMENT = re.compile(
    rf"""
      (?:{"|".join(map(re.escape, ANSWER_WORDS))}) [*_"\ ]{{0,4}} (?:fina\w+\ |(?:to|for|of|in)\ [^.:\n]{{1,60}}?\ )?
      (?: (?P<verb>{IS}) (?!\ (?:indeed\ )?(?:correct|consistent|reasonable))
        | (?P<modal>(?:would|should|must|will)\ be\b) | [:=：】] | (?<=[*_r])$ )
    | (?<!\#)(?P<hashes>\#{{4}})(?!\#)
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_DISPLAY = r"(?s:\$\$.{0,999}?\$\$|\\\[.{0,999}?\\\]|\\begin.{0,999}?\\end|```.*?```)"
_SENTENCE = re.compile(rf"(?:{_DISPLAY}|\b(?:Mrs?|Ms|Dr|Rs)\.|.)*?(?:[.!?](?=[*_}}]*\s)|[。\n]|\Z)")
_PARAGRAPH = re.compile(rf"(?s:{_DISPLAY}|.)*?(?:\n\s*\n|(?<=\\\]|\$\$|``)\n|\Z)")
_HEADING = re.compile(r"(?:\d+[.)] *)?[^\W\d]{2}.*\n\s*\S")

MarkKind = Literal["box", "statement", "label", "modal"]
"""The last two are weak: a label ("Answer:") may head a solution, and a modal ("would be") may be hypothetical."""
_KIND_BY_GROUP: dict[str | None, MarkKind] = {"verb": "statement", "hashes": "statement", "modal": "modal"}


class Mark(NamedTuple):
    """A place where a text points out its answer, such as a box or "the answer is"."""

    claim: str
    """The text that is marked as the answer: a box's contents, or the rest of the sentence."""
    start: int
    end: int
    kind: MarkKind


def find_marks(text: str, finished: bool) -> list[Mark]:
    """Find a text's marks, in order. Where a statement and a box overlap, only the box counts."""
    boxes = _boxes(text)[-MAX_CANDIDATES:] if "box" in text else []
    marks = list(boxes)
    for start, end, kind in list(_statement_openings(text))[-_STATEMENTS_READ:]:
        rest = text[end : end + REACH]
        claim = rest.lstrip(" \t\r\n*_:：")
        lead = len(rest) - len(claim)
        if not claim.isdigit():
            # What starts on a line of its own may be a list or a grid.
            extent = (_PARAGRAPH if "\n" in rest[:lead] else _SENTENCE).match(claim)
            claim = extent[0] if extent else claim
        stop = end + lead + len(claim)
        # A cut-off "the answer is 4" may have been on its way to 42.
        is_complete = finished or stop < len(text) or claim.endswith("\n")
        if claim and is_complete and not any(box.start < stop and start < box.end for box in boxes):
            marks.append(Mark(claim.strip().removesuffix("!"), start, stop, kind))
    return sorted(marks, key=lambda mark: mark.start) if boxes else marks


def _statement_openings(text: str) -> Iterator[tuple[int, int, MarkKind]]:
    if "####" in text or any(map(text.lower().__contains__, _ASCII_WORDS if text.isascii() else ANSWER_WORDS)):
        for match in _STATEMENT.finditer(text):
            # `####` also starts a Markdown heading, which opens with words and has more text below it.
            if not (match["hashes"] and _HEADING.match(text[match.end() : match.end() + 200].lstrip(" *"))):
                yield *match.span(), _KIND_BY_GROUP.get(match.lastgroup, "label")
    last_line = text.rstrip().rfind("\n") + 1
    if last_line and text.startswith("A:", last_line):  # The reply to a "Q:".
        yield last_line, last_line + 2, "label"


def _boxes(text: str) -> list[Mark]:
    """Find the innermost closed boxes that are not empty."""
    boxes: list[Mark] = []
    open_braces: list[int | None] = []  # Where each open box starts, or None for another brace.
    for token in _BOX_OR_BRACE.finditer(text):
        if token.lastgroup == "bare":
            boxes.append(Mark(token["bare"], *token.span(), "box"))
        elif token.lastgroup in ("box", "open"):
            open_braces.append(token.start() if token.lastgroup == "box" else None)
        elif token.lastgroup == "close" and open_braces:
            start = open_braces.pop()
            if start is not None and not (boxes and boxes[-1].start > start):
                inside = text[text.index("{", start) + 1 : token.start()]
                boxes.append(Mark(inside.strip(" \t\r\n"), start, token.end(), "box"))
    return [box for box in boxes if box.claim]
