"""Read a plain number as an exact fraction, and compare two of them."""

import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from rewardsmith.answers.units import Unit, same_unit, split_unit
from rewardsmith.answers.values import PLAIN_NUMBER

_DECIMAL = r"(?:(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|[1-9]\d{0,2}(?:\ \d{3})+|\d+)(?:\.\d+)?|\.\d+)"
_NUMBER = re.compile(
    rf"""
    [€£¥₹]?\s*(?P<sign>[-+]?)\s*[€£¥₹]?\s*
    (?: (?P<decimal>{_DECIMAL})
        (?: [eE](?P<e>[-+]?\d{{1,3}}) | \s*(?:\\times|\\cdot|\*)\s*10\s*\^\s*\{{?\s*(?P<power>[-+]?\d{{1,3}})\s*\}}? )?
      | (?P<head>\d*\.\d*)\\(?:overline|bar)\s*\{{(?P<period>\d+)\}}
      | (?:(?P<whole>\d+)(?:\s+|(?=\\)))?
        (?: (?P<top>{_DECIMAL})\s*/\s*(?P<bottom>{_DECIMAL})
          | \\frac\s*\{{\s*(?P<frac_top>-?{_DECIMAL})\s*\}}\s*\{{\s*(?P<frac_bottom>{_DECIMAL})\s*\}} )
    )
    \s*(?P<percent>\\%)?\s*[¢€£¥₹]?
    """,
    re.VERBOSE,
)

# How many significant digits a decimal needs before it may stand for a value such as 1/3. Data sets round their golds,
# which is not the model's doing; a model that rounds has to stay close.
GOLD_DIGITS = 3
ANSWER_DIGITS = 6


@dataclass(frozen=True)
class Number:
    value: Fraction
    """The number as written: 25 for 25%."""
    last_place: Fraction | None = None
    """What one unit in the last digit is worth, for a number with a decimal point."""
    percent: bool = False
    unit: Unit = frozenset()

    def is_rounding_of(self, exact: Fraction, digits: int) -> bool:
        """Return whether this rounds `exact`, to at least `digits` digits, up to float noise. 27.0 is not rounded."""
        if not self.last_place or self.value.denominator == 1 or abs(self.value) < self.last_place * 10 ** (digits - 1):
            return False
        return abs(exact - self.value) <= max(self.last_place / 2, abs(self.value) / 10**15)


@lru_cache(maxsize=4096)
def read_number(text: str) -> Number | None:
    """Read tidied text that holds one number and perhaps a unit."""
    if PLAIN_NUMBER.fullmatch(text) and "." not in text:
        return Number(_to_fraction(text))
    text, scale, unit = split_unit(text)
    match = _NUMBER.fullmatch(text)
    if match is None:
        return None
    last_place = None
    if digits := match["decimal"]:
        scale *= Fraction(10) ** int(match["e"] or match["power"] or 0)
        value = _to_fraction(digits)
        if "." in digits:
            last_place = scale / 10 ** len(digits.partition(".")[2])
    elif period := match["period"]:
        places = len(match["head"].partition(".")[2])
        value = _to_fraction(f"0{match['head']}0") + _to_fraction(period) / (10 ** len(period) - 1) / 10**places
    elif bottom := _to_fraction(match["bottom"] or match["frac_bottom"]):
        value = _to_fraction(match["whole"] or "0") + _to_fraction(match["top"] or match["frac_top"]) / bottom
    else:
        return None
    sign = -1 if match["sign"] == "-" else 1
    percent = bool(match["percent"]) or "percent" in unit
    return Number(sign * value * scale, last_place, percent, unit - {"percent"})


def is_worked_out(text: str) -> bool:
    """Return whether a text is one number, and in lowest terms if it is a fraction."""
    number = read_number(text)
    bottom = re.search(r"(?:/\s*|\}\s*\{)(\d{1,99})", text)
    return number is not None and (not bottom or int(bottom[1]) == number.value.denominator > 1)


def numbers_equal(gold: Number, answer: Number) -> bool:
    """Compare values and units. 25% equals 0.25, and also 25, since a question may ask for a percentage."""
    if gold.unit and not same_unit(gold.unit, answer.unit):
        return False
    return _equal(gold, answer) or (gold.percent != answer.percent and _equal(_as_share(gold), _as_share(answer)))


def _equal(gold: Number, answer: Number) -> bool:
    if gold.value == answer.value or not (gold.last_place or answer.last_place):
        return gold.value == answer.value
    if gold.last_place and answer.last_place:
        # Only the noise of binary floating point, as in 0.30000000000000004, is forgiven between two decimals.
        noise = abs(gold.value) / 10**15
        return min(gold.last_place, answer.last_place) <= noise and abs(gold.value - answer.value) <= noise
    gold_is_rounded = _recurs(answer.value) and gold.is_rounding_of(answer.value, GOLD_DIGITS)
    return gold_is_rounded or (_recurs(gold.value) and answer.is_rounding_of(gold.value, ANSWER_DIGITS))


def _recurs(value: Fraction) -> bool:
    """Return whether a value, such as 1/3, has no exact decimal form."""
    return pow(10, value.denominator.bit_length(), value.denominator) != 0


def _as_share(number: Number) -> Number:
    if not number.percent:
        return number
    return Number(number.value / 100, number.last_place and number.last_place / 100)


def _to_fraction(digits: str) -> Fraction:
    # This goes through Decimal, because int() refuses more than 4,300 digits.
    return Fraction(Decimal(digits.replace(",", "").replace(" ", "")))
