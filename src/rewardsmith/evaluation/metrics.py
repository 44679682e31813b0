"""Sum up a model's attempts as the held-out figures that eval.json stores: accuracy, pass@k and mean rewards."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from rewardsmith.evaluation.attempts import Attempts
from rewardsmith.evaluation.statistics import (
    Interval,
    mean_interval,
    pass_at,
    share_difference_interval,
    share_interval,
)
from rewardsmith.rewards.signal import Signal
from rewardsmith.runs.eval_text import is_share

Figures = dict[str, dict[str, Any]]
"""For each figure's name: its `mean`, its `interval`, and the number of `prompts` that it is taken over."""
Values = Mapping[str, float | None]


def headline(signal: Signal) -> str:
    return "accuracy" if any(entry.role == "correctness" for entry in signal.entries.values()) else "reward"


def figure_names(signal: Signal, ks: Iterable[int]) -> list[str]:
    parts = [f"rewards/{name}" for name in signal.entries]
    if headline(signal) == "reward":
        return ["reward", "greedy_reward", *parts]
    return ["accuracy", "greedy_accuracy", *(f"pass@{k}" for k in sorted(set(ks))), "reward", *parts]


def metric_name(figure: str) -> str:
    """Some trackers take no @ in a name."""
    return f"eval_{figure.removeprefix('eval_').replace('@', '_at_')}"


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
