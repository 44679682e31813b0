"""Put the held-out metrics of eval.json into words, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any

from rewardsmith.wording import part_of

NOT_MEASURED = "Held-out accuracy was not measured: there are no held-out prompts."


def is_share(name: str) -> bool:
    """Return whether a metric is a share of completions or prompts, as opposed to a mean reward."""
    return name in ("accuracy", "greedy_accuracy") or name.startswith("pass@")


def shown(name: str, value: float | None, sign: str = "") -> str:
    """Format a value of the named metric. With a `sign` of "+", a positive value shows its sign too."""
    if value is None:
        return "not graded"
    if is_share(name):
        return f"{value:{sign}.1%}"
    return f"{value:{sign}.3f}"


def shown_interval(name: str, figure: Mapping[str, Any], sign: str = "") -> str:
    """Format a metric's interval, as in "40.0% to 60.0%". The text is empty if it has none."""
    if not figure["interval"]:
        return ""
    low, high = figure["interval"]
    return f"{shown(name, low, sign)} to {shown(name, high, sign)}"


def prompts_in(summary: Mapping[str, Any], task: str | None = None) -> str:
    """Say how many prompts a metric is from, as in "500 of 1,319 prompts". An older run has not stored the total."""
    counts = _counts(summary, task)
    return f"{part_of(counts['prompts'], counts.get('out_of'))} prompts" if counts else ""


def ungraded_in(summary: Mapping[str, Any], task: str | None = None) -> str:
    """Say how many samples a metric leaves out because they were not graded. The text is empty if none."""
    counts = _counts(summary, task)
    if not counts or not counts["ungraded"]:
        return ""
    return f"{counts['ungraded']:,} of {counts['prompts'] * summary['samples_per_prompt']:,} samples ungraded"


def describe_episodes(summary: Mapping[str, Any]) -> str:
    """Say how the sampled episodes went. The text is empty for tasks of one turn."""
    if "episodes" not in summary:
        return ""
    metrics = dict(summary["episodes"])
    text = f"{metrics.pop('episodes/turns'):.1f} turns an episode"
    calls, failures = metrics.pop("tools/call_frequency"), metrics.pop("tools/failure_frequency")
    if calls:
        text += f", and {calls:.1f} calls, of which {failures:.0%} failed"
    endings = [
        f"{share:.0%} {name.removeprefix('episodes/').replace('_', ' ')}" for name, share in metrics.items() if share
    ]
    return f"{text}; {', '.join(endings)}"


def _counts(summary: Mapping[str, Any], task: str | None) -> Mapping[str, Any] | None:
    counts: Mapping[str, Any] | None = summary if task is None else summary.get("task_counts", {}).get(task)
    return counts


def describe(evaluation: Mapping[str, Any]) -> str:
    """Return the summary of eval.json that training prints last."""
    lines = _before_and_after(evaluation) if "after" in evaluation else [NOT_MEASURED]
    if "best" in evaluation:
        lines.append(describe_best(evaluation["best"]))
    return "\n".join(lines)


def describe_best(best: Mapping[str, Any]) -> str:
    kept = "It is the final model" if best["is_final"] else "It is kept beside the final model"
    prompts = "the validation prompts"
    if best.get("prompts") != best.get("out_of"):
        prompts = f"{part_of(best['prompts'], best['out_of'])} validation prompts"
    return f"Best on {prompts}: {best['checkpoint']}, with {best['metric']} {best['value']:.3f}. {kept}."


def _before_and_after(evaluation: Mapping[str, Any]) -> list[str]:
    after = evaluation["after"]
    name = next(iter(after["figures"]))  # The main metric comes first.
    if name == "loss":
        moments = [moment for moment in ("before", "after") if moment in evaluation]
        losses = [f"  {moment:<6} {shown(name, evaluation[moment]['figures'][name]['mean'])}" for moment in moments]
        return [f"Held-out loss on {prompts_in(after)} (the recipe has no rewards):", *losses]
    title = "accuracy" if name == "accuracy" else "mean reward (the recipe has no correctness reward)"
    lines = [f"Held-out {title} on {prompts_in(after)}, {after['samples_per_prompt']} samples each:"]
    for moment in ("before", "after"):
        summary = evaluation.get(moment)
        if not summary:
            continue
        line = f"  {moment:<6} {_sampled_and_greedy(name, summary['figures'])}"
        if summary["ungraded"]:
            line += f", {ungraded_in(summary)}"
        if summary["samples_per_prompt"] != after["samples_per_prompt"]:
            line += f", from {summary['samples_per_prompt']} samples each"
        lines.append(line)
        if "episodes" in summary:
            lines.append(f"         {describe_episodes(summary)}")
    return lines


def _sampled_and_greedy(name: str, figures: Mapping[str, Any]) -> str:
    sampled = figures[name]
    greedy = figures[f"greedy_{name}"]
    text = f"{shown(name, sampled['mean']):>6} sampled"
    if sampled["interval"]:
        text += f" (95% interval {shown_interval(name, sampled)})"
    return f"{text}, {shown(name, greedy['mean'])} greedy"
