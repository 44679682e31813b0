"""Detect an answer that only restates the question: it equals the gold in value, but works nothing out."""

import re
from collections import Counter
from functools import lru_cache

from rewardsmith.answers.mentions import SENTENCE_END
from rewardsmith.answers.notation import tidy
from rewardsmith.answers.numbers import is_worked_out, read_number
from rewardsmith.answers.units import split_unit
from rewardsmith.answers.values import find_values

_SYMBOL = re.compile(r"\\[a-zA-Z]+|\d+(?:\.\d+)?|[^\s{}()\[\]*,.]")
_SYNONYMS = {"\\frac": "/", "\\div": "/", "\\times": "", "\\cdot": "", "\\text": ""}
_TASK = re.compile(r"\\(?:i*nt|lim|sum|prod)(?![a-z])|gcd|lcm|\\det|\\frac\{d\}")
_ARITHMETIC = re.compile(r"(?:[\d\s.(){}+*/-]|\\times|\\cdot|\\div|\\frac|\\%)+")
_FUNCTION = re.compile(r"\\(?:sqrt|sin|cos|tan|log|ln|max|min|[bp]?mod)|vmatrix")


def leaves_the_task_undone(answer: str, gold: str, question: str, is_marked: bool = True) -> bool:
    """Return whether an answer only sets the task up, say as an integral or as arithmetic on the given numbers."""
    result, expected = split_unit(_result(answer))[0], read_number(gold)
    if _TASK.search(result):
        return not _TASK.search(gold)
    if "factor" in question.lower() and not expected and _ARITHMETIC.fullmatch(gold + result):
        return _distance(result, gold) > 0  # 6 x 10 has the value of 2 x 2 x 3 x 5.
    if not expected or is_worked_out(result) or (read_number(result) and expected.value.denominator > 1):
        return False
    operands = set(re.findall(r"\d+(?:\.\d+)?", result))
    givens = set(re.findall(r"\d+(?:\.\d+)?", question.replace(",", "") + " " + question))
    are_given = operands <= {"0", "1", *givens}
    if _ARITHMETIC.fullmatch(result):  # In a contest, a product such as 505 * 337 is a usual way to give a result.
        return are_given or not is_marked or bool(operands & givens and not re.search(r"\$[A-Za-z]|\\\(", question))
    is_a_power = "^" in result and "power" in question
    return are_given and bool(operands) and not expected.last_place and bool(_FUNCTION.search(result) or is_a_power)


def copied_formula(answer: str, gold: str, question: str) -> str | None:
    """Find a formula in the question that the answer resembles far more than the gold, and so may have copied."""
    formulas, result = formulas_to_work_on(question), _result(answer)
    for formula in formulas:
        is_unreduced = read_number(result) and read_number(result) == read_number(formula) and not is_worked_out(result)
        if (is_unreduced or _distance(answer, formula) == 0) and _distance(answer, gold):
            return formula
    sides = [side.strip() for formula in formulas for side in formula.split("=")]
    unworked = [side for side in sides if side in formulas or not is_worked_out(side)]
    nearest = min(unworked, key=lambda side: _distance(result, side), default=None)
    return nearest if nearest and 2 * _distance(result, nearest) < _distance(result, _result(gold)) else None


@lru_cache(maxsize=1024)
def formulas_to_work_on(question: str) -> list[str]:
    """List a question's formulas. A plain number counts only as its sole subject: "Write 0.75 as a fraction"."""
    values = find_values(question)[-20:]
    formulas = [tidy(question[value.start : value.end]) for value in values]
    numbers = [value for value, formula in zip(values, formulas, strict=True) if re.search(r"\d", formula)]
    end = SENTENCE_END.search(question, numbers[0].end) if len(numbers) == 1 else None
    is_the_subject = len(numbers) == 1 and ("?" not in question or (end and end[0] == "?"))
    return [formula for formula in formulas if is_the_subject or not is_worked_out(formula)]


def _result(latex: str) -> str:
    return re.split(r"=(?![^{]*\})", latex)[-1].strip()


def _distance(first: str, second: str) -> int:
    """Count the symbols that one formula has and the other lacks, in whatever order."""
    surplus = Counter(_SYNONYMS.get(symbol, symbol) for symbol in _SYMBOL.findall(first))
    surplus.subtract(_SYNONYMS.get(symbol, symbol) for symbol in _SYMBOL.findall(second))
    return sum(abs(count) for symbol, count in surplus.items() if symbol)
