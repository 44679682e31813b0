"""Means with their 95% intervals. Each value is one prompt's, since the samples of a prompt are not independent."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, variance

Interval = tuple[float, float]

_Z = NormalDist().inv_cdf(0.975)


def pass_at(k: int, right: int, samples: int) -> float:
    """The chance that k of the samples, drawn without replacement, hold a right one (Chen et al. 2021)."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def mean_interval(values: Sequence[float]) -> Interval:
    mean, half = fmean(values), _Z * math.sqrt(variance(values) / len(values))
    return mean - half, mean + half


def share_interval(shares: Sequence[float]) -> Interval:
    """Wilson's, at the sample size that the prompts' spread implies. For shares of 0 or 1, that is their number."""
    mean = fmean(shares)
    spread = fmean((share - mean) ** 2 for share in shares)
    pull = _Z**2 / len(shares) * (spread / (mean * (1 - mean)) if spread > 1e-12 else 1)
    half = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    return max(0.0, (mean + pull / 2 - half) / (1 + pull)), min(1.0, (mean + pull / 2 + half) / (1 + pull))


def share_difference_interval(differences: Sequence[float]) -> Interval:
    """Agresti and Min's: half a prompt is added that was won, half that was lost, and one that was tied.

    Without them, a few prompts that happen to agree would give an interval of no width.
    """
    count = len(differences) + 2
    mean, square = sum(differences) / count, (sum(each**2 for each in differences) + 1) / count
    half = _Z * math.sqrt((square - mean**2) / count)
    return max(-1.0, mean - half), min(1.0, mean + half)
