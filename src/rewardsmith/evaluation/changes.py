"""What an edit of the rewards does to a run's groups."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rewardsmith.evaluation.replay import Replayed
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.metrics import advantage_terms, as_shares, is_flat, term_sizes
from rewardsmith.rewards.signal import Score

_EXAMPLES = 3
_TIE = 1e-9


@dataclass
class Side:
    """The groups under one recipe."""

    recipe: Recipe
    flat: int = 0
    wrong_on_top: int = 0
    """Groups in which a wrong answer ranks as high as any right one."""
    sizes: Counter[str] = field(default_factory=Counter)

    @property
    def shares(self) -> dict[str, float]:
        return as_shares(self.sizes)

    def add(self, group: Sequence[Score], step: int) -> list[int]:
        """Return the places of its best completions. In a flat group, those are all that were graded."""
        terms = advantage_terms(self.recipe.signal, group, step, self.recipe.scaling)
        self.sizes.update(term_sizes(terms))
        self.flat += is_flat(group)
        graded = [place for place, result in enumerate(group) if result.reward is not None]
        advantages = [sum(own[at] for own in terms.values()) for at in range(len(graded))]
        top = max(advantages, default=0.0)
        best = [place for place, own in zip(graded, advantages, strict=True) if own >= top - _TIE]
        self.wrong_on_top += any(each.correct for each in group) and any(group[at].correct is False for at in best)
        return best


@dataclass(frozen=True)
class Example:
    group: Replayed
    old: int
    """The place of a completion that was best."""
    new: int


@dataclass
class Changes:
    before: Side
    after: Side
    groups: int = 0
    rollouts: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    _examples: dict[str, list[Example]] = field(default_factory=dict)

    KINDS = ("get a new winner", "break a tie", "make a tie", "change a tie")

    def add(self, group: Replayed) -> None:
        self.groups, self.rollouts = self.groups + 1, self.rollouts + len(group.rollouts)
        old, new = set(self.before.add(group.before, group.step)), set(self.after.add(group.after, group.step))
        if old == new or not old or not new:
            return
        kind = self.KINDS[0 if old.isdisjoint(new) else 1 if new < old else 2 if old < new else 3]
        self.counts[kind] += 1
        if len(shown := self._examples.setdefault(kind, [])) < _EXAMPLES:
            shown.append(Example(group, min(old - new or old), min(new - old or new)))

    @property
    def examples(self) -> list[Example]:
        return [example for kind in self.KINDS for example in self._examples.get(kind, [])][:_EXAMPLES]


def as_records(group: Replayed) -> list[dict[str, Any]]:
    """Return the lines that `score` prints: each new score, with its place in the run and the total that it was."""
    records = []
    for rollout, score in zip(group.rollouts, group.after, strict=True):
        origin = {"step": rollout.step, "group": rollout.group, "row_id": rollout.episode.problem.id}
        records.append(score.as_record() | origin | {"was": rollout.score.reward})
    return records
