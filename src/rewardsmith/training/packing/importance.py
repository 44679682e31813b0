"""Compute TRL's metrics of vLLM's importance weights, over the rows that hold a completion.

TRL's own count a filler row as perfect agreement, and an empty micro-batch as a ratio of 0.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

MEAN_RATIO = "sampling/importance_sampling_ratio/mean"


def importance_metrics(
    logps: Tensor, sampling_logps: Tensor, mask: Tensor, args: Any, gather: Callable[[Tensor], Tensor]
) -> dict[str, float]:
    """Return the metrics over all ranks. Each is NaN when no rank has a completion, and TRL leaves NaN out of means."""
    measured = _measure(logps, sampling_logps, mask.bool(), args)
    local = torch.stack([_summary(values) for values in measured.values()])
    summaries = gather(local[None]).permute(1, 2, 0).tolist()  # By quantity, by statistic, and by rank.

    metrics: dict[str, float] = {}
    for name, (counts, sums, lowest, highest) in zip(measured, summaries, strict=True):
        if any(counts):
            statistics = {"mean": sum(sums) / sum(counts), "min": min(lowest), "max": max(highest)}
        else:
            statistics = dict.fromkeys(("mean", "min", "max"), math.nan)
        for statistic, value in statistics.items():
            metrics[f"sampling/{name}/{statistic}"] = value
    metrics["sampling/frac_modified_importance_sampling_ratio"] = metrics["sampling/modified/mean"]
    return metrics


def _measure(logps: Tensor, sampling_logps: Tensor, mask: Tensor, args: Any) -> dict[str, Tensor]:
    """Return this rank's values of each quantity: one for each token, or for each completion."""
    level, _, correction = args.vllm_importance_sampling_mode.partition("_")
    gaps = (logps - sampling_logps).float()
    counted = gaps.nan_to_num(0.0).masked_fill(~mask, 0.0)
    if level == "sequence":
        has_a_completion = mask.any(dim=1)
        raw = counted.sum(dim=1)[has_a_completion].exp()
    else:
        raw = counted[mask].exp()
    clipped = raw.clamp(args.vllm_importance_sampling_clip_min or 0.0, args.vllm_importance_sampling_clip_max)
    is_modified = clipped != raw
    return {
        "sampling_logp_difference": gaps[mask & ~gaps.isnan()].abs(),
        "raw_importance_sampling_ratio": raw,
        "importance_sampling_ratio": clipped if correction == "truncate" else raw.masked_fill(is_modified, 0.0),
        "modified": is_modified.float(),
    }


def _summary(values: Tensor) -> Tensor:
    """Return the count, the sum, the lowest and the highest."""
    if not len(values):
        return values.new_tensor([0, 0, math.inf, -math.inf])
    return torch.stack([values.new_tensor(len(values)), values.sum(), values.min(), values.max()])
