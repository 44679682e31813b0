"""What a check has found so far."""

from collections.abc import Sequence

from rewardsmith.errors import Faults

_MOST_EXAMPLES = 5


class Findings(Faults):
    """An error stops a run. A warning does not, since the recipe may mean it."""

    def __init__(self) -> None:
        super().__init__()
        self.warnings: list[str] = []
        self.facts: list[str] = []
        self.skipped: list[str] = []
        """What could not be checked, because of an error."""

    def warn(self, message: str) -> None:
        self.warnings += [message] if message not in self.warnings else []


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if words[1:] else words[0]


def examples(lines: Sequence[str]) -> str:
    """The first few, each on a line of its own."""
    more = [f"... and {len(lines) - _MOST_EXAMPLES:,} more"] if lines[_MOST_EXAMPLES:] else []
    return "".join(f"\n  {' '.join(line.split())[:400]}" for line in [*lines[:_MOST_EXAMPLES], *more])
