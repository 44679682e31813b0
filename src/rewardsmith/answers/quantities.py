"""Compare an answer with a gold that is a number, in the cases that need no algebra."""

import re
from collections.abc import Callable, Sequence

from rewardsmith.answers.completion import Completion
from rewardsmith.answers.evidence import Evidence
from rewardsmith.answers.marks import MAX_CANDIDATES, REACH
from rewardsmith.answers.notation import tidy
from rewardsmith.answers.numbers import Number, numbers_equal, read_number
from rewardsmith.answers.restating import copied_formula, leaves_the_task_undone
from rewardsmith.answers.verdicts import Verdict, compared, restated

# What leads up to the result of "3 + 4 = 7". After a comma or an "or", the 7 may be one of several, and
# "x^2 + 3x = 0" is a problem, not a result.
_WORKING = re.compile(r"(?![^a-z]*+[a-z][^-+]*+[-+].*=\s*0$)(?:(?!\bor\b|\band\b|,(?!\d{3})|;).)*(?:=|\\approx)\s*")
_DIGITS = re.compile(r"[0-9]{1,99}")
_OPTION_LETTER = re.compile(r"^(?:\\text\s*\{\s*)?(?:\([A-J]\)|[A-J][.:)]\s)\s*\}?\s*(?=[^\s}])")
_ASKS_IN_A_SCALE = re.compile(r"(?:many |\bin |多少)(dozen|thousand|[mb]illion|万|亿)")
_UNSPACED_UNIT = re.compile(r"^[\d.,]+(?=[mgshL](?:\^\{?[23]\}?)?$)")


def tidy_values(values: Sequence[str], completion: Completion, evidence: Evidence) -> tuple[str, ...]:
    """Return the distinct values in plain LaTeX, or none if they are too many or too long."""
    if len(values) == 1 and _DIGITS.fullmatch(values[0]):
        return (values[0],)
    distinct = dict.fromkeys(values)
    if len(distinct) > MAX_CANDIDATES or sum(map(len, distinct)) > REACH:
        return ()
    plain = (evidence.plain_answer(_OPTION_LETTER.sub("", tidy(value)), completion.response) for value in distinct)
    return tuple(dict.fromkeys(plain))


def number_in(latex: str, evidence: Evidence) -> Number | None:
    """Return the number that a value states or ends in, such as the 7 of "3 + 4 = 7"."""
    if not latex[-1:].isdigit() and (asked := _ASKS_IN_A_SCALE.search(evidence.question)):
        latex = latex.replace(asked[1], "units")
    if number := read_number(latex):
        return number
    working = _WORKING.match(latex)
    result = latex[working.end() :] if working else re.sub(r"^[(\[{]([-\d.]+)[)\]}]$", r"\1", latex)
    if "$" not in evidence.question:  # Otherwise the m of 75m may well be a variable.
        result = _UNSPACED_UNIT.sub(r"\g<0> ", result)
    return read_number(result)


def match_number(
    values: Sequence[str], gold: str, evidence: Evidence, equal: Callable[[Number, Number], bool] = numbers_equal
) -> Verdict | None:
    """Accept values that all equal the gold. Return None if one is not a plain number, and so needs algebra."""
    name = values[-1].rpartition("=")[0]  # In "p = 2, and m + n = 73", the 2 is not a second guess.
    values = [value for value in values if not (name and "=" in value and value[0].isalpha()) or value.startswith(name)]
    expected, listed = read_number(gold), ", ".join(values)
    assert expected, "the caller has read the gold"
    # An exact gold is compared with the exact side of an approximation.
    is_exact = "\\approx" in listed and re.search("/|frac", gold)
    numbers = [None if is_exact else number_in(value, evidence) for value in values]
    if any(number and not equal(expected, number) for number in numbers):
        return compared(False, listed, gold)
    if not all(numbers):
        return None
    if listed == gold:
        return compared(True, listed, gold)
    for value in values:
        formula = copied_formula(value, gold, evidence.question)
        is_a_copy = formula and (number := number_in(formula, evidence)) and equal(expected, number)
        if is_a_copy or leaves_the_task_undone(value, gold, evidence.question):
            return restated(value)
    return compared(True, listed, gold)
