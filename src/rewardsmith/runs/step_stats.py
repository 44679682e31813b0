"""Reduce the rollouts of a training step to the few statistics that the guards keep, in guards.jsonl."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

from rewardsmith.rewards.base import NO_VERDICT
from rewardsmith.rewards.metrics import is_flat, scores_by_group, varies
from rewardsmith.rewards.signal import Score
from rewardsmith.rollouts.records import Rollout

_LONGEST_REASON = 200


@dataclass(frozen=True)
class Moments:
    """The mean of some values, with its uncertainty."""

    mean: float
    error: float
    """The mean's standard error. With fewer than two values it is infinite."""

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        mean = fmean(values or [0.0])
        count = len(values)
        if count < 2:
            return cls(mean, math.inf)
        squares = sum((value - mean) ** 2 for value in values)
        return cls(mean, math.sqrt(squares / (count - 1) / count))

    def exceeds(self, other: "Moments", standard_errors: float) -> bool:
        """Return whether this mean is above the other by more than so many standard errors of their difference."""
        return self.mean - other.mean > standard_errors * math.hypot(self.error, other.error) + 1e-9


@dataclass(frozen=True)
class RewardStats:
    """What one reward gave in one step."""

    means: list[float]
    """Its mean score in each group that it graded."""
    varies: bool
    """Whether its scores differ within any group."""
    reason: str
    """The commonest reason that it gave with a score."""
    ungraded: float
    """The share that it left ungraded, of the completions that it applied to."""
    failure: str
    """The commonest reason for leaving one ungraded."""
    no_verdict: float = 0.0
    """The share on which a judge gave no verdict, of the completions that it was asked about."""
    why_no_verdict: str = ""


@dataclass(frozen=True)
class StepStats:
    """The statistics of one step. The fields' names are keys of guards.jsonl."""

    step: int
    groups: int
    flat_causes: dict[str, int]
    """The groups with equal rewards, counted by their likely cause."""
    completions: int
    cut_off: int
    has_gradient: bool
    accuracy: list[float]
    """The accuracy of each group. Completions of one prompt are not independent, so groups are the unit."""
    rewards: dict[str, RewardStats]
    """The statistics of each reward that applied to any completion."""
    importance_ratio: float | None = None
    """The mean weight by which TRL corrected for vLLM's sampling."""

    @property
    def flat(self) -> int:
        return sum(self.flat_causes.values())

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        fields = {name: record[name] for name in cls.__dataclass_fields__ if name in record}
        fields["rewards"] = {name: RewardStats(**stats) for name, stats in record["rewards"].items()}
        return cls(**fields)


def step_stats(
    step: int, groups: Sequence[Sequence[Rollout]], masks_cut_off: bool, importance_ratio: float | None = None
) -> StepStats:
    """Sum up a step's groups. `masks_cut_off` says whether the loss leaves out the completions that were cut off."""
    score_groups = [[rollout.score for rollout in group] for group in groups]
    flat_causes: Counter[str] = Counter()
    has_gradient = False
    accuracy = []
    for group, scores in zip(groups, score_groups, strict=True):
        if is_flat(scores):
            flat_causes[_flat_cause(group)] += 1
        elif any(_counts_in_loss(rollout, masks_cut_off) for rollout in group):
            has_gradient = True
        verdicts = [score.correct for score in scores if score.correct is not None]
        if verdicts:
            accuracy.append(round(fmean(verdicts), 6))

    rewards = {}
    for name in score_groups[0][0].parts:
        stats = _reward_stats(name, score_groups)
        if stats:
            rewards[name] = stats

    rollouts = [rollout for group in groups for rollout in group]
    return StepStats(
        step=step,
        groups=len(groups),
        flat_causes=dict(flat_causes),
        completions=len(rollouts),
        cut_off=sum(not rollout.episode.last_turn.finished for rollout in rollouts),
        has_gradient=has_gradient,
        accuracy=accuracy,
        rewards=rewards,
        importance_ratio=importance_ratio,
    )


def _counts_in_loss(rollout: Rollout, masks_cut_off: bool) -> bool:
    if rollout.score.reward is None:
        return False
    return rollout.episode.last_turn.finished or not masks_cut_off


def _reward_stats(name: str, score_groups: Sequence[Sequence[Score]]) -> RewardStats | None:
    """Return one reward's statistics, or None if it applied to no completion."""
    scores = [score for group in score_groups for score in group]
    reasons = [score.why[name] for score in scores if score.parts[name] is not None]
    failures = [score.why[name] for score in scores if name in score.ungraded]
    if not reasons and not failures:
        return None
    parts_by_group = scores_by_group(score_groups, name)
    asked = [score for score in scores if score.verdicts.get(name) not in (None, "rule", "empty")]
    undecided = [score.why[name] for score in asked if name in score.failed and score.verdicts[name] in NO_VERDICT]
    return RewardStats(
        means=[round(fmean(parts), 6) for parts in parts_by_group],
        varies=any(map(varies, parts_by_group)),
        reason=_commonest(reasons),
        ungraded=len(failures) / (len(reasons) + len(failures)),
        failure=_commonest(failures),
        no_verdict=len(undecided) / max(len(asked), 1),
        why_no_verdict=_commonest(undecided),
    )


def _flat_cause(group: Sequence[Rollout]) -> str:
    """Return the likeliest reason why a group's totals are all equal. The guards have advice for each."""
    graded = [rollout for rollout in group if rollout.score.reward is not None]
    if len(graded) < 2:
        return "ungraded"
    if graded[0].score.correct:
        return "right"
    if len({rollout.episode.completion.text for rollout in graded}) == 1:
        return "identical"
    if not any(rollout.episode.last_turn.finished for rollout in graded):
        return "cut off"
    if graded[0].score.correct is None:
        return "equal"
    return "wrong"


def _commonest(reasons: Sequence[str]) -> str:
    if not reasons:
        return ""
    reason, _ = Counter(reasons).most_common(1)[0]
    return reason[:_LONGEST_REASON]
