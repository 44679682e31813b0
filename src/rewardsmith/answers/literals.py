"""Find and compare answers that only look like arithmetic: dates, times of day, and numbers in another base."""

import re
from collections.abc import Callable
from functools import partial

from rewardsmith.answers.mentions import Finder, Mention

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
    return [Mention(match[0], *match.span()) for match in pattern.finditer(text)]


def find_based(text: str) -> list[Mention]:
    """Find numbers in any base. Letters alone, such as FF, count only where no other word stands beside them."""
    mentions = find_matches(BASED, text)
    return mentions if len(mentions) == 1 else [mention for mention in mentions if re.search(r"\d", mention.text)]


def same_date(gold: str, answer: str) -> bool:
    return bool(DATE.fullmatch(answer)) and _date_parts(gold) == _date_parts(answer)


def _date_parts(date: str) -> list[int]:
    """Return the year, month and day. 03/04/2020 could be either of two days, so it keeps its written order."""
    numbers = [int(digits) for digits in re.findall(r"\d+", date)]
    if month := re.search("|".join(_MONTHS), date.lower()):
        return [*numbers[1:], _MONTHS.index(month[0]) + 1, numbers[0]]
    if len(numbers) == 3 and numbers[2] > 99 and max(numbers[:2]) > 12:
        return [numbers[2], *sorted(numbers[:2])]
    return numbers


def same_time(gold: str, answer: str) -> bool:
    """Compare times of day: 4:30 p.m. is 16:30. One side may leave out its a.m. or p.m."""
    first, second = TIME.fullmatch(gold), TIME.fullmatch(answer)
    if not first or not second:
        return False
    is_as_written = not (first[2] and second[2]) and _clock(first[1], None) == _clock(second[1], None)
    return is_as_written or _clock(*first.groups()) == _clock(*second.groups())


def _clock(digits: str, half: str | None) -> list[float]:
    hours, *rest = [*map(float, digits.split(":")), 0.0, 0.0][:3]
    return [hours % 12 + 12 * (half.lower() == "p") if half else hours, *rest]


def same_based(gold: str, answer: str) -> bool:
    """Compare the digits, and the bases if both name one: 0xFF is ff and FF_{16}, but not 255."""
    first, second = BASED.fullmatch(gold.lower()), BASED.fullmatch(answer.lower())
    if not first or not second:
        return False
    bases = {match[4] or {"x": "16", "b": "2", "o": "8", None: ""}[match[2]] for match in (first, second)}
    return len(bases - {""}) <= 1 and (first[1], first[3].lstrip("0")) == (second[1], second[3].lstrip("0"))


# The finder and the equality for each of these kinds of gold.
LITERAL_KINDS: dict[str, tuple[Finder, Callable[[str, str], bool]]] = {
    "based": (find_based, same_based),
    "date": (partial(find_matches, DATE), same_date),
    "time": (partial(find_matches, TIME), same_time),
}
