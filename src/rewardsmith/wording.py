"""Small pieces of English that messages share: plurals, lists and examples."""

from collections.abc import Sequence

_MOST_EXAMPLES = 5
_LONGEST_EXAMPLE = 400


def pluralize(number: int, noun: str) -> str:
    """Write a count with its noun, as in "1 row" and "2,000 rows"."""
    if number == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"


def join_with_and(words: Sequence[str]) -> str:
    if len(words) == 1:
        return words[0]
    return f"{', '.join(words[:-1])} and {words[-1]}"


def examples(lines: Sequence[str]) -> str:
    """Write the first few lines, each indented on a line of its own, to follow a message."""
    shown = list(lines[:_MOST_EXAMPLES])
    if len(lines) > _MOST_EXAMPLES:
        shown.append(f"... and {len(lines) - _MOST_EXAMPLES:,} more")
    return "".join(f"\n  {' '.join(line.split())[:_LONGEST_EXAMPLE]}" for line in shown)
