"""What a batch of results adds to the logs."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Literal

from rewardsmith.rewards.signal import Score, Signal

log = logging.getLogger(__name__)

Scaling = Literal["the total", "each reward", "nothing"]
"""What is divided by its standard deviation within a group."""

_TRL_EPSILON = 1e-4


def batch_metrics(
    signal: Signal, results: Sequence[Score], groups: Sequence[Hashable], step: int, scaling: Scaling
) -> dict[str, float]:
    grouped: dict[Hashable, list[Score]] = defaultdict(list)
    for group, result in zip(groups, results, strict=True):
        grouped[group].append(result)
    metrics = {
        "ungraded": fmean(result.reward is None for result in results),
        "flat_groups": fmean(map(is_flat, grouped.values())),
    }
    if judged := [result.correct for result in results if result.correct is not None]:
        metrics["accuracy"] = fmean(judged)
    for name, entry in signal.entries.items():
        by_group = scores_by_group(grouped.values(), name)
        metrics[f"rewards/{name}/weight"] = entry.weight_at(step)
        metrics[f"rewards/{name}/ungraded"] = fmean(name in result.ungraded for result in results)
        if not entry.traits.is_built_in:
            metrics[f"rewards/{name}/failed"] = fmean(name in result.failed for result in results)
        if by_group:
            metrics[f"rewards/{name}/mean"] = fmean(score for scores in by_group for score in scores)
        if verdicts := [result.verdicts[name] for result in results if name in result.verdicts]:
            for verdict in entry.traits.verdicts:
                metrics[f"rewards/{name}/verdicts/{verdict}"] = verdicts.count(verdict) / len(verdicts)
        # Only the spread within a group moves the model: a reward can have any mean and teach nothing.
        if spreads := [_deviation(scores) for scores in by_group if len(scores) > 1]:
            metrics[f"rewards/{name}/group_std"] = fmean(spreads)
    shares = advantage_shares(signal, grouped.values(), step, scaling)
    return metrics | {f"rewards/{name}/advantage_share": share for name, share in shares.items()}


def scores_by_group(groups: Iterable[Sequence[Score]], name: str) -> list[list[float]]:
    """One reward's scores, in the groups where it gave any."""
    scores = ([score for result in group if (score := result.parts[name]) is not None] for group in groups)
    return list(filter(None, scores))


def varies(values: Sequence[float]) -> bool:
    return len(values) > 1 and max(values) - min(values) > 1e-9


def is_flat(group: Sequence[Score]) -> bool:
    """Whether every advantage in it is 0."""
    return not varies([result.reward for result in group if result.reward is not None])


def advantage_terms(signal: Signal, group: Sequence[Score], step: int, scaling: Scaling) -> dict[str, list[float]]:
    """An advantage is the sum of each reward's weighted distance from its group's mean. These are its terms, for each
    graded completion. A flat group has none."""
    if is_flat(group):
        return {}
    graded, terms = [result for result in group if result.reward is not None], {}
    spread = _deviation([result.reward or 0.0 for result in graded])
    for name, entry in signal.entries.items():
        parts = [result.parts[name] or 0.0 for result in graded]
        divisor = (
            1 if scaling == "nothing" else _TRL_EPSILON + (_deviation(parts) if scaling == "each reward" else spread)
        )
        mean, factor = fmean(parts), entry.weight_at(step) / divisor
        terms[name] = [factor * (part - mean) for part in parts]
    return terms


def term_sizes(terms: Mapping[str, Sequence[float]]) -> dict[str, float]:
    return {name: sum(map(abs, own)) for name, own in terms.items()}


def as_shares(sizes: Mapping[str, float]) -> dict[str, float]:
    total = sum(sizes.values())
    return {name: size / total for name, size in sizes.items()} if total else {}


def advantage_shares(
    signal: Signal, groups: Iterable[Sequence[Score]], step: int, scaling: Scaling
) -> dict[str, float]:
    """Whose terms are largest? Empty when no completion has an advantage."""
    sizes: Counter[str] = Counter()
    for group in groups:
        sizes.update(term_sizes(advantage_terms(signal, group, step, scaling)))
    return as_shares(sizes)


def _deviation(values: Sequence[float]) -> float:
    """`statistics.stdev` computes in exact fractions, which is slow."""
    return math.dist(values, [fmean(values)] * len(values)) / math.sqrt(len(values) - 1)


class UngradedTally:
    """Counts ungraded completions by their first reason, and those that made a function fail. It says each once."""

    MAX_REASONS = 20

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.failures: Counter[str] = Counter()
        self.first_failure: dict[str, str] = {}

    def add(self, results: Sequence[Score], announce: bool = True) -> None:
        for result in results:
            for name in result.failed:
                if announce and name not in self.failures:
                    log.warning(
                        "A completion made %s fail, and gets its group's worst score. %s", name, result.why[name]
                    )
                self.failures[name] += 1
                self.first_failure.setdefault(name, result.why[name])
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
        for name, count in self.failures.items():
            log.warning("%d made %s fail, and got their group's worst score. %s", count, name, self.first_failure[name])
