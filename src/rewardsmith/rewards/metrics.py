"""What a batch of results adds to the logs."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean, stdev
from typing import Literal

from rewardsmith.rewards.signal import Result, Signal

log = logging.getLogger(__name__)

Scaling = Literal["the total", "each reward", "nothing"]
"""What is divided by its standard deviation within a group."""

_TRL_EPSILON = 1e-4


def batch_metrics(
    signal: Signal, results: Sequence[Result], groups: Sequence[Hashable], step: int, scaling: Scaling
) -> dict[str, float]:
    grouped: dict[Hashable, list[Result]] = defaultdict(list)
    for group, result in zip(groups, results, strict=True):
        grouped[group].append(result)
    metrics = {
        "ungraded": fmean(result.reward is None for result in results),
        "flat_groups": fmean(map(is_flat, grouped.values())),
    }
    if judged := [result.correct for result in results if result.correct is not None]:
        metrics["accuracy"] = fmean(judged)
    for name, term in signal.terms.items():
        by_group = scores_by_group(grouped.values(), name)
        metrics[f"rewards/{name}/weight"] = term.weight_at(step)
        metrics[f"rewards/{name}/ungraded"] = fmean(name in result.ungraded for result in results)
        if by_group:
            metrics[f"rewards/{name}/mean"] = fmean(score for scores in by_group for score in scores)
        if verdicts := [result.verdicts[name] for result in results if name in result.verdicts]:
            for verdict in term.reward.verdict_names:
                metrics[f"rewards/{name}/verdicts/{verdict}"] = verdicts.count(verdict) / len(verdicts)
        # Only the spread within a group moves the model: a reward can have any mean and teach nothing.
        if spreads := [stdev(scores) for scores in by_group if len(scores) > 1]:
            metrics[f"rewards/{name}/group_std"] = fmean(spreads)
    shares = advantage_shares(signal, grouped.values(), step, scaling)
    return metrics | {f"rewards/{name}/advantage_share": share for name, share in shares.items()}


def scores_by_group(groups: Iterable[Sequence[Result]], name: str) -> list[list[float]]:
    """One reward's scores, in the groups where it gave any."""
    scores = ([score for result in group if (score := result.parts[name]) is not None] for group in groups)
    return list(filter(None, scores))


def varies(values: Sequence[float]) -> bool:
    return len(values) > 1 and max(values) - min(values) > 1e-9


def is_flat(group: Sequence[Result]) -> bool:
    """Whether every advantage in it is 0."""
    return not varies([result.reward for result in group if result.reward is not None])


def advantage_shares(
    signal: Signal, groups: Iterable[Sequence[Result]], step: int, scaling: Scaling
) -> dict[str, float]:
    """An advantage is the sum of each reward's weighted distance from its group's mean. Whose terms are largest?

    Empty when no completion has an advantage.
    """
    sizes = dict.fromkeys(signal.terms, 0.0)
    for group in (group for group in groups if not is_flat(group)):
        graded = [result for result in group if result.reward is not None]
        spread = stdev(result.reward or 0.0 for result in graded)
        for name, term in signal.terms.items():
            parts = [result.parts[name] or 0.0 for result in graded]
            mean, divisor = fmean(parts), stdev(parts) if scaling == "each reward" else spread
            size = abs(term.weight_at(step)) * sum(abs(part - mean) for part in parts)
            sizes[name] += size if scaling == "nothing" else size / (divisor + _TRL_EPSILON)
    total = sum(sizes.values())
    return {name: size / total for name, size in sizes.items()} if total else {}


class UngradedTally:
    """Counts ungraded completions by their first reason, and says each reason once."""

    MAX_REASONS = 20

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}

    def add(self, results: Sequence[Result], announce: bool = True) -> None:
        for result in results:
            if result.ungraded:
                reason = f"{result.ungraded[0]}: {result.why[result.ungraded[0]]}"
                if reason not in self.counts and len(self.counts) >= self.MAX_REASONS:
                    reason = "other reasons"
                if announce and reason not in self.counts:
                    log.warning("A completion is ungraded, and stays out of its group's baseline. %s", reason)
                self.counts[reason] = self.counts.get(reason, 0) + 1

    def report(self) -> None:
        for reason, count in self.counts.items():
            log.warning("%d ungraded. %s", count, reason)
