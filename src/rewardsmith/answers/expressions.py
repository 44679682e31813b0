"""Compare two single expressions or equations, with math-verify's parser. Slow: this runs in the math workers."""

import random
import re
from fractions import Fraction
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended import NormalizationConfig, normalize_latex
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from math_verify import verify
from sympy.core.function import AppliedUndef

from rewardsmith.answers.numbers import ANSWER_DIGITS, GOLD_DIGITS, numbers_equal, read_number
from rewardsmith.answers.structure import split
from rewardsmith.answers.units import same_unit, split_unit

_NORMALIZATION = NormalizationConfig(basic_latex=True, malformed_operators=True, nits=True, boxed="none")
# By default the parser takes R for r.
_CONVERSION = ConversionConfig(lowercase_symbols=False)
_INTEGER_VARIABLES = ("k", "m", "n")
_TRIAL_SCALES = (1, 1, 1, -1, -1, 5, 5, -5, 0, 0, 0, 200, -200)


class UnreadableError(Exception):
    """The text is not mathematics that the parser knows."""


@lru_cache(maxsize=4096)
def parse(latex: str) -> Any:
    """Parse LaTeX into a sympy expression, without its unit and with its decimals as exact fractions."""
    if number := read_number(latex):
        return sympy.Rational(number.value / (100 if number.percent else 1))
    value = split_unit(latex)[0]
    if re.fullmatch(r"[-\d.]+(?: [\d.]+)+", value):
        raise UnreadableError(latex)  # The parser would join "4 2" into one number.
    if abs(sum(map(value.count, "([")) - sum(map(value.count, ")]"))) > 1:
        raise UnreadableError(latex)  # The parser would search until the deadline.
    if base := re.fullmatch(r"\(?(\d\w*?)\)?_\{?(\d+)\}?", value):
        return sympy.Symbol(f"{base[1]} in base {base[2]}")  # The parser would drop the base.
    if re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", value):
        value = re.sub(r"([\d.]+)\^\\circ", r"(\\frac{\1\\pi}{180})", latex)
    value = re.sub(r"(?<![\w^_.}])(\d+)\s*(\\frac\{\d+\}\{\d+\})", r"(\1+\2)", value.replace("^\\circ", ""))
    value = re.sub(r"(?<![\w^_.}])(\d+)\s*\(", r"\1 \\cdot (", value)  # The parser would add 2(3) up.
    try:
        normal = normalize_latex(value, _NORMALIZATION)
        parsed = latex2sympy(normal, is_real=True, normalization_config=None, conversion_config=_CONVERSION)
    except Exception as error:  # The parser raises bare Exception for a syntax error.
        raise UnreadableError(latex) from error
    exact = {number: sympy.Rational(str(number)) for number in parsed.atoms(sympy.Float)}
    parsed = parsed.xreplace(exact | {_symbol("i"): sympy.I, _symbol("C"): _symbol("c")})
    # It reads a(b + c) as a call. Only f, g and h name functions by convention.
    return parsed.replace(
        lambda node: isinstance(node, AppliedUndef) and len(node.args) == 1 and node.name not in "fgh",
        lambda node: _symbol(node.name) * node.args[0],
    )


