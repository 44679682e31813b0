"""Answers that look like arithmetic and are not: dates, times of day, and numbers in another base."""

import re

from rewardsmith.answers.mentions import Mention

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH, _DAY = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?", r"\d\d?(?:st|nd|rd|th)?"
_GAP = r"(?:[\s~{}]|\\text|\\[, ])"
DATE = re.compile(
    rf"""(?<![\w/.-]) (?: \d{{4}}[-/.年]\d\d?[-/.月]\d\d?日? | \d\d?[-/.]\d\d?[-/.]\d{{4}} | \d\d?/\d\d?/\d\d
    | (?: {_MONTH}{_GAP}+{_DAY} | {_DAY}{_GAP}+(?:of\ )?{_MONTH} ) (?:,?{_GAP}+\d{{4}})? ) (?![\d/]|[.-]\d)""",
    re.IGNORECASE | re.VERBOSE,
)
TIME = re.compile(
    rf"(?i)(?<![\d:.])(\d+(?::[0-5]\d){{1,2}}(?:\.\d+)?(?!:?\d)|\d\d?(?={_GAP}*[ap]\.?m\b))(?:{_GAP}*([ap])\.?m\b\.?)?"
)
BASED = re.compile(r"(?i)(?<![\w\\.^])(-?)(?:0([xbo])(?=\w))?([0-9a-z]+)(?:[)}]?_\{?\(?(\d+)\)?\}?)?(?!\w|\.\d)")
HAS_LETTERS_FOR_DIGITS = re.compile(r"(?i)\bbase[- ]\$?(?:1[1-9]|[23]\d)|\bhex(?:[ai]decimal)?\b|十六进制")
ASKS_FOR_A_BASE = re.compile(r"(?i)\bbase[- ]\$?\d|\b(?:binary|octal|hex[ai]decimal|hex)\b|进制")


def find_matches(pattern: re.Pattern[str], text: str) -> list[Mention]:
    return [Mention(found[0], *found.span()) for found in pattern.finditer(text)]


def find_based(text: str) -> list[Mention]:
    """Letters alone, such as FF, are a number only where no word stands beside them."""
    found = find_matches(BASED, text)
    return found if len(found) == 1 else [mention for mention in found if re.search(r"\d", mention.text)]


def same_date(gold: str, answer: str) -> bool:
    return bool(DATE.fullmatch(answer)) and _date_parts(gold) == _date_parts(answer)


def _date_parts(date: str) -> list[int]:
    """Year, month and day. 03/04/2020 could be either of two days, so it equals only what is written in its order."""
    numbers = [int(digits) for digits in re.findall(r"\d+", date)]
    if month := re.search("|".join(_MONTHS), date.lower()):
        return [*numbers[1:], _MONTHS.index(month[0]) + 1, numbers[0]]
    if len(numbers) == 3 and numbers[2] > 99 and max(numbers[:2]) > 12:
        return [numbers[2], *sorted(numbers[:2])]
    return numbers


def same_time(gold: str, answer: str) -> bool:
    """4:30 p.m. is 16:30. One side may leave out its a.m. or p.m."""
    first, second = TIME.fullmatch(gold), TIME.fullmatch(answer)
    if not first or not second:
        return False
    is_as_written = not (first[2] and second[2]) and _clock(first[1], None) == _clock(second[1], None)
    return is_as_written or _clock(*first.groups()) == _clock(*second.groups())


def _clock(digits: str, half: str | None) -> list[float]:
    hours, *rest = [*map(float, digits.split(":")), 0.0, 0.0][:3]
    return [hours % 12 + 12 * (half.lower() == "p") if half else hours, *rest]


def same_based(gold: str, answer: str) -> bool:
    """The same digits, in the same base if both name one: 0xFF is ff and FF_{16}, but not 255."""
    first, second = BASED.fullmatch(gold.lower()), BASED.fullmatch(answer.lower())
    if not first or not second:
        return False
    bases = {found[4] or {"x": "16", "b": "2", "o": "8", None: ""}[found[2]] for found in (first, second)}
    return len(bases - {""}) <= 1 and (first[1], first[3].lstrip("0")) == (second[1], second[3].lstrip("0"))
