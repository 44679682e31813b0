"""A mention is a span of text that names a possible answer. These functions read the words around one."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from rewardsmith.answers.languages import AND, HEDGE, LETTER, NOT, OR

SENTENCE_END = re.compile(r"[.!?](?=[*_]*(?:\s|$))|[。！？\n]")
WORD = re.compile(rf"(?<!\\)\b{LETTER}{{2,}}|[\u0e00-\u0eff\u3040-\u9fff]{{1,2}}")
MARKUP = r"(?>```\w*|[\s*_$`\"'“”(){}\[\]~≈]|\\[()\[\],; ]|\\(?:q?quad|text\w*))"
NEAR = 120
"""Only this many characters on either side of a mention can affect how it is read."""

_DENIED_BEFORE = re.compile(
    rf"(?i){NOT}(?: (?:be|equal|to|an?|option|run|\w+ly))*{MARKUP}*$"
    r"|\bno $|\b(?:if|whether|doubt|\w*n[o']t think|wrong|incorrect)(?: that)?(?: the)? (?:answer[^.,;\n]*)?$"
)
_DENIED_AFTER = re.compile(rf"{MARKUP}{{0,9}}(?:is (?:wrong|incorrect|not (?:right|correct))\b|[❌✗]|项?错)")
_PRAISED = re.compile(rf"{MARKUP}{{0,9}}(?:is (?:correct|the (?:\w+ )?(?:answer|option|choice))\b|✅|项?正确)")
_SECOND_GUESS = re.compile(
    r"(?i)\b(?:(?:could|might|may) (?:also|instead) be|(?:though|although|but) (?:possibly|maybe|perhaps)) "
)
_NEXT_WORD = re.compile(rf" (?!{OR}|{AND}){LETTER}+")
_LIST_JOINT = re.compile(rf"(?i)(?:\n\d[.)]|{MARKUP}|[.,;/|&、，；•-]|{AND})*+")


class Mention(NamedTuple):
    text: str
    start: int
    end: int


Finder = Callable[[str], list[Mention]]
"""A finder lists a text's mentions of one kind, such as numbers or choice letters, in order."""


def is_denied(text: str, start: int, end: int) -> bool:
    """Return whether the words around a span reject it, as in "not 5" or "5 is wrong"."""
    before = text[max(0, start - 40) : start]
    return bool((not before.endswith("\n") and _DENIED_BEFORE.search(before)) or _DENIED_AFTER.match(text, end))


def is_in_a_question(text: str, mention: Mention) -> bool:
    end = SENTENCE_END.search(text, mention.end, mention.end + 2 * NEAR)
    return end is not None and end[0] in "?？"


def is_emphasized(text: str, mention: Mention) -> bool:
    """Return whether a mention is bold, fenced or called correct, or opens the text as in "Yes, because"."""
    before, after = text[: mention.start], text[mention.end : mention.end + NEAR]
    line = before.rpartition("\n")[2]
    is_bold = line.count("**") % 2 and re.search(r"(?<!^[-*•] )\*\*(?:Option )?\W?$", line[-20:].lstrip())
    is_fenced = re.search(r"```\w*\n$", before[-20:]) and after.lstrip().startswith("```")
    opens = not before.strip(" \n*($") and "=" not in mention.text and re.match(r"[*$]*(?:[).,:!]|\s*\n\n| -)", after)
    return bool(is_bold or is_fenced or opens or _PRAISED.match(after))


def with_alternatives(text: str, mentions: Sequence[Mention], main: Mention) -> Sequence[Mention]:
    """Return the main mention together with its neighbours that are offered as alternatives, as in "3, 4 or 5"."""
    first = last = mentions.index(main)
    while first > 0 and are_alternatives(text, mentions[first - 1], mentions[first]):
        first -= 1
    while last + 1 < len(mentions) and are_alternatives(text, mentions[last], mentions[last + 1]):
        last += 1
    return mentions[first : last + 1]


def are_alternatives(text: str, left: Mention, right: Mention) -> bool:
    gap = text[left.end : right.start]
    if len(gap) > NEAR:
        return False
    if HEDGE.search(gap) or (gap == " to " and left.start == 0):
        return not may_be_the_same(left.text, right.text)
    if gap.count("\n") == 1 and _starts_a_line(text, left) and _starts_a_line(text, right):
        return "=" not in left.text + right.text  # A list, unless these are the lines of a calculation.
    unit = _NEXT_WORD.match(text, right.end, right.end + NEAR)
    if (unit and gap.startswith(",")) or re.search(r" [-/*] |^[^),]*\(", gap + right.text[:1]):
        return False  # "On day 3, 18 birds remain", a calculation, or an aside.
    is_one_sentence = not SENTENCE_END.search(gap) or (not WORD.search(text) and "=" not in text)
    return is_one_sentence and bool(_LIST_JOINT.fullmatch(gap.removeprefix(unit[0] if unit else "")))


def second_guesses(text: str, find: Finder) -> list[str]:
    """Return what a text adds to its answer with words such as "it might also be"."""
    guesses = []
    for hedge in islice(_SECOND_GUESS.finditer(text), 10):
        guesses += [mention.text for mention in find(text[hedge.end() : hedge.end() + NEAR]) if mention.start < 8]
    return guesses


def may_be_the_same(first: str, second: str) -> bool:
    """Return whether two mentions may be one answer said twice: a fraction and a decimal, or minutes and hours."""
    units = [set(WORD.findall(text)) for text in (first, second) if text[:1].isdigit()]
    exact = [text for text in (first, second) if re.search(r"/|\\frac|\\sqrt|\\pi", text)]
    is_rounded = len(exact) == 1 and re.search(r"\d\.\d", first + second)
    return bool(is_rounded) or (len(units) == 2 and all(units) and not units[0] & units[1])


def blank(match: re.Match[str]) -> str:
    """Replace a match by spaces, for a `re.sub` that must not shift positions."""
    return " " * len(match[0])


def _starts_a_line(text: str, mention: Mention) -> bool:
    line = text[: mention.start].rpartition("\n")[2]
    has_a_stop = re.match(r"[*$]*(?:[).:]|\s*\n|\s*$)", text[mention.end : mention.end + NEAR])
    return bool(has_a_stop and re.fullmatch(rf"(?:\d+[.)] |[-•] )?{MARKUP}*", line))
