"""Sum up a model's attempts as the held-out metrics that eval.json stores: accuracy, pass@k and mean rewards."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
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
from rewardsmith.rollouts.metrics import episode_metrics
from rewardsmith.runs.eval_text import is_share

Figures = dict[str, dict[str, Any]]
"""For each metric's name: its `mean`, its `interval`, and the number of `prompts` that it is taken over.

eval.json stores this under the key `figures`.
"""
PromptValues = Mapping[str, float | None]
"""One prompt's value of each metric. It is None where too few of the prompt's completions were graded."""
IntervalMethod = Callable[[Sequence[float]], Interval]

_NO_TASK = "(no task)"


def headline(signal: Signal) -> str:
    """Return the name of the main metric: accuracy, or the mean reward if no reward decides correctness."""
    return "accuracy" if signal.correctness_entries else "reward"


def figure_names(signal: Signal, ks: Iterable[int]) -> list[str]:
    """Return the names of the metrics to measure, with the main one first. There is a pass@k for each of `ks`."""
    reward_names = [f"rewards/{name}" for name in signal.entries]
    if headline(signal) == "reward":
        return ["reward", "greedy_reward", *reward_names]
    pass_names = [f"pass@{k}" for k in sorted(set(ks))]
    return ["accuracy", "greedy_accuracy", *pass_names, "reward", *reward_names]


def metric_name(figure: str) -> str:
    """Return the name under which a held-out metric is logged. Some trackers take no @ in a name."""
    return f"eval_{figure.removeprefix('eval_').replace('@', '_at_')}"


def summarize(
    attempts: Sequence[Attempts], names: Sequence[str], all_tasks: Sequence[str | None] = ()
) -> dict[str, Any]:
    """Return the named metrics of one model, over all prompts and for each task.

    `all_tasks` has the task of every held-out prompt, also of those that were not attempted. By default, all were.
    """
    out_of = Counter(task or _NO_TASK for task in all_tasks or [prompt.task for prompt in attempts])
    counts: dict[str, Any] = {
        "prompts": len(attempts),
        "out_of": out_of.total(),
        "samples_per_prompt": len(attempts[0].sampled),
        "ungraded": _ungraded(attempts),
    }
    episodes = episode_metrics(sum((prompt.counts for prompt in attempts), Counter()))
    if episodes:
        counts["episodes"] = episodes
    attempts_by_task = defaultdict(list)
    for prompt in attempts:
        attempts_by_task[prompt.task or _NO_TASK].append(prompt)
    task_counts = {
        task: {"prompts": len(some), "out_of": out_of[task], "ungraded": _ungraded(some)}
        for task, some in attempts_by_task.items()
    }
    values = []
    for prompt in attempts:
        values.append({name: _value(name, prompt) for name in names})
    interval_of_shares = partial(share_interval, samples=counts["samples_per_prompt"])
    return counts | _overall_and_by_task(attempts, values, interval_of_shares) | {"task_counts": task_counts}


def _ungraded(attempts: Sequence[Attempts]) -> int:
    return sum(score.reward is None for prompt in attempts for score in prompt.sampled)


def compare(first: Sequence[Attempts], second: Sequence[Attempts], names: Sequence[str]) -> dict[str, Any]:
    """Return the second model's metrics less the first's, paired by prompt."""
    differences = []
    for old, new in zip(first, second, strict=True):
        differences.append({name: _difference(_value(name, old), _value(name, new)) for name in names})
    return _overall_and_by_task(first, differences, share_difference_interval)


def _difference(old: float | None, new: float | None) -> float | None:
    if old is None or new is None:
        return None
    return new - old


def _value(name: str, attempts: Attempts) -> float | None:
    """Return one prompt's value of a metric, from those of its completions that were graded."""
    scores = [attempts.greedy] if name.startswith("greedy_") else attempts.sampled
    if name.startswith("rewards/"):
        values = [score.parts[name.removeprefix("rewards/")] for score in scores]
    elif is_share(name):
        values = [score.correct for score in scores]
    else:
        values = [score.reward for score in scores]

    graded = [value for value in values if value is not None]
    if not graded:
        return None
    if not name.startswith("pass@"):
        return fmean(graded)
    k = int(name.removeprefix("pass@"))
    if len(graded) < k:
        return None
    return pass_at(k, right=int(sum(graded)), samples=len(graded))


def _overall_and_by_task(
    attempts: Sequence[Attempts], values: Sequence[PromptValues], interval_of_shares: IntervalMethod
) -> dict[str, Any]:
    """Average the values over all prompts, and over each task's prompts if there are several tasks."""
    values_by_task: dict[str, list[PromptValues]] = {}
    for prompt, prompt_values in zip(attempts, values, strict=True):
        values_by_task.setdefault(prompt.task or _NO_TASK, []).append(prompt_values)

    tasks = {}
    if len(values_by_task) > 1:
        tasks = {task: _average(values_by_task[task], interval_of_shares) for task in sorted(values_by_task)}
    return {"figures": _average(values, interval_of_shares), "tasks": tasks}


def _average(prompts: Sequence[PromptValues], interval_of_shares: IntervalMethod) -> Figures:
    """Return each metric's mean over the prompts that have a value for it. An interval needs two of them."""
    figures: Figures = {}
    for name in prompts[0]:
        values = [prompt[name] for prompt in prompts]
        known = [value for value in values if value is not None]
        figure: dict[str, Any] = {"mean": None, "interval": None, "prompts": len(known)}
        if known:
            figure["mean"] = fmean(known)
        if len(known) > 1:
            interval_of = interval_of_shares if is_share(name) else mean_interval
            figure["interval"] = list(interval_of(known))
        figures[name] = figure
    return figures
