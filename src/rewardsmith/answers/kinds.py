"""Classify a gold as a number, a formula, a date, a choice and so on. What is not clearly anything else is text."""

import calendar
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from rewardsmith.answers.evidence import Evidence
from rewardsmith.answers.gold import gold_text, stated_answer, value_text
from rewardsmith.answers.literals import BASED, DATE, HAS_LETTERS_FOR_DIGITS, TIME
from rewardsmith.answers.marks import REACH
from rewardsmith.answers.notation import tidy, without_text_commands
from rewardsmith.answers.numbers import read_number
from rewardsmith.answers.phrases import plain_text
from rewardsmith.answers.values import find_values, has_prose

GoldKind = Literal["number", "based", "date", "time", "choice", "label", "text", "mathematics", "unusable"]

_NO_ANSWER = "the gold holds no answer: give a value, or a solution with \\boxed{} or ####"
_PLACEHOLDER = re.compile(r"#?n/a|nan|null|proof|not ?found|\?+|#(?:div/0|value|ref|name|num)[!?]?")
_LETTERED = re.compile(r"(?:\(([A-Z])\)|([A-J])[.:)](?= |$)|\(([a-j])\)$|([A-J])$) ?(.*)")
_SEVERAL_LETTERS = re.compile(r"(?=..)A?B?C?D?E?F?G?|[A-J](?:, ?[A-J])+")
_USUAL_LABELS = (("yes", "no"), ("true", "false"), tuple(day.lower() for day in calendar.day_name))
_CODE = re.compile(
    r"""\w*[A-Za-z]\d\w*(?<!e\d)            # 3A7, E3
    | \d+\ ?R\ ?\d+ | \d+(?:[-.]\d+)+ | 0\d{3,}  # A remainder, a score or a version, and digits that are no number
    | [-\d.]+(?:\s+[-\d.]+)+                # A row of numbers, or a grid
    | [\d\ ()]+(?:[-+*/][\d\ ()]+){3,}      # A way to reach a target, whose value is not in question
    | .*(?:["#@]|(?<!\w)').*""",
    re.VERBOSE | re.DOTALL,
)
_PROSE_WORDS = re.compile(r"(?<![\w\\{])[^\W\d_]{2,}\b|[\u3040-\u9fff]{2}")
_CONDITION = re.compile(r"\b(?:or|and|only|for (?:all|some|any)\b.*|where\b.*)")
_ASKS_FOR_TEXT = re.compile(r"(?i)\b(?:sentence|text|message|string|words?|letters|spell)\b")
_ASKS_FOR_AN_ORDER = re.compile(r"(?i)\bsort\b|\b(?:\w+scending|\w+creasing|that|this) order|\bin order(?! to| for)")


@dataclass(frozen=True)
class Gold:
    """A gold that has been classified, with all that is needed to compare an answer with it."""

    kind: GoldKind
    text: str
    """Tidied LaTeX for numbers and mathematics, a choice's letters, and for an unusable gold the reason."""
    evidence: Evidence
    labels: tuple[str, ...] = ()
    """The options that a choice or a label is chosen from."""
    is_ordered: bool = False
    """Whether the parts of a list must come in the gold's order."""
    option: str = ""
    """The text after a choice's letter, such as the 12 of "C. 12". It is a right answer too."""
    written: str = ""
    """A number or a formula as the data set writes it, before it is tidied."""


def read_gold(stored: object, evidence: Evidence = Evidence()) -> Gold:  # noqa: B008
    if isinstance(stored, dict):
        return Gold("unusable", "the gold is a mapping, not a value", evidence)
    return _classify(value_text(stored), evidence)


def spellings(stored: object) -> list[str]:
    """List right answers for a gold, plainest first: the answer that it states, that as LaTeX, and its whole text."""
    whole = gold_text(stored)
    if not whole or whole.startswith("{"):
        return [whole] if whole else []
    gold = read_gold(stored)
    as_latex = [f"${gold.text}$"] if gold.kind == "mathematics" else []
    return list(dict.fromkeys([stated_answer(whole), *as_latex, whole]))


@lru_cache(maxsize=4096)
def _classify(stored: str, evidence: Evidence) -> Gold:
    text = stated_answer(stored)
    if not text:
        return Gold("unusable", "the row has no gold", evidence)
    if text.isdecimal() and text.isascii() and text[0] != "0" and len(text) <= REACH:
        return Gold("number", text, evidence)
    if _is_prose(text) and not (_ASKS_FOR_TEXT.search(evidence.question) and "\\" not in text):
        # "The side has length $10 \sin 5^\circ$." still names one result.
        formulas = re.findall(r"\$[^$]+\$", text)
        is_a_result = len(formulas) == 1 and len(text.split()) < 20 and text.rstrip(". ").endswith("$")
        text = formulas[0] if is_a_result else ""
    is_broken = "\\" in text and text.count("{") - text.count("\\{") != text.count("}") - text.count("\\}")
    if not text or len(text) > REACH or is_broken or _PLACEHOLDER.fullmatch(plain_text(text)):
        return Gold("unusable", _NO_ANSWER, evidence)
    return _as_a_choice(text, evidence) or _as_a_literal(text, evidence) or _as_a_value(text, evidence)


