"""Rank the user's own completions, each marked right or wrong."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from rewardsmith.audit.chance import Pairs
from rewardsmith.audit.ranking import TIE
from rewardsmith.rewards.signal import Score
from rewardsmith.wording import examples as first_few
from rewardsmith.wording import pluralize

_TOLERATED = 0.1
"""The share of disagreements that is only noted. Neither labels nor judges are perfect."""


@dataclass(frozen=True)
class Example:
    place: str
    prompt: str
    is_right: bool
    score: Score

    @property
    def described(self) -> str:
        reasons = "; ".join(f"{name}: {why}" for name, why in self.score.why.items())
        total = "is ungraded" if self.score.reward is None else f"scores {self.score.reward:.2f}"
        return f"{self.place} {total} ({reasons[:200]})"


@dataclass
class ExamplesResult:
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    measures_correctness: bool = False
    """Whether there are right and wrong examples to compare."""

    def report(self, disagreements: Sequence[str], out_of: int, what: str) -> None:
        if out_of:
            is_a_fault = len(disagreements) > _TOLERATED * out_of
            message = f"{len(disagreements)} of {out_of} {what}.{first_few(disagreements) if disagreements else ''}"
            (self.faults if is_a_fault else self.notes).append(message)


def assess_examples(examples: Sequence[Example]) -> ExamplesResult:
    result = ExamplesResult()
    graded = [example for example in examples if example.score.reward is not None]
    ungraded = [example.described for example in examples if example.score.reward is None]
    if ungraded:
        result.report(ungraded, len(examples), "examples went ungraded")

    decided = [example for example in graded if example.score.correct is not None]
    for is_right, what in ((True, "right examples count as wrong"), (False, "wrong examples count as right")):
        labelled = [example for example in decided if example.is_right == is_right]
        misjudged = [example.described for example in labelled if example.score.correct != is_right]
        result.report(misjudged, len(labelled), what)

    pairs = _pairs_of(graded)
    misranked = [f"{wrong.described}, and {right.described}" for right, wrong in pairs if _lead(right, wrong) < TIE]
    result.report(
        misranked, len(pairs), "pairs on one prompt score the wrong example at least as high as the right one"
    )
    result.measures_correctness = bool(pairs) or len({example.is_right for example in decided}) == 2
    if pairs:
        ranks = Pairs.of((right.score.reward, wrong.score.reward) for right, wrong in pairs)
        result.notes.append(f"The right example is {ranks}.")
    elif not result.measures_correctness:
        result.notes.append(
            f"Among the {pluralize(len(examples), 'example')}, no prompt has both a right and a wrong one, so nothing "
            "is ranked. Add some."
        )
    return result


def _pairs_of(examples: Sequence[Example]) -> list[tuple[Example, Example]]:
    """Pair each right example with each wrong one of its prompt, since GRPO compares only within a prompt."""
    wrong_by_prompt = defaultdict(list)
    for example in examples:
        if not example.is_right:
            wrong_by_prompt[example.prompt].append(example)
    return [(right, wrong) for right in examples if right.is_right for wrong in wrong_by_prompt[right.prompt]]


def _lead(right: Example, wrong: Example) -> float:
    return (right.score.reward or 0.0) - (wrong.score.reward or 0.0)