def expressions_equal(gold: str, answer: str) -> bool:
    gold, answer = _exact_side(gold), _exact_side(answer)
    gold_number, answer_number = read_number(gold), read_number(answer)
    if gold_number and answer_number:
        return numbers_equal(gold_number, answer_number)
    if not same_unit(split_unit(gold)[2], split_unit(answer)[2]):
        return False
    expected, given = parse(gold), parse(answer)
    if _is_equation(expected) and _is_equation(given) and len(expected.free_symbols) > 1:
        return _same_curve(expected, given)
    if _is_equation(given) and not _is_equation(expected):
        # a + b = 5 gives a value. An equation in x that is set to 0 only restates a problem.
        restates = isinstance(given, sympy.Eq) and given.rhs == 0 and len(given.free_symbols) == 1
        return not restates and expressions_equal(gold, _last_side(answer))
    if isinstance(expected, sympy.Eq) and isinstance(given, sympy.Expr):
        if values_equal(expected.lhs.doit(), expected.rhs.doit()):
            return expressions_equal(_last_side(gold), answer)  # The gold shows its working.
        if _symbol("y") in expected.free_symbols - given.free_symbols and given.free_symbols:
            return _same_curve(expected, sympy.Eq(_symbol("y"), given))
        if expected.rhs == 0:
            return False
    if not isinstance(expected, sympy.Expr) or not isinstance(given, sympy.Expr):
        return bool(verify(expected, given, timeout_seconds=None))

    expected, given = expected.doit(), given.doit()
    if expected.has(sympy.pi) and {str(name) for name in expected.free_symbols ^ given.free_symbols} == {"k", "n"}:
        expected, given = (side.xreplace({_symbol("k"): _symbol("n")}) for side in (expected, given))  # Any integer.
    if "\\circ" in gold and not expected.has(sympy.pi) and given.has(sympy.pi):
        expected *= sympy.pi / 180
    elif "\\circ" in answer and not given.has(sympy.pi) and expected.has(sympy.pi):
        given *= sympy.pi / 180
    for number, exact, digits in ((gold_number, given, GOLD_DIGITS), (answer_number, expected, ANSWER_DIGITS)):
        if number and exact.is_number and exact.is_real and number.last_place:
            nearby = Fraction(str(exact.evalf(40))) * (100 if number.percent else 1)
            if nearby * 10**20 % 1 and number.is_rounding_of(nearby, digits):
                return True
    return values_equal(expected, given)


def values_equal(gold: Any, answer: Any) -> bool:
    """Compare at sample points first, because math-verify rounds to fixed decimals and finds all tiny values equal."""
    if gold == answer:
        return True
    symbols = sorted(gold.free_symbols | answer.free_symbols, key=str)
    rng = random.Random(0)
    integer_names = () if gold.has(sympy.Abs) or answer.has(sympy.Abs) else _INTEGER_VARIABLES
    agreements = 0
    for scale in _TRIAL_SCALES if symbols else (1,):
        point = {symbol: _trial_value(scale, rng, symbol.name in integer_names) for symbol in symbols}
        agrees = _agree(gold.xreplace(point), answer.xreplace(point), real_only=bool(symbols) and not gold.has(sympy.I))
        if agrees is False:
            return False
        if agrees:
            agreements += 1
    return agreements >= (3 if symbols else 1) or bool(verify(gold, answer, timeout_seconds=None))


def _trial_value(scale: int, rng: random.Random, is_integer: bool) -> Any:
    """Draw a value for a variable: a positive integer, or else a fraction, of either sign where `scale` is 0."""
    if is_integer:
        return sympy.Integer(rng.randint(2, 12))
    return sympy.Rational(rng.randint(1, 996), 997) * (scale or rng.choice((-3, 3)))


def _agree(gold: Any, answer: Any, real_only: bool) -> bool | None:
    """Return whether two constants are equal, or None if the sample point lies outside the domain of either."""
    difference = gold - answer
    if difference.is_Rational:
        return bool(difference == 0)
    values = [value.evalf(30, maxn=300) for value in (gold, answer, difference)]
    if not all(value.is_number and value.is_finite and (value.is_real or not real_only) for value in values):
        return None
    return bool(abs(values[2]) <= min(abs(values[0]) or 1, 1) * sympy.Float("1e-60"))


def _same_curve(gold: Any, answer: Any) -> bool:
    """Return whether two equations differ only by a constant factor."""
    ratio = sympy.simplify((gold.lhs - gold.rhs).doit() / (answer.lhs - answer.rhs).doit())
    return bool(ratio.is_number and ratio.is_finite and ratio != 0) or bool(verify(gold, answer, timeout_seconds=None))


def _symbol(name: str) -> Any:
    return sympy.Symbol(name, real=True)


def _is_equation(parsed: Any) -> bool:
    return isinstance(parsed, sympy.Eq) or (isinstance(parsed, sympy.And) and parsed.has(sympy.Eq))


def _last_side(latex: str) -> str:
    sides = split(latex, "=")
    if len(sides) < 2:
        raise UnreadableError(latex)
    return sides[-1]


def _exact_side(latex: str) -> str:
    """Return the exact part of "\\sqrt{2} \\approx 1.41", or the value of "x \\approx 1.41"."""
    first, *rest = split(latex, r"\\approx") or [latex]
    return rest[0] if rest and first.isalpha() else first
