"""Show the held-out metrics that `rewardsmith eval` measured, as tables with a column for each model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rewardsmith.cli.terminal import Terminal
from rewardsmith.evaluation.metrics import Figures
from rewardsmith.runs.eval_text import describe_episodes, prompts_in, shown, shown_interval, ungraded_in
from rewardsmith.wording import part_of


@dataclass(frozen=True)
class _Column:
    """The metrics of one model, or the difference between two models' metrics."""

    heading: str
    summary: Mapping[str, Any]
    sign: str = ""
    """The sign option of a format specification. Differences have "+"."""

    def figures(self, task: str | None) -> Figures:
        """Return the metrics of one task, or with None those of all prompts."""
        figures: Figures = self.summary["figures"] if task is None else self.summary["tasks"][task]
        return figures

    def cell(self, task: str | None, name: str) -> str:
        figure = self.figures(task)[name]
        mean = shown(name, figure["mean"], self.sign)
        interval = shown_interval(name, figure, self.sign)
        return f"{mean} ({interval})" if interval else mean


def show_figures(summaries: Sequence[Mapping[str, Any]]) -> None:
    """Print a table for all prompts, and one for each task. Several models are lettered, and compared with A."""
    terminal = Terminal()
    first = summaries[0]
    prompts = part_of(first["prompts"], first["out_of"])
    caption = (
        f"{prompts} held-out prompts, {first['samples_per_prompt']} samples each, with 95% intervals over prompts."
    )
    if len(summaries) == 1:
        terminal.say(first["model"], "bold")
        columns = [_Column("mean", first)]
    else:
        models = [_Column(chr(ord("A") + index), summary) for index, summary in enumerate(summaries)]
        for model in models:
            terminal.say(f"{model.heading}: {model.summary['model']}", "bold")
        differences = [_Column(f"{model.heading} - A", model.summary["difference"], "+") for model in models[1:]]
        columns = models + differences
        caption += " Differences are paired by prompt."
    terminal.say(f"{caption}\n")

    for task in [None, *first["tasks"]]:
        _show_table(terminal, columns, task, names=list(first["figures"]))
    for summary in summaries:
        if "episodes" in summary:
            terminal.say(f"{summary['model']}: {describe_episodes(summary)}.")


def _show_table(terminal: Terminal, columns: Sequence[_Column], task: str | None, names: Sequence[str]) -> None:
    """Print a row for each of the named metrics, unless no prompt of the task has a value for it."""
    graded = {name: max(column.figures(task)[name]["prompts"] for column in columns) for name in names}
    rows = []
    for name in names:
        if graded[name]:
            cells = [column.cell(task, name) for column in columns]
            rows.append([name, *cells])
    ungraded = [ungraded_in(column.summary, task) if not column.sign else "" for column in columns]
    if any(ungraded):
        rows.insert(1, ["left out", *ungraded])
    title = f"{task or 'all'} ({prompts_in(columns[0].summary, task)})"
    terminal.table([title, *(column.heading for column in columns)], rows)