def _is_prose(text: str) -> bool:
    """Return whether a gold is made of sentences, as a worked solution that marks no result is."""
    words = _PROSE_WORDS.findall(_CONDITION.sub("", re.sub(r"\$[^$]+\$", "", text)))
    return len(words) >= (2 if text.endswith("?") else 4) and bool(re.search(r"[.!?。](?:\s|$)|[\\=]|\$.*\$", text))


def _as_a_choice(text: str, evidence: Evidence) -> Gold | None:
    bare, column = without_text_commands(tidy(text)), evidence.column
    if match := _LETTERED.fullmatch(bare):
        letter = "".join(filter(None, match.groups()[:4])).upper()
        letters = tuple(map(chr, range(ord("A"), ord(max(letter, "J")) + 1)))
        return Gold("choice", letter, evidence, letters, option=match[5])
    if _SEVERAL_LETTERS.fullmatch(bare) and not _ASKS_FOR_TEXT.search(evidence.question):
        return Gold("choice", re.sub(r"\W", "", bare), evidence, tuple("ABCDEFGHIJ"))
    if len(bare) == 1 and bare.isupper() and bare in column.labels:
        return Gold("choice", bare, evidence, column.labels)
    labels = next((usual for usual in _USUAL_LABELS if plain_text(text) in usual), ())
    if labels or bare in column.labels:
        return Gold("label", plain_text(text), evidence, (*labels, *column.labels))
    return None


def _as_a_literal(text: str, evidence: Evidence) -> Gold | None:
    bare = without_text_commands(text.strip("$. "))
    if DATE.fullmatch(bare):
        return Gold("date", bare, evidence)
    if TIME.fullmatch(bare) and not re.search(r"(?i)\bratios?\b", evidence.question):
        return Gold("time", bare, evidence)
    based = BASED.fullmatch(bare)
    names_its_base = based and (based[2] or (based[4] and based[3][0].isdigit()))
    if names_its_base or (based and not bare.isdigit() and HAS_LETTERS_FOR_DIGITS.search(evidence.question)):
        return Gold("based", bare, evidence)
    return None


def _as_a_value(text: str, evidence: Evidence) -> Gold:
    is_latex = "\\" in text or text.count("$") > 1
    # In LaTeX, the m of "$2 m$" is a variable.
    latex = evidence.plain_gold(tidy(re.sub(r"(?<=\d) (?=[A-Za-z]\s*\$$)", "", text)))
    if not is_latex and re.fullmatch(r"0\d{3,}|\d+ ?R ?\d+", text):
        return Gold("text", text, evidence)
    if read_number(latex):
        return Gold("number", latex, evidence, written=text)
    if not _is_mathematics(text, latex, is_latex, evidence):
        return Gold("text", text, evidence)
    # Where nothing shows that 3,5 is a list, it may be a decimal, which 5,3 is not.
    is_a_list = is_latex or evidence.column.decimal_mark or re.search(r"\$.+\$|\\\(", evidence.question)
    may_be_a_decimal = re.fullmatch(r"-?\d+,\d+", latex) and not is_a_list
    is_ordered = bool(may_be_a_decimal or _ASKS_FOR_AN_ORDER.search(evidence.question))
    return Gold("mathematics", latex, evidence, is_ordered=is_ordered, written=text)


def _is_mathematics(text: str, latex: str, is_latex: bool, evidence: Evidence) -> bool:
    outside_text = re.sub(r"\\text\s*\{[^\d{}]*\}", "", latex)
    if not re.search(r"[^\W_]", outside_text) or (not is_latex and _CODE.fullmatch(text)):
        return False
    if re.fullmatch(r"[A-Za-z]+(?:[ ,'-]+[A-Za-z]+)*", latex) and not is_latex:
        # These are words, unless each letter is a variable: the question names it, or they run as in abc or xyz.
        letters = re.sub(r"\W", "", latex)
        is_named = all(re.search(rf"(?<![\w']){letter}(?![\w'])", evidence.question) for letter in letters)
        is_usual = letters in "abcd mn pqr xyz" or re.fullmatch(r"\w\W+\w|\w", latex)
        is_algebra = len(letters) <= 3 and (is_named or is_usual)
        return bool(is_algebra and not evidence.column.is_words and not _ASKS_FOR_TEXT.search(evidence.question))
    if is_latex:
        return bool(find_values(text)) or not has_prose(text)
    is_quantities = all(read_number(part.strip()) for part in re.split(r", | and ", latex))
    return is_quantities or ("\n" not in text and not has_prose(_CONDITION.sub("", latex)))
