"""Show what `rewardsmith synth` found."""

from rich.panel import Panel
from rich.table import Table

from rewardsmith.cli.terminal import Terminal
from rewardsmith.synth.render import render_constants
from rewardsmith.synth.synthesis import Synthesis

_MAX_SPEC_LINES = 60
_MAX_EXAMPLES = 6


def show_synthesis(result: Synthesis, column: str, shape_only: bool) -> None:
    if not result.spec or not result.detection:
        return
    console = Terminal(wraps=True).console

    def panel(title: str, content: str | Table) -> None:
        console.print(Panel(content, title=title, title_align="left"))

    family, confidence = result.detection.family.name, result.detection.confidence
    panel("Family", f"{family}, with a confidence of {confidence:.2f}, from {result.references:,} golds in {column!r}")
    lines = [line for line in render_constants(result.spec, column, shape_only).split("\n") if line[:1] not in "#"]
    more = [f"... and {len(lines) - _MAX_SPEC_LINES} more lines"] if len(lines) > _MAX_SPEC_LINES else []
    panel("Spec", "\n".join(lines[:_MAX_SPEC_LINES] + more))
    panel("Calibration: the share accepted", _shares(result))
    if mistakes := result.mistakes(_MAX_EXAMPLES):
        table = Table("", "kind", "gold", "completion", box=None)
        for each in mistakes:
            table.add_row(
                "rejected" if each.is_right else "accepted", each.kind, _short(each.gold), _short(each.completion)
            )
        panel("Failing examples", table)


def _shares(result: Synthesis) -> Table:
    trials = result.calibrations.values()
    table = Table("", "", *(f"{name} ({each.references})" for name, each in result.calibrations.items()), box=None)
    for label, columns in (
        ("right", [each.positives for each in trials]),
        ("wrong", [each.negatives for each in trials]),
    ):
        for kind in dict.fromkeys(kind for shares in columns for kind in shares):
            table.add_row(label, kind, *(f"{shares[kind]:.0%}" if kind in shares else "-" for shares in columns))
    table.add_row("", "discrimination", *(f"{each.discrimination:.2f}" for each in trials), style="bold")
    return table


def _short(text: str) -> str:
    return repr(text if len(text) <= 120 else f"{text[:50]} ... {text[-65:]}")
