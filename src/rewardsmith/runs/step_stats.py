"""The few figures of a training step that the guards keep."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

from rewardsmith.rewards.metrics import is_flat, scores_by_group, varies
from rewardsmith.rewards.signal import Score
from rewardsmith.rollouts.records import Rollout


@dataclass(frozen=True)
class Moments:
    mean: float
    error: float
    """The mean's standard error. With fewer than two values it is infinite."""

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        mean, count = fmean(values or [0.0]), len(values)
        squares = sum((value - mean) ** 2 for value in values)
        return cls(mean, math.sqrt(squares / (count - 1) / count) if count > 1 else math.inf)

    def exceeds(self, other: "Moments", errors: float) -> bool:
        return self.mean - other.mean > errors * math.hypot(self.error, other.error) + 1e-9


@dataclass(frozen=True)
class RewardStats:
    means: list[float]
    """Its mean score in each group that it graded."""
    varies: bool
    """Within any group."""
    reason: str
    """The commonest."""
    ungraded: float
    failure: str
    """The commonest reason of the ungraded."""


@dataclass(frozen=True)
class StepStats:
    step: int
    groups: int
    flat_causes: dict[str, int]
    """The groups with equal rewards, counted by their likely cause."""
    completions: int
    cut_off: int
    has_gradient: bool
    accuracy: list[float]
    """Of each group. Completions of one prompt are not independent, so groups are the unit."""
    rewards: dict[str, RewardStats]
    """Those that applied to any completion."""
    importance_ratio: float | None = None
    """The mean weight by which TRL corrected for vLLM's sampling."""

    @property
    def flat(self) -> int:
        return sum(self.flat_causes.values())

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        rewards = {name: RewardStats(**each) for name, each in record["rewards"].items()}
        others = {name: record[name] for name in cls.__dataclass_fields__ if name != "rewards" and name in record}
        return cls(**others, rewards=rewards)


def step_stats(
    step: int, groups: Sequence[Sequence[Rollout]], masks_cut_off: bool, importance_ratio: float | None = None
) -> StepStats:
    results = [[rollout.score for rollout in group] for group in groups]
    flat = [is_flat(group) for group in results]
    teaching = [rollout for group, equal in zip(groups, flat, strict=True) if not equal for rollout in group]
    judged = ([result.correct for result in group if result.correct is not None] for group in results)
    rewards = {name: _reward_stats(name, results) for name in results[0][0].parts}
    return StepStats(
        step,
        len(groups),
        dict(Counter(_flat_cause(group) for group, equal in zip(groups, flat, strict=True) if equal)),
        sum(map(len, groups)),
        sum(not rollout.episode.last_turn.finished for group in groups for rollout in group),
        any(
            each.score.reward is not None and (each.episode.last_turn.finished or not masks_cut_off)
            for each in teaching
        ),
        [round(fmean(marks), 6) for marks in judged if marks],
        {name: each for name, each in rewards.items() if each},
        importance_ratio,
    )


def _reward_stats(name: str, groups: Sequence[Sequence[Score]]) -> RewardStats | None:
    scores, results = scores_by_group(groups, name), [result for group in groups for result in group]
    reasons = [result.why[name] for result in results if result.parts[name] is not None]
    failures = [result.why[name] for result in results if name in result.ungraded]
    if not reasons and not failures:
        return None
    means, share = [round(fmean(group), 6) for group in scores], len(failures) / (len(reasons) + len(failures))
    return RewardStats(means, any(map(varies, scores)), _commonest(reasons), share, _commonest(failures))


def _flat_cause(group: Sequence[Rollout]) -> str:
    graded = [rollout for rollout in group if rollout.score.reward is not None]
    if len(graded) < 2:
        return "ungraded"
    if graded[0].score.correct:
        return "right"
    if len({rollout.episode.completion.text for rollout in graded}) == 1:
        return "identical"
    if not any(rollout.episode.last_turn.finished for rollout in graded):
        return "cut off"
    return "equal" if graded[0].score.correct is None else "wrong"


def _commonest(reasons: Iterable[str]) -> str:
    return next((reason[:200] for reason, _ in Counter(reasons).most_common(1)), "")
