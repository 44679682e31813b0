"""Decide whether two mathematical answers are equal. Run as a module, this is the program of a math worker."""

import json
import logging
import re
import resource
import signal
import sys
from collections.abc import Sequence

from rewardsmith.answers.expressions import expressions_equal, parse
from rewardsmith.answers.intervals import describes_intervals, intervals_equal
from rewardsmith.answers.notation import tidy_formula, without_text_commands
from rewardsmith.answers.structure import Expression, Named, Ordered, Shape, Unordered, read_shape

_MEMORY_BYTES = 4 << 30


def equal(gold: str, answer: str) -> bool:
    """Compare two answers in tidied LaTeX: by their spelling first, and then by their shape and value."""
    gold, answer = tidy_formula(gold), tidy_formula(answer)
    if _spelling(gold) == _spelling(answer):
        return True
    return _shapes_equal(read_shape(gold), read_shape(answer))


def check_readable(shape: Shape) -> None:
    """Raise an exception if any expression in a shape cannot be parsed."""
    if not isinstance(shape, Expression):
        for item in [shape.value] if isinstance(shape, Named) else shape.items:
            check_readable(item)
    elif not describes_intervals(shape):
        parse(re.split(r"\\approx", shape.latex)[0]).doit()


def _shapes_equal(gold: Shape, answer: Shape) -> bool:
    if gold == answer:
        return True
    if describes_intervals(gold) or describes_intervals(answer):
        return intervals_equal(gold, answer)
    match gold, answer:
        case Unordered(items=(only,)), _:
            return _shapes_equal(only, answer)
        case _, Unordered(items=(only,)):
            return _shapes_equal(gold, only)
        case Unordered(), Unordered():
            return _lists_equal(gold.items, answer.items)
        case Named(), Named():
            return _same_name(gold, answer) and _shapes_equal(gold.value, _in_terms_of(gold, answer))
        case Named(name, (), Expression(value)), Expression(latex) if "=" in latex and parse(value).free_symbols:
            return expressions_equal(f"{name} = {value}", latex)
        case Expression(latex), Named(name, (), Expression(value)) if "=" in latex:
            return expressions_equal(latex, f"{name} = {value}")
        case Named(value=value), _:
            return _shapes_equal(value, answer)
        case _, Named(value=value):
            return _shapes_equal(gold, value)
        case Ordered(":"), Ordered(":"):
            return _in_order(_quotients(gold), _quotients(answer))
        case Ordered(), Ordered():
            return gold.brackets == answer.brackets and _in_order(gold.items, answer.items)
        case Ordered(":", (_, _)), Expression():
            return _in_order(_quotients(gold), [answer])
        case Expression(), Ordered(":", (_, _)):
            return _in_order([gold], _quotients(answer))
        # x = 1, y = 2 is the point (1, 2). The roots x = 1, x = 2 are not.
        case Ordered("()"), Unordered():
            return _has_distinct_names(answer.items) and _in_order(gold.items, answer.items)
        case Unordered(), Ordered("()"):
            is_bare = gold.joiner == "," and not any(isinstance(item, Named) for item in gold.items)
            return (is_bare or _has_distinct_names(gold.items)) and _in_order(gold.items, answer.items)
        case Expression(), Expression():
            return expressions_equal(gold.latex, answer.latex)
    return False


def _lists_equal(gold: Sequence[Shape], answer: Sequence[Shape]) -> bool:
    if _has_distinct_names(gold) and not any(isinstance(item, Named) for item in answer):
        return _in_order(gold, answer)
    if len(gold) != len(answer):
        return False
    unmatched = list(answer)
    for item in gold:
        partner = next((other for other in unmatched if _shapes_equal(item, other)), None)
        if partner is None:
            return False
        unmatched.remove(partner)
    return True


def _in_order(gold: Sequence[Shape], answer: Sequence[Shape]) -> bool:
    return len(gold) == len(answer) and all(map(_shapes_equal, gold, answer))


def _has_distinct_names(items: Sequence[Shape]) -> bool:
    """Return whether every item has a name of its own. x_1 and x_2 share one: they are roots, in no order."""
    return len({item.name.partition("_")[0] for item in items if isinstance(item, Named)}) == len(items)


def _same_name(gold: Named, answer: Named) -> bool:
    first, second = (named.name.partition("_")[0].lower() for named in (gold, answer))
    return first == second or bool(gold.arguments) != bool(answer.arguments)  # y = 2x is f(x) = 2x.


def _in_terms_of(gold: Named, answer: Named) -> Shape:
    """Rename the answer's arguments to the gold's, since f(z) = 2z is the same function as f(x) = 2x."""
    if not isinstance(answer.value, Expression) or len(gold.arguments) != len(answer.arguments):
        return answer.value
    names = {old: new for old, new in zip(answer.arguments, gold.arguments, strict=True) if (old + new).isalpha()}
    return Expression(re.sub(r"\\[a-zA-Z]+|[a-zA-Z]", lambda match: names.get(match[0], match[0]), answer.value.latex))


def _quotients(ratio: Ordered) -> Sequence[Shape]:
    terms = [term.latex for term in ratio.items if isinstance(term, Expression)]
    if len(terms) < len(ratio.items):
        return ratio.items
    return [Expression(f"\\frac{{{term}}}{{{terms[-1]}}}") for term in terms[:-1]]


def _spelling(latex: str) -> str:
    """Drop the braces and spaces that mean nothing. A space between digits stays: 1 1/2 is not 11/2."""
    latex = re.sub(r"\\[lc]?dots|\.\.\.", "…", without_text_commands(latex))
    return re.sub(r"(?<!\d) | (?!\d)", "", re.sub(r"(?<!\\)\{(\w)\}", r" \1 ", latex))


def serve() -> None:
    """Answer one request per line: [gold, answer, seconds]. With no answer, say whether the gold can be read."""
    logging.disable()
    if sys.platform == "linux":
        ceiling = resource.getrlimit(resource.RLIMIT_AS)[0]
        if ceiling == resource.RLIM_INFINITY or ceiling > _MEMORY_BYTES:
            resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    replies, sys.stdout = sys.stdout, sys.stderr
    print(json.dumps(equal("\\sqrt{4} x", "x + x")), file=replies, flush=True)
    for line in sys.stdin:
        gold, answer, seconds = json.loads(line)
        # The kernel ends the process when this much CPU time is spent, even in the middle of sympy's C arithmetic.
        # A busy machine does not bring the deadline nearer.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            if answer is None:
                check_readable(read_shape(tidy_formula(gold)))
            verdict = answer is None or equal(gold, answer)
        except Exception:
            # sympy has no common error for text without a value. Such a gold equals only its own spelling.
            verdict = False
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(verdict), file=replies, flush=True)


if __name__ == "__main__":
    serve()
