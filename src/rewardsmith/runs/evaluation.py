"""Held-out figures, as eval.json stores them and as they are printed."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from rewardsmith.rewards.signal import Result

_Z_95 = 1.96


def summarize(sampled: Sequence[Sequence[Result]], greedy: Sequence[Result], by_accuracy: bool) -> dict[str, Any]:
    """`sampled` holds each prompt's completions. Those of one prompt are not independent, so prompts are the unit."""

    def values(results: Sequence[Result]) -> list[float]:
        return [value for result in results if (value := result.correct if by_accuracy else result.reward) is not None]

    means = [fmean(graded) for results in sampled if (graded := values(results))]
    everything = [result for results in sampled for result in results]
    parts = {
        name: fmean(scores) if (scores := [s for r in everything if (s := r.parts[name]) is not None]) else None
        for name in greedy[0].parts
    }
    return {
        "metric": "accuracy" if by_accuracy else "reward",
        "sampled": fmean(means) if means else None,
        "interval": _interval(means, by_accuracy),
        "greedy": fmean(values(greedy)) if values(greedy) else None,
        "prompts": len(means),
        "samples_per_prompt": len(sampled[0]),
        "ungraded": sum(result.reward is None for result in everything),
        "parts": parts,
    }


def _interval(means: Sequence[float], is_share: bool) -> list[float] | None:
    """A 95% interval of the mean. For a share it is Wilson's, at the sample size that the prompts' spread implies."""
    if len(means) < 2:
        return None
    mean, variance = fmean(means), stdev(means) ** 2 / len(means)
    if not is_share:
        return [mean - _Z_95 * math.sqrt(variance), mean + _Z_95 * math.sqrt(variance)]
    pull = _Z_95**2 / (mean * (1 - mean) / variance if variance else len(means))
    half = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    return [max(0.0, (mean + pull / 2 - half) / (1 + pull)), min(1.0, (mean + pull / 2 + half) / (1 + pull))]


def describe(evaluation: Mapping[str, Any]) -> str:
    if "after" not in evaluation:
        return "Held-out accuracy was not measured: there are no held-out prompts."
    after = evaluation["after"]

    def show(value: float | None) -> str:
        return "not graded" if value is None else f"{value:.1%}" if after["metric"] == "accuracy" else f"{value:.3f}"

    title = "accuracy" if after["metric"] == "accuracy" else "mean reward (the recipe has no correctness reward)"
    lines = [f"Held-out {title} on {after['prompts']} prompts, {after['samples_per_prompt']} samples each:"]
    for moment in ("before", "after"):
        if figures := evaluation.get(moment):
            interval = " (95% interval {} to {})".format(*map(show, figures["interval"])) if figures["interval"] else ""
            notes = f", {figures['ungraded']} samples ungraded" if figures["ungraded"] else ""
            if figures["samples_per_prompt"] != after["samples_per_prompt"]:
                notes += f", from {figures['samples_per_prompt']} samples each"
            sampled, greedy = show(figures["sampled"]), show(figures["greedy"])
            lines.append(f"  {moment:<6} {sampled:>6} sampled{interval}, {greedy} greedy{notes}")
    return "\n".join(lines)
