"""What the row's question, and the rest of the column, show about how to read a gold and its answers."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from rewardsmith.answers.completion import Messages, message_text
from rewardsmith.answers.languages import writes_a_decimal_comma
from rewardsmith.answers.marks import REACH

_SURVEYED, _LONGEST_SURVEYED = 10_000, 60
_MOST_LABELS, _ROWS_PER_LABEL = 100, 10

_START, _END = r"(?<![\d.,])", r"(?![.,]?\d)"
_SURELY_EUROPEAN = re.compile(rf"{_START}[1-9]\d{{0,2}}(?:(?:[. ]\d{{3}})+,\d+|(?:\.\d{{3}}){{2,}}){_END}")
_OPEN_NUMBER = re.compile(rf"{_START}(?:[1-9]\d{{0,2}}\.\d{{3}}|\d+,\d+){_END}")
"""48.000 may be forty-eight or forty-eight thousand, and 3,5 a decimal or a list."""
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True, eq=False)
class GoldColumn:
    """What the bare golds of one column have in common."""

    decimal_mark: str = ""
    """Empty where they show none."""
    open_numbers: frozenset[str] = frozenset()
    labels: tuple[str, ...] = ()
    """All of them, if they are a closed set of words."""
    is_words: bool = False


def survey_column(cells: Iterable[object]) -> GoldColumn:
    texts = [str(cell).strip() for cell in islice(cells, _SURVEYED) if isinstance(cell, str | int | float)]
    golds = Counter(text for text in texts if 0 < len(text) <= _LONGEST_SURVEYED)
    open_numbers = {gold for gold in golds if _OPEN_NUMBER.fullmatch(gold)}
    has_points = any(re.fullmatch(r"-?\d+\.\d+", gold) for gold in golds.keys() - open_numbers)
    commas = [gold for gold in open_numbers if "," in gold and not _THOUSANDS.fullmatch(gold)]
    has_commas = len(commas) >= 3 and all(re.fullmatch(r"-?[\d. ]+(?:,\d+)?", gold) for gold in golds)
    words = sum(count for gold, count in golds.items() if re.fullmatch(r"[^\W\d][\w '-]*", gold))
    is_closed = words == len(texts) and 1 < len(golds) <= min(_MOST_LABELS, len(texts) / _ROWS_PER_LABEL)
    return GoldColumn(
        "." if has_points else "," * has_commas,
        frozenset(open_numbers),
        tuple(sorted(golds)) if is_closed else (),
        len(golds) > 2 and 2 * words > len(texts),
    )


class Evidence(NamedTuple):
    question: str = ""
    column: GoldColumn = GoldColumn()

    def plain_gold(self, latex: str) -> str:
        """Write a gold's numbers with a decimal point."""
        latex = _SURELY_EUROPEAN.sub(_as_european, latex)
        if not _OPEN_NUMBER.search(latex):
            return latex
        mark = self.column.decimal_mark or ",."[not writes_a_decimal_comma(self.question)]
        return _with_a_decimal_comma(latex, self.column.decimal_mark == ",") if mark == "," else latex

    def plain_answer(self, latex: str, response: str) -> str:
        """Likewise for an answer. The reading never depends on this row's gold, so it cannot suit two golds."""
        latex = _SURELY_EUROPEAN.sub(_as_european, latex)
        found = _OPEN_NUMBER.search(latex)
        if not found or found[0] in self.column.open_numbers:
            return self.plain_gold(latex)
        if self.column.decimal_mark == "," or writes_a_decimal_comma(f"{self.question} {response[-REACH:]}"):
            return _with_a_decimal_comma(latex, bool(self.column.decimal_mark))
        return latex


def question_in(prompt: str | Messages | None) -> str:
    """The end of a prompt's last user turn."""
    if prompt is None or isinstance(prompt, str):
        return (prompt or "")[-REACH:]
    return next((message_text(turn) for turn in reversed(prompt) if turn.get("role", "user") == "user"), "")[-REACH:]


def _with_a_decimal_comma(latex: str, expects_decimals: bool) -> str:
    """Models write 1,430 for a whole number in any language, so that is a decimal only where golds have decimals."""

    def read(number: re.Match[str]) -> str:
        is_grouped = _THOUSANDS.fullmatch(number[0]) and (number[0].endswith(",000") or not expects_decimals)
        return number[0] if is_grouped else _as_european(number)

    return latex if re.search(r"[(\[]\s*-?\d|\\\{", latex) else _OPEN_NUMBER.sub(read, latex)


def _as_european(number: re.Match[str]) -> str:
    return number[0].replace(".", "").replace(" ", "").replace(",", ".")
