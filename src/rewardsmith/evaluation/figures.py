"""Held-out figures, as eval.json stores them and as they are printed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rewardsmith.evaluation.statistics import (
    Interval,
    mean_interval,
    pass_at,
    share_difference_interval,
    share_interval,
)
from rewardsmith.rewards.signal import Result, Signal

Figures = dict[str, dict[str, Any]]
"""For each figure's name: its `mean`, its `interval`, and the number of `prompts` that it is taken over."""
Values = Mapping[str, float | None]


@dataclass(frozen=True)
class Attempts:
    """A model's graded completions of one prompt."""

    task: str | None
    sampled: Sequence[Result]
    greedy: Result


def headline(signal: Signal) -> str:
    return "accuracy" if any(term.role == "correctness" for term in signal.terms.values()) else "reward"


def figure_names(signal: Signal, ks: Iterable[int]) -> list[str]:
    parts = [f"rewards/{name}" for name in signal.terms]
    if headline(signal) == "reward":
        return ["reward", "greedy_reward", *parts]
    return ["accuracy", "greedy_accuracy", *(f"pass@{k}" for k in sorted(set(ks))), "reward", *parts]


def metric_name(figure: str) -> str:
    """Some trackers take no @ in a name."""
    return f"eval_{figure.removeprefix('eval_').replace('@', '_at_')}"


def is_share(figure: str) -> bool:
    return figure in ("accuracy", "greedy_accuracy") or figure.startswith("pass@")


def summarize(attempts: Sequence[Attempts], names: Sequence[str]) -> dict[str, Any]:
    counts = {"prompts": len(attempts), "samples_per_prompt": len(attempts[0].sampled)}
    counts["ungraded"] = sum(result.reward is None for each in attempts for result in each.sampled)
    values = [{name: _value(name, each) for name in names} for each in attempts]
    return counts | _by_task(attempts, values, share_interval)


def compare(first: Sequence[Attempts], second: Sequence[Attempts], names: Sequence[str]) -> dict[str, Any]:
    """The second model less the first, prompt by prompt."""

    def difference(old: float | None, new: float | None) -> float | None:
        return None if old is None or new is None else new - old

    pairs = zip(first, second, strict=True)
    values = [{name: difference(_value(name, old), _value(name, new)) for name in names} for old, new in pairs]
    return _by_task(first, values, share_difference_interval)


def _value(name: str, attempts: Attempts) -> float | None:
    """One prompt's figure, from its samples that were graded."""
    results = [attempts.greedy] if name.startswith("greedy_") else attempts.sampled
    if name.startswith("rewards/"):
        values = [result.parts[name.removeprefix("rewards/")] for result in results]
    else:
        values = [result.correct if is_share(name) else result.reward for result in results]
    graded = [value for value in values if value is not None]
    if name.startswith("pass@"):
        k = int(name.removeprefix("pass@"))
        return pass_at(k, int(sum(graded)), len(graded)) if len(graded) >= k else None
    return fmean(graded) if graded else None


def _by_task(
    attempts: Sequence[Attempts], values: Sequence[Values], of_shares: Callable[[Sequence[float]], Interval]
) -> dict[str, Any]:
    def figures(prompts: Sequence[Values]) -> Figures:
        found: Figures = {}
        for name in values[0]:
            known = [value for each in prompts if (value := each[name]) is not None]
            interval = list((of_shares if is_share(name) else mean_interval)(known)) if known[1:] else None
            found[name] = {"mean": fmean(known) if known else None, "interval": interval, "prompts": len(known)}
        return found

    tasks: dict[str, list[Values]] = {}
    for each, own in zip(attempts, values, strict=True):
        tasks.setdefault(each.task or "(no task)", []).append(own)
    several = sorted(tasks) if len(tasks) > 1 else []
    return {"figures": figures(values), "tasks": {task: figures(tasks[task]) for task in several}}


def shown(name: str, value: float | None, sign: str = "") -> str:
    return "not graded" if value is None else format(value, f"{sign}.1%" if is_share(name) else f"{sign}.3f")


def shown_interval(name: str, figure: Mapping[str, Any], sign: str = "") -> str:
    return " to ".join(shown(name, end, sign) for end in figure["interval"] or ())


def describe(evaluation: Mapping[str, Any]) -> str:
    """What training prints last."""
    lines = _before_and_after(evaluation) if "after" in evaluation else [NOT_MEASURED]
    return "\n".join(lines + ([describe_best(evaluation["best"])] if "best" in evaluation else []))


NOT_MEASURED = "Held-out accuracy was not measured: there are no held-out prompts."


def describe_best(best: Mapping[str, Any]) -> str:
    kept = "It is the final model" if best["is_final"] else "It is kept beside the final model"
    return f"Best on the validation prompts: {best['checkpoint']}, with {best['metric']} {best['value']:.3f}. {kept}."


def _before_and_after(evaluation: Mapping[str, Any]) -> list[str]:
    after = evaluation["after"]
    name = next(iter(after["figures"]))
    title = "accuracy" if name == "accuracy" else "mean reward (the recipe has no correctness reward)"
    lines = [f"Held-out {title} on {after['prompts']} prompts, {after['samples_per_prompt']} samples each:"]
    for moment in ("before", "after"):
        if summary := evaluation.get(moment):
            sampled, greedy = summary["figures"][name], summary["figures"][f"greedy_{name}"]
            interval = f" (95% interval {shown_interval(name, sampled)})" if sampled["interval"] else ""
            notes = f", {summary['ungraded']} samples ungraded" if summary["ungraded"] else ""
            if summary["samples_per_prompt"] != after["samples_per_prompt"]:
                notes += f", from {summary['samples_per_prompt']} samples each"
            lines.append(
                f"  {moment:<6} {shown(name, sampled['mean']):>6} sampled{interval}, "
                f"{shown(name, greedy['mean'])} greedy{notes}"
            )
    return lines
