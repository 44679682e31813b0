"""Compute pass@k, and the 95% intervals of means.

Each value in a mean is one prompt's, since the samples of a prompt are not independent.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, variance

Interval = tuple[float, float]

_Z = NormalDist().inv_cdf(0.975)


def pass_at(k: int, right: int, samples: int) -> float:
    """Return the chance that k of the samples, drawn without replacement, hold a right one (Chen et al. 2021)."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def mean_interval(values: Sequence[float]) -> Interval:
    """Return the interval of a mean by the normal approximation."""
    mean = fmean(values)
    half_width = _Z * math.sqrt(variance(values) / len(values))
    return mean - half_width, mean + half_width


def share_interval(shares: Sequence[float], samples: int = 1) -> Interval:
    """Return Wilson's interval, at the sample size that the prompts' spread implies. Each has so many `samples`.

    For shares of 0 or 1, that size is their number. It is never above the number of all samples.
    """
    mean = fmean(shares)
    spread = fmean((share - mean) ** 2 for share in shares)
    pull = _Z**2 / len(shares)  # Wilson's z²/n, which pulls the centre towards 1/2.
    if spread > 1e-12:
        pull *= max(spread / (mean * (1 - mean)), 1 / samples)
    half_width = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    low = (mean + pull / 2 - half_width) / (1 + pull)
    high = (mean + pull / 2 + half_width) / (1 + pull)
    return max(0.0, low), min(1.0, high)


def share_difference_interval(differences: Sequence[float]) -> Interval:
    """Return Agresti and Min's interval for the mean of paired differences between shares.

    It adds half a prompt that was won, half that was lost, and one that was tied. Without them, a few prompts that
    happen to agree would give an interval of no width.
    """
    count = len(differences) + 2
    mean = sum(differences) / count
    mean_square = (sum(difference**2 for difference in differences) + 1) / count
    half_width = _Z * math.sqrt((mean_square - mean**2) / count)
    return max(-1.0, mean - half_width), min(1.0, mean + half_width)
