"""Count what an edit of the rewards changes in a run's groups, such as which completion is best."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rewardsmith.evaluation.replay import Replayed
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.metrics import advantage_terms, as_shares, is_flat, term_sizes
from rewardsmith.rewards.signal import Score

CHANGE_KINDS = ("get a new winner", "break a tie", "make a tie", "change a tie")
"""The ways in which a group's best completions can change, in the order in which they are shown."""

_MOST_EXAMPLES = 3
_TIE_TOLERANCE = 1e-9


@dataclass
class Side:
    """Counts over a run's groups under one recipe: the original, or the edited one."""

    recipe: Recipe
    flat: int = 0
    """Groups whose totals are all equal."""
    wrong_on_top: int = 0
    """Groups in which a wrong answer ranks as high as any right one."""
    sizes: Counter[str] = field(default_factory=Counter)
    """For each reward, the sum of the absolute values of its terms in the advantages."""

    @property
    def shares(self) -> dict[str, float]:
        """Each reward's share of the advantage."""
        return as_shares(self.sizes)

    def add(self, scores: Sequence[Score], step: int) -> set[int]:
        """Count one group, and return the indices of its best completions."""
        terms = advantage_terms(self.recipe.signal, scores, step, self.recipe.scaling)
        self.sizes.update(term_sizes(terms))
        if is_flat(scores):
            self.flat += 1

        best = _best_completions(scores, terms)
        has_a_right_answer = any(score.correct for score in scores)
        if has_a_right_answer and any(scores[index].correct is False for index in best):
            self.wrong_on_top += 1
        return best


@dataclass(frozen=True)
class Example:
    """A group whose best completion changes, with the index of one that was best and of one that is now."""

    group: Replayed
    old_best: int
    new_best: int


@dataclass
class Changes:
    """Counts the groups whose best completions change, and keeps a few as examples."""

    before: Side
    after: Side
    groups: int = 0
    rollouts: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    """The number of groups for each of `CHANGE_KINDS`."""
    _examples: dict[str, list[Example]] = field(default_factory=dict)

    def add(self, group: Replayed) -> None:
        self.groups += 1
        self.rollouts += len(group.rollouts)
        old_best = self.before.add(group.before, group.step)
        new_best = self.after.add(group.after, group.step)
        if old_best == new_best or not old_best or not new_best:
            return

        kind = _kind_of_change(old_best, new_best)
        self.counts[kind] += 1
        examples = self._examples.setdefault(kind, [])
        if len(examples) < _MOST_EXAMPLES:
            demoted = old_best - new_best
            promoted = new_best - old_best
            examples.append(Example(group, min(demoted or old_best), min(promoted or new_best)))

    @property
    def examples(self) -> list[Example]:
        examples = [example for kind in CHANGE_KINDS for example in self._examples.get(kind, [])]
        return examples[:_MOST_EXAMPLES]


def _best_completions(scores: Sequence[Score], terms: Mapping[str, Sequence[float]]) -> set[int]:
    """Return the indices of the completions with the highest advantage. In a flat group, all graded ones have it."""
    graded = [index for index, score in enumerate(scores) if score.reward is not None]
    advantages = {}
    for position, index in enumerate(graded):  # Only the graded completions have terms.
        advantages[index] = sum(reward_terms[position] for reward_terms in terms.values())
    highest = max(advantages.values(), default=0.0)
    return {index for index, advantage in advantages.items() if advantage >= highest - _TIE_TOLERANCE}


def _kind_of_change(old_best: set[int], new_best: set[int]) -> str:
    if old_best.isdisjoint(new_best):
        return "get a new winner"
    if new_best < old_best:
        return "break a tie"
    if old_best < new_best:
        return "make a tie"
    return "change a tie"


def as_records(group: Replayed) -> list[dict[str, Any]]:
    """Return the lines that `score` prints: each new score, with where it is in the run and its old total."""
    records = []
    for rollout, score in zip(group.rollouts, group.after, strict=True):
        origin = {"step": rollout.step, "group": rollout.group, "row_id": rollout.episode.problem.id}
        records.append(score.as_record() | origin | {"was": rollout.score.reward})
    return records
