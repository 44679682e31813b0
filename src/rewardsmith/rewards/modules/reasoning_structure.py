"""The `reasoning_structure` reward, which counts the distinct steps in the reasoning."""

import re
from itertools import pairwise

from pydantic import PositiveInt

from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import Grade, Reward, Traits
from rewardsmith.rewards.context import Context

# What starts a step: "Step 2", a list item, or a word such as "First" at the start of a sentence or a clause.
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
# A word, a number, or one Chinese or Japanese character.
_TERM = re.compile(r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+|\d+")
# Three letters in a row, a Chinese or Japanese character, or an operator between two operands.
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
        before_the_answer = completion.response.partition("<answer>")[0]
        steps = count_steps(completion.reasoning.strip() or before_the_answer)
        return Grade(min(steps / self.target_steps, 1.0), f"{steps} of {self.target_steps} steps")


def count_steps(text: str) -> int:
    """Count the steps that say something new. Changing one number in an earlier step, or shuffling it, does not."""
    steps: set[frozenset[str]] = set()
    seen_pairs: set[tuple[str, str]] = set()
    _, *marked = _MARKER.split(text)
    for step in marked:
        content = _MARKER_WORDS.sub(" ", step.casefold())
        terms = _TERM.findall(content)
        new_pairs = set(pairwise(["", *terms])) - seen_pairs
        has_a_new_word = len(terms) >= 3 and any(term.isalpha() for _, term in new_pairs)
        is_new = len(new_pairs) >= 2 or has_a_new_word
        if is_new and len(set(terms)) >= 2 and _SUBSTANCE.search(content):
            steps.add(frozenset(terms))
            seen_pairs |= new_pairs
    return len(steps)
