"""TRL's metrics of vLLM's importance weights, over the rows that hold a completion.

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
    """A figure is NaN when no rank has a completion, and TRL leaves NaN out of its means."""
    mask, gaps = mask.bool(), (logps - sampling_logps).float()
    level, _, correction = args.vllm_importance_sampling_mode.partition("_")
    counted = gaps.nan_to_num(0.0).masked_fill(~mask, 0.0)
    raw = (counted.sum(dim=1)[mask.any(dim=1)] if level == "sequence" else counted[mask]).exp()
    clipped = raw.clamp(args.vllm_importance_sampling_clip_min or 0.0, args.vllm_importance_sampling_clip_max)
    is_modified = clipped != raw
    measured = {
        "sampling_logp_difference": gaps[mask & ~gaps.isnan()].abs(),
        "raw_importance_sampling_ratio": raw,
        "importance_sampling_ratio": clipped if correction == "truncate" else raw.masked_fill(is_modified, 0.0),
        "modified": is_modified.float(),
    }
    summaries = gather(torch.stack([_summary(values) for values in measured.values()])[None])
    metrics: dict[str, float] = {}
    for name, (counts, sums, lowest, highest) in zip(measured, summaries.permute(1, 2, 0).tolist(), strict=True):
        figures = {"mean": sum(sums) / max(sum(counts), 1), "min": min(lowest), "max": max(highest)}
        metrics |= {f"sampling/{name}/{kind}": value if any(counts) else math.nan for kind, value in figures.items()}
    return metrics | {"sampling/frac_modified_importance_sampling_ratio": metrics["sampling/modified/mean"]}


def _summary(values: Tensor) -> Tensor:
    """The count, the sum, the lowest and the highest."""
    if not len(values):
        return values.new_tensor([0, 0, math.inf, -math.inf])
    return torch.stack([values.new_tensor(len(values)), values.sum(), values.min(), values.max()])
