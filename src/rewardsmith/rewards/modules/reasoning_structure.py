import re
from itertools import pairwise

from pydantic import PositiveInt

from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import Grade, Reward, Traits
from rewardsmith.rewards.context import Context

_MARKER = re.compile(
    r"""
      \bstep\ ?\d{1,4} [*_]{0,2} (?: \ ?[:)：–—-] | \.(?!\d) | \ ?$ )
    | ^[ \t>#*_]{0,12} (?: \(?\d{1,3}[.)][*_]{0,2} | [-*+•] ) (?=[ \t])
    | ^\d{1,3}[.)、] (?=[^\W\d])
    | (?<=[.!?]\ ) \d{1,2}[.)] (?=\ [^\W\d])
    | (?: ^[ \t>#*_]{0,12} | (?<=[.!?;:]\ ) | (?<=[.!?;:]\ \ ) | (?<=[.!?;:]\ \*\*) )
      (?:first(?:ly)?|second(?:ly)?|third(?:ly)?|next|finally|lastly)\b
    | (?<=,\ ) (?:and\ )? (?:first|second|third|next|finally|lastly),
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_MARKER_WORDS = re.compile(r"\b(?:steps?\ ?\d*|first(?:ly)?|second(?:ly)?|third(?:ly)?|next|then|finally|lastly)\b")
_TERM = re.compile(r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+|\d+")
_SUBSTANCE = re.compile(r"[^\W\d_]{3}|[\u3040-\u9fff]|[\w)}]\s?[=<>+*/×÷^-]\s?[-\w($\\]")


class ReasoningStructure(Reward):
    """min(steps / target_steps, 1). A step is a marker followed by content that no earlier step had."""

    type = "reasoning_structure"

    target_steps: PositiveInt = 5
    """The number of steps that earns full marks."""

    @property
    def traits(self) -> Traits:
        return Traits(reasoning_steps=self.target_steps)

    def grade_one(self, episode: Episode, context: Context) -> Grade:
        completion = episode.completion
        steps = count_steps(completion.reasoning.strip() or completion.response.partition("<answer>")[0])
        return Grade(min(steps / self.target_steps, 1.0), f"{steps} of {self.target_steps} steps")


def count_steps(text: str) -> int:
    """A step must say something new. Changing one number in an earlier step, or shuffling it, does not."""
    steps: set[frozenset[str]] = set()
    seen: set[tuple[str, str]] = set()
    for step in _MARKER.split(text)[1:]:
        content = _MARKER_WORDS.sub(" ", step.casefold())
        terms = _TERM.findall(content)
        new = set(pairwise(["", *terms])) - seen
        is_new = len(new) >= 2 or (len(terms) >= 3 and any(term.isalpha() for _, term in new))
        if is_new and len(set(terms)) >= 2 and _SUBSTANCE.search(content):
            steps.add(frozenset(terms))
            seen |= new
    return len(steps)
