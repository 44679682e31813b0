"""Put the held-out figures of eval.json into words, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any


def is_share(figure: str) -> bool:
    return figure in ("accuracy", "greedy_accuracy") or figure.startswith("pass@")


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
