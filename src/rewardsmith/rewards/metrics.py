"""Compute the logged metrics of a batch of scores, and count the completions that could not be graded."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Literal

from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.rewards.signal import Score, Signal

log = logging.getLogger(__name__)

Scaling = Literal["the total", "each reward", "nothing"]
"""What is divided by its standard deviation within a group."""

_TRL_EPSILON = 1e-4


def batch_metrics(
    signal: Signal, scores: Sequence[Score], groups: Sequence[Hashable], step: int, scaling: Scaling
) -> dict[str, float]:
    """Return a batch's metrics by name. `groups` holds the group of each score."""
    grouped: dict[Hashable, list[Score]] = defaultdict(list)
    for group, score in zip(groups, scores, strict=True):
        grouped[group].append(score)

    metrics = {
        "ungraded": fmean(score.reward is None for score in scores),
        "flat_groups": fmean(map(is_flat, grouped.values())),
    }
    decided = [score.correct for score in scores if score.correct is not None]
    if decided:
        metrics["accuracy"] = fmean(decided)
        metrics["flat_correctness"] = fmean(not differs_in_correctness(signal, group) for group in grouped.values())
    for name, entry in signal.entries.items():
        for metric, value in _reward_metrics(entry, scores, grouped.values(), step).items():
            metrics[f"rewards/{name}/{metric}"] = value
    for name, share in advantage_shares(signal, grouped.values(), step, scaling).items():
        metrics[f"rewards/{name}/advantage_share"] = share
    return metrics


def _reward_metrics(
    entry: RewardEntry, scores: Sequence[Score], groups: Iterable[Sequence[Score]], step: int
) -> dict[str, float]:
    name = entry.name
    metrics = {"weight": entry.weight_at(step), "ungraded": fmean(name in score.ungraded for score in scores)}
    if entry.traits.judging or not entry.traits.is_built_in:
        metrics["failed"] = fmean(name in score.failed for score in scores)

    by_group = scores_by_group(groups, name)
    if by_group:
        metrics["mean"] = fmean(part for parts in by_group for part in parts)

    verdicts = [score.verdicts[name] for score in scores if name in score.verdicts]
    if verdicts:
        for verdict in entry.traits.verdicts:
            metrics[f"verdicts/{verdict}"] = verdicts.count(verdict) / len(verdicts)

    # Only the spread within a group moves the model: a reward can have any mean and teach nothing.
    spreads = [_deviation(parts) for parts in by_group if len(parts) > 1]
    if spreads:
        metrics["group_std"] = fmean(spreads)
    return metrics


def scores_by_group(groups: Iterable[Sequence[Score]], name: str) -> list[list[float]]:
    """Return one reward's unweighted scores, for each group in which it gave any."""
    by_group = []
    for group in groups:
        parts = [score.parts[name] for score in group]
        given = [part for part in parts if part is not None]
        if given:
            by_group.append(given)
    return by_group


def varies(values: Sequence[float]) -> bool:
    """Whether the values differ by more than rounding."""
    return len(values) > 1 and max(values) - min(values) > 1e-9


def differs_in_correctness(signal: Signal, group: Sequence[Score]) -> bool:
    """Partial credit counts. Where no correctness reward applies, any difference in the total does."""
    graded = [score for score in group if score.reward is not None]
    by_reward = [parts for entry in signal.correctness_entries for parts in scores_by_group([graded], entry.name)]
    if by_reward:
        return any(map(varies, by_reward))
    return not is_flat(graded)


def is_flat(group: Sequence[Score]) -> bool:
    """Whether every advantage in the group is 0."""
    return not varies([score.reward for score in group if score.reward is not None])


def advantage_terms(signal: Signal, group: Sequence[Score], step: int, scaling: Scaling) -> dict[str, list[float]]:
    """Return what each reward adds to the advantage of each graded completion. A flat group has no terms.

    An advantage is the sum of each reward's weighted distance from its group's mean.
    """
    if is_flat(group):
        return {}
    graded = [score for score in group if score.reward is not None]
    spread_of_total = _deviation([score.reward or 0.0 for score in graded])
    terms = {}
    for name, entry in signal.entries.items():
        parts = [score.parts[name] or 0.0 for score in graded]
        factor = entry.weight_at(step)
        if scaling == "each reward":
            factor /= _TRL_EPSILON + _deviation(parts)
        elif scaling == "the total":
            factor /= _TRL_EPSILON + spread_of_total
        mean = fmean(parts)
        terms[name] = [factor * (part - mean) for part in parts]
    return terms


def term_sizes(terms: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Add up the absolute values of each reward's advantage terms."""
    return {name: sum(map(abs, values)) for name, values in terms.items()}


def as_shares(sizes: Mapping[str, float]) -> dict[str, float]:
    """Scale the sizes so that they add up to 1. If all are 0, there are no shares."""
    total = sum(sizes.values())
    if not total:
        return {}
    return {name: size / total for name, size in sizes.items()}


def advantage_shares(
    signal: Signal, groups: Iterable[Sequence[Score]], step: int, scaling: Scaling
) -> dict[str, float]:
    """Return each reward's share of the advantages. There are none when no completion has an advantage."""
    sizes: Counter[str] = Counter()
    for group in groups:
        sizes.update(term_sizes(advantage_terms(signal, group, step, scaling)))
    return as_shares(sizes)


def _deviation(values: Sequence[float]) -> float:
    """Return the sample standard deviation. `statistics.stdev` computes in exact fractions, which is slow."""
    return math.dist(values, [fmean(values)] * len(values)) / math.sqrt(len(values) - 1)


class UngradedTally:
    """Counts ungraded completions by their first reason, and those that made a function fail. Each is logged once."""

    MAX_REASONS = 20

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.failures: Counter[str] = Counter()
        self.first_failure: dict[str, str] = {}

    def add(self, scores: Sequence[Score], announce: bool = True) -> None:
        for score in scores:
            for name in score.failed:
                self._count_failure(name, score.why[name], announce)
            if score.ungraded:
                name = score.ungraded[0]
                self._count_ungraded(f"{name}: {score.why[name]}", announce)

    def report(self) -> None:
        for reason, count in self.counts.items():
            log.warning("%d ungraded. %s", count, reason)
        for name, count in self.failures.items():
            log.warning("%d made %s fail, and got their group's worst score. %s", count, name, self.first_failure[name])

    def _count_failure(self, name: str, why: str, announce: bool) -> None:
        if announce and name not in self.failures:
            log.warning("A completion made %s fail, and gets its group's worst score. %s", name, why)
        self.failures[name] += 1
        self.first_failure.setdefault(name, why)

    def _count_ungraded(self, reason: str, announce: bool) -> None:
        if reason not in self.counts and len(self.counts) >= self.MAX_REASONS:
            reason = "other reasons"
        if announce and reason not in self.counts:
            log.warning("A completion is ungraded, and stays out of its group's baseline. %s", reason)
        self.counts[reason] = self.counts.get(reason, 0) + 1
