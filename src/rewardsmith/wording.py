"""Small pieces of English that messages share: plurals, lists and examples."""

from collections.abc import Iterable, Sequence
from itertools import islice

_MOST_EXAMPLES = 5
_LONGEST_EXAMPLE = 400


def pluralize(number: float, noun: str) -> str:
    """Write a count with its noun, as in "1 row", "2,000 rows" and "1.25 epochs"."""
    written = f"{number:.3g}" if number < 100 else f"{number:,.0f}"
    if written == "1":
        return f"1 {noun}"
    ending = "es" if noun.endswith("s") else "s"
    return f"{written} {noun}{ending}"


def join_with_and(words: Sequence[str]) -> str:
    if len(words) == 1:
        return words[0]
    return f"{', '.join(words[:-1])} and {words[-1]}"


def part_of(count: int, total: int | None) -> str:
    """Write "500 of 1,319", or only the count if that is all."""
    if total is None or count == total:
        return f"{count:,}"
    return f"{count:,} of {total:,}"


def examples(lines: Iterable[str], total: int | None = None) -> str:
    """Write the first few lines, each indented on a line of its own, to follow a message.

    Given their `total`, no more of them are read.
    """
    if total is None:
        lines = list(lines)
        total = len(lines)
    shown = list(islice(lines, _MOST_EXAMPLES))
    if total > _MOST_EXAMPLES:
        shown.append(f"... and {total - _MOST_EXAMPLES:,} more")
    return "".join(f"\n  {' '.join(line.split())[:_LONGEST_EXAMPLE]}" for line in shown)
