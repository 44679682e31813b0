"""Show what `rewardsmith eval` found."""

from collections.abc import Mapping, Sequence
from typing import Any

from rewardsmith.cli.terminal import Terminal
from rewardsmith.evaluation.metrics import Figures
from rewardsmith.runs.eval_text import shown, shown_interval


def show_figures(summaries: Sequence[Mapping[str, Any]]) -> None:
    terminal, first = Terminal(), summaries[0]
    models = {chr(ord("A") + place): summary for place, summary in enumerate(summaries)}
    for label, summary in models.items():
        terminal.say(f"{label}: {summary['model']}" if summaries[1:] else summary["model"], "bold")
    paired = " Differences are paired by prompt." * bool(summaries[1:])
    terminal.say(
        f"{first['prompts']:,} held-out prompts, {first['samples_per_prompt']} samples each, with 95% intervals over "
        f"prompts.{paired}\n"
    )
    differences = {f"{label} - A": own["difference"] for label, own in models.items() if "difference" in own}
    columns = models | differences if differences else {"mean": first}
    for task in [None, *first["tasks"]]:
        figures = {label: own["figures"] if task is None else own["tasks"][task] for label, own in columns.items()}
        rows = [
            [name, *(_cell(name, own, "+" * (label in differences)) for label, own in figures.items())]
            for name in first["figures"]
            if any(own[name]["prompts"] for own in figures.values())
        ]
        graded = max(figure["prompts"] for own in figures.values() for figure in own.values())
        terminal.table([f"{task or 'all'} ({graded:,} graded)", *columns], rows)


def _cell(name: str, figures: Figures, sign: str) -> str:
    interval = shown_interval(name, figures[name], sign)
    return shown(name, figures[name]["mean"], sign) + f" ({interval})" * bool(interval)
