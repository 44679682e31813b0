"""Use a row's question and the rest of its column to settle ambiguous golds and answers, such as 1.500."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from rewardsmith.answers.completion import Messages, message_text
from rewardsmith.answers.languages import writes_a_decimal_comma
from rewardsmith.answers.marks import REACH

_MAX_SURVEYED_ROWS = 10_000
_MAX_SURVEYED_LENGTH = 60
_MAX_LABELS = 100
_ROWS_PER_LABEL = 10

_START, _END = r"(?<![\d.,])", r"(?![.,]?\d)"
_SURELY_EUROPEAN = re.compile(rf"{_START}[1-9]\d{{0,2}}(?:(?:[. ]\d{{3}})+,\d+|(?:\.\d{{3}}){{2,}}){_END}")
_AMBIGUOUS_NUMBER = re.compile(rf"{_START}(?:[1-9]\d{{0,2}}\.\d{{3}}|\d+,\d+){_END}")
"""48.000 may be forty-eight or forty-eight thousand, and 3,5 a decimal or a list."""
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True, eq=False)
class GoldColumn:
    """What the short golds of one data set column have in common."""

    decimal_mark: str = ""
    """The point or the comma that the golds use, or empty if they show neither."""
    ambiguous_numbers: frozenset[str] = frozenset()
    labels: tuple[str, ...] = ()
    """Every distinct gold, if they form a closed set of words."""
    is_words: bool = False
    choice_reading: str = ""
    """In a table with options, how most golds name one: by its letter, its index or its text."""


def survey_column(cells: Iterable[object]) -> GoldColumn:
    texts = [str(cell).strip() for cell in islice(cells, _MAX_SURVEYED_ROWS) if isinstance(cell, str | int | float)]
    golds = Counter(text for text in texts if 0 < len(text) <= _MAX_SURVEYED_LENGTH)
    ambiguous_numbers = {gold for gold in golds if _AMBIGUOUS_NUMBER.fullmatch(gold)}
    has_points = any(re.fullmatch(r"-?\d+\.\d+", gold) for gold in golds.keys() - ambiguous_numbers)
    commas = [gold for gold in ambiguous_numbers if "," in gold and not _THOUSANDS.fullmatch(gold)]
    has_commas = len(commas) >= 3 and all(re.fullmatch(r"-?[\d. ]+(?:,\d+)?", gold) for gold in golds)
    word_rows = sum(count for gold, count in golds.items() if re.fullmatch(r"[^\W\d][\w '-]*", gold))
    is_closed = word_rows == len(texts) and 1 < len(golds) <= min(_MAX_LABELS, len(texts) / _ROWS_PER_LABEL)
    comma_or_nothing = "," if has_commas else ""
    return GoldColumn(
        decimal_mark="." if has_points else comma_or_nothing,
        ambiguous_numbers=frozenset(ambiguous_numbers),
        labels=tuple(sorted(golds)) if is_closed else (),
        is_words=len(golds) > 2 and 2 * word_rows > len(texts),
    )


class Evidence(NamedTuple):
    """The context for reading one row's gold and answer: its question, and what its column's golds share."""

    question: str = ""
    column: GoldColumn = GoldColumn()

    def plain_gold(self, latex: str) -> str:
        """Rewrite a gold's European numbers, such as 1.500,25, with a decimal point."""
        latex = _SURELY_EUROPEAN.sub(_as_european, latex)
        if not _AMBIGUOUS_NUMBER.search(latex):
            return latex
        mark = self.column.decimal_mark
        uses_a_comma = mark == "," or (not mark and writes_a_decimal_comma(self.question))
        return _with_a_decimal_comma(latex, expects_decimals=bool(mark)) if uses_a_comma else latex

    def plain_answer(self, latex: str, response: str) -> str:
        """Rewrite an answer's numbers with a decimal point. The row's gold is not used to pick a reading."""
        latex = _SURELY_EUROPEAN.sub(_as_european, latex)
        match = _AMBIGUOUS_NUMBER.search(latex)
        if not match or match[0] in self.column.ambiguous_numbers:
            return self.plain_gold(latex)
        if self.column.decimal_mark == "," or writes_a_decimal_comma(f"{self.question} {response[-REACH:]}"):
            return _with_a_decimal_comma(latex, expects_decimals=bool(self.column.decimal_mark))
        return latex


def question_in(prompt: str | Messages | None) -> str:
    """Return the end of a prompt's last user turn."""
    if prompt is None or isinstance(prompt, str):
        return (prompt or "")[-REACH:]
    return next((message_text(turn) for turn in reversed(prompt) if turn.get("role", "user") == "user"), "")[-REACH:]


def _with_a_decimal_comma(latex: str, expects_decimals: bool) -> str:
    """Read commas as decimal marks. 1,430 stays an integer unless the column's golds have decimals.

    Models group thousands with a comma whatever language they write in.
    """

    def read(number: re.Match[str]) -> str:
        is_grouped = _THOUSANDS.fullmatch(number[0]) and (number[0].endswith(",000") or not expects_decimals)
        return number[0] if is_grouped else _as_european(number)

    return latex if re.search(r"[(\[]\s*-?\d|\\\{", latex) else _AMBIGUOUS_NUMBER.sub(read, latex)


def _as_european(number: re.Match[str]) -> str:
    return number[0].replace(".", "").replace(" ", "").replace(",", ".")
