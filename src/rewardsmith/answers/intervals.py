"""Compare intervals, solved inequalities and their unions, by reading each as a set of real numbers."""

import re
from typing import Any

import sympy

from rewardsmith.answers.expressions import parse, values_equal
from rewardsmith.answers.structure import Expression, Named, Ordered, SetOperation, Shape, Unordered, split

_RELATION = r"[<>]|\\[lgn]e(?![a-z])"
_VARIABLE = re.compile(r"(?:[A-Za-z]|\\(?!pi|infty)[a-z]+)(?:_\{?\w+\}?)?")
_REALS = re.compile(r"\\mathbb\s*\{?R\}?|R|(?:\\text\s*\{\s*)?(?:all )?real numbers\s*\}?", re.IGNORECASE)
_REAL_LINE = sympy.Interval(-sympy.oo, sympy.oo)


def describes_intervals(shape: Shape) -> bool:
    match shape:
        case Expression(latex):
            return _solved_inequality(latex) is not None or bool(_REALS.fullmatch(latex) and len(latex) > 1)
        case Named(value=value):
            return describes_intervals(value)
        case Unordered(items=items):
            return any(map(describes_intervals, items)) and len(_variables(shape)) <= 1
    return isinstance(shape, SetOperation)


def intervals_equal(gold: Shape, answer: Shape) -> bool:
    if len(_variables(gold) | _variables(answer)) > 1 and _variables(gold) != _variables(answer):
        return False
    expected, given = _real_set(gold), _real_set(answer)
    if expected is None or given is None:
        return False
    expected_pieces, given_pieces = _pieces(expected), _pieces(given)
    return len(expected_pieces) == len(given_pieces) and all(
        any(_same_piece(piece, other) for other in given_pieces) for piece in expected_pieces
    )


def _real_set(shape: Shape) -> Any:
    match shape:
        case Named(value=value):
            return _real_set(value)
        case Expression(latex) if _REALS.fullmatch(latex):
            return _REAL_LINE
        case Expression(latex) if solved := _solved_inequality(latex):
            return sympy.Intersection(*(_half_line(relation, parse(bound).doit()) for relation, bound in solved[1]))
        case Expression(latex):
            point = parse(latex).doit()
            return sympy.FiniteSet(point) if isinstance(point, sympy.Expr) else None
        case Ordered(brackets, (Expression(low), Expression(high))) if brackets != ":":
            interval = sympy.Interval(parse(low).doit(), parse(high).doit(), brackets[0] == "(", brackets[1] == ")")
            return interval if isinstance(interval, sympy.Interval) else None
        case Ordered():
            return None
    parts = [_real_set(item) for item in shape.items]
    if any(part is None for part in parts):
        return None
    if isinstance(shape, SetOperation):
        return sympy.Union(*parts) if shape.operator == "union" else parts[0] - sympy.Union(*parts[1:])
    # "x > 0, x \ne 1" is an intersection, but "x < 0, x > 1" can only be a union.
    common = sympy.Intersection(*parts)
    return sympy.Union(*parts) if shape.joiner in ("or", "{}") or common.is_empty else common


def _solved_inequality(latex: str) -> tuple[str, list[tuple[str, str]]] | None:
    """Return an inequality's variable and its bounds. An unsolved one gives None: it may just repeat the problem."""
    sides, relations = split(latex, _RELATION), re.findall(_RELATION, latex)
    if len(sides) not in (2, 3) or len(relations) != len(sides) - 1:
        return None
    index = 0 if len(sides) == 2 and _VARIABLE.fullmatch(sides[0]) else 1
    bound_has_a_variable = len(sides) == 2 and re.search(r"(?<![\\a-z])[a-df-z]", sides[1 - index])
    if not _VARIABLE.fullmatch(sides[index]) or bound_has_a_variable:
        return None
    flipped = {"<": ">", ">": "<", "\\le": "\\ge", "\\ge": "\\le", "\\ne": "\\ne"}
    left_bound = [(flipped[relations[0]], sides[0])] if index else []
    right_bound = [(relations[index], sides[index + 1])] if index < len(relations) else []
    return sides[index], left_bound + right_bound


def _half_line(relation: str, bound: Any) -> Any:
    if relation == "\\ne":
        return _REAL_LINE - sympy.FiniteSet(bound)
    if relation in ("<", "\\le"):
        return sympy.Interval(-sympy.oo, bound, right_open=relation == "<")
    return sympy.Interval(bound, sympy.oo, left_open=relation == ">")


def _variables(shape: Shape) -> set[str]:
    match shape:
        case Expression(latex):
            return {solved[0]} if (solved := _solved_inequality(latex)) else set()
        case Named(name):
            return {name}
    return {name for item in shape.items for name in _variables(item)}


def _pieces(real_set: Any) -> list[Any]:
    parts = real_set.args if isinstance(real_set, sympy.Union) else [real_set]
    return [piece for part in parts for piece in (part.args if isinstance(part, sympy.FiniteSet) else [part])]


def _same_piece(gold: Any, answer: Any) -> bool:
    if isinstance(gold, sympy.Interval) and isinstance(answer, sympy.Interval):
        same_ends = (gold.left_open, gold.right_open) == (answer.left_open, answer.right_open)
        return same_ends and values_equal(gold.start, answer.start) and values_equal(gold.end, answer.end)
    if isinstance(gold, sympy.Expr) and isinstance(answer, sympy.Expr):
        return values_equal(gold, answer)
    return bool(gold == answer)
