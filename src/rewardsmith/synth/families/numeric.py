"""Verify answers that are numbers, which are read as the `accuracy` reward reads them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.evidence import Evidence, GoldColumn
from rewardsmith.answers.gold import stated_answer, value_text
from rewardsmith.answers.marks import REACH
from rewardsmith.answers.notation import tidy
from rewardsmith.answers.numbers import Number, numbers_equal, read_number
from rewardsmith.answers.quantities import match_number, number_in, tidy_values
from rewardsmith.answers.selection import select_answer
from rewardsmith.answers.units import same_unit
from rewardsmith.answers.values import find_values
from rewardsmith.answers.verdicts import Verdict, compared, unanswered
from rewardsmith.synth.family import Family, is_majority
from rewardsmith.synth.spec import Spec

_FLOAT_PRECISION = Fraction(1, 10**9)
_FLOAT_TOLERANCE = 1e-6
_WHOLE, _WITH_DECIMALS = GoldColumn(), GoldColumn(decimal_mark=".")


@dataclass(frozen=True)
class NumericSpec(Spec):
    absolute_tolerance: float
    """How far an answer may be from its gold. With both tolerances at 0, 1/2 equals 0.5, but 1e-9 is not 2e-9."""
    relative_tolerance: float
    """How far an answer may be from its gold, as a share of the gold: 0.01 is 1%."""
    whole_numbers: bool
    """Whether all golds are integers, so that 1,430 reads as 1430. With SHAPE_ONLY, the answer must be one too."""

    def compare(self, completion: Completion, gold: object, question: str) -> Verdict | None:
        evidence = Evidence(question, _WHOLE if self.whole_numbers else _WITH_DECIMALS)
        written = _as_latex(value_text(gold))
        expected = evidence.plain_gold(written)
        if not read_number(expected):
            return None
        offered = select_answer(completion, find_values, question).values
        if offered == (written,):
            return compared(True, written, written)
        values = tidy_values(offered, completion, evidence)
        if not values:
            return unanswered(completion)
        return match_number(values, expected, evidence, self._equal) or compared(False, ", ".join(values), expected)

    def check_shape(self, completion: Completion) -> Verdict:
        values = tidy_values(select_answer(completion, find_values).values, completion, Evidence())
        numbers = [number_in(value, Evidence()) for value in values]
        distinct = {number.value for number in numbers if number}
        fits = all(numbers) and len(distinct) == 1 and (distinct.pop().denominator == 1 or not self.whole_numbers)
        wanted = "one whole number" if self.whole_numbers else "one number"
        return Verdict(fits, f"the answer is {wanted}" if fits else f"the answer is not {wanted}")

    def allowance(self, gold: Fraction) -> Fraction:
        """Return how far an answer may be from this gold. Tolerances go through `str`, so that 0.1 is a tenth."""
        return max(Fraction(str(self.absolute_tolerance)), Fraction(str(self.relative_tolerance)) * abs(gold))

    def _equal(self, gold: Number, answer: Number) -> bool:
        is_near = same_unit(gold.unit, answer.unit) and abs(gold.value - answer.value) <= self.allowance(gold.value)
        return is_near or numbers_equal(gold, answer)


def number_of(gold: str) -> Number | None:
    """Return the number that a gold states, or None if it states something else."""
    return read_number(Evidence().plain_gold(_as_latex(gold)))


def _as_latex(gold: str) -> str:
    stated = stated_answer(gold)
    return tidy(stated) if len(stated) <= REACH else ""


class Numeric(Family):
    name = "numeric"
    phrasings = ("Adding the 2 parts gives $\\boxed{{{}}}$.", "That takes 3 steps.\n#### {}", "So the total is {}.")
    constants = ("0", "1")

    def reads(self, gold: str) -> bool:
        return number_of(gold) is not None

    def induce(self, golds: Sequence[str]) -> NumericSpec:
        numbers = [number for number in map(number_of, golds) if number]
        # A program printed golds such as 0.6931471805599453, and nobody would write all of that.
        are_floats = is_majority(map(_has_float_precision, numbers))
        return NumericSpec(
            absolute_tolerance=0.0,
            relative_tolerance=_FLOAT_TOLERANCE if are_floats else 0.0,
            whole_numbers=all(number.value.denominator == 1 for number in numbers),
        )

    def meaning(self, answer: str) -> Hashable:
        return _value(answer)

    def spellings(self, answer: str) -> list[str]:
        value = _value(answer)
        if value.denominator == 1:
            return [f"{Decimal(value.numerator):,}"]
        return [_written(value)]

    def near_misses(self, answer: str, spec: Spec) -> list[str]:
        """Return the numbers on either side whose last digit is off by one, or which lie past the tolerance."""
        number = number_of(answer)
        assert number and isinstance(spec, NumericSpec)
        last_place = number.last_place or min(Fraction(1, number.value.denominator), abs(number.value) or 1)
        step = max(last_place, 2 * spec.allowance(number.value))
        return [_written(number.value + step), _written(number.value - step)]

    def malformed(self, answer: str) -> Mapping[str, str]:
        return {"a word": "The answer is banana.", "a formula": f"$\\boxed{{x + {_written(_value(answer))} y}}$"}

    def distance(self, answer: str, other: str) -> float:
        return float(min(abs(_value(answer) - _value(other)), Fraction(10**300)))


def _has_float_precision(number: Number) -> bool:
    """Return whether a number is written to at least nine decimals, and to more than nine significant digits."""
    if not number.last_place:
        return False
    return number.last_place <= _FLOAT_PRECISION * min(Fraction(1), abs(number.value))


def _value(answer: str) -> Fraction:
    number = number_of(answer)
    assert number, "calibration builds only on golds that the family reads"
    return number.value


def _written(value: Fraction) -> str:
    """Write a value as a decimal if that is exact, and otherwise as a fraction."""
    numerator = Decimal(value.numerator)
    denominator = Decimal(value.denominator)
    quotient = numerator / denominator
    if Fraction(quotient) == value:
        return f"{quotient:f}"
    return f"{numerator}/{denominator}"
