"""Show the verifier that `rewardsmith synth` made, and how well it tells right from wrong."""

from collections.abc import Mapping, Sequence

from rich.panel import Panel
from rich.table import Table

from rewardsmith.cli.terminal import Terminal
from rewardsmith.synth.render import render_constants
from rewardsmith.synth.synthesis import Synthesis

_MAX_SPEC_LINES = 60
_MAX_EXAMPLES = 6


def show_synthesis(synthesis: Synthesis, column: str, shape_only: bool) -> None:
    """Print a panel for each stage. Nothing is printed if the synthesis was refused before it had a spec."""
    if not synthesis.spec or not synthesis.detection:
        return
    console = Terminal(wraps=True).console

    def panel(title: str, content: str | Table) -> None:
        console.print(Panel(content, title=title, title_align="left"))

    detection = synthesis.detection
    panel(
        "Family",
        f"{detection.family.name}, with a confidence of {detection.confidence:.2f}, "
        f"from {synthesis.references:,} golds in {column!r}",
    )
    panel("Spec", _spec_excerpt(render_constants(synthesis.spec, column, shape_only)))
    panel("Calibration: the share accepted", _calibration_table(synthesis))
    mistakes = synthesis.mistakes(_MAX_EXAMPLES)
    if mistakes:
        table = Table("", "kind", "gold", "completion", box=None)
        for mistake in mistakes:
            verdict = "rejected" if mistake.is_right else "accepted"
            table.add_row(verdict, mistake.kind, _excerpt(mistake.gold), _excerpt(mistake.completion))
        panel("Failing examples", table)


def _spec_excerpt(source: str) -> str:
    """Return the first lines of the source, without comments and blank lines."""
    lines = [line for line in source.split("\n") if line and not line.startswith("#")]
    shown = lines[:_MAX_SPEC_LINES]
    if len(lines) > _MAX_SPEC_LINES:
        shown.append(f"... and {len(lines) - _MAX_SPEC_LINES} more lines")
    return "\n".join(shown)


def _calibration_table(synthesis: Synthesis) -> Table:
    """Build a table with a column for each calibration, and a row for each kind of right or wrong answer."""
    headings = [f"{name} ({calibration.references})" for name, calibration in synthesis.calibrations.items()]
    table = Table("", "", *headings, box=None)
    calibrations = synthesis.calibrations.values()
    _add_share_rows(table, "right", [calibration.positives for calibration in calibrations])
    _add_share_rows(table, "wrong", [calibration.negatives for calibration in calibrations])
    discriminations = [f"{calibration.discrimination:.2f}" for calibration in calibrations]
    table.add_row("", "discrimination", *discriminations, style="bold")
    return table


def _add_share_rows(table: Table, label: str, columns: Sequence[Mapping[str, float]]) -> None:
    """Add a row for each kind of answer. A column holds the share of each kind that the verifier accepted."""
    kinds = dict.fromkeys(kind for shares in columns for kind in shares)
    for kind in kinds:
        cells = [f"{shares[kind]:.0%}" if kind in shares else "-" for shares in columns]
        table.add_row(label, kind, *cells)


def _excerpt(text: str) -> str:
    if len(text) > 120:
        text = f"{text[:50]} ... {text[-65:]}"
    return repr(text)
