import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rewardsmith.errors import InputError, printable

if TYPE_CHECKING:
    from rewardsmith.rewards.signal import Score


def score(
    config: Annotated[Path, typer.Option(help="The recipe. It needs only `rewards:`.")],
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="SAMPLES [--key value ...]", help="A table with a `completion` column, or a run folder."
        ),
    ],
    step: Annotated[int, typer.Option(min=0, help="Steps already trained, for weights that change.")] = 0,
    labels: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Report each reward's agreement with these true/false labels.")
    ] = None,
) -> None:
    """Score completions from a file, or replay a run's. Off a terminal, it prints a JSON line for each."""

    from rewardsmith.cli.terminal import Terminal, apart_from_results
    from rewardsmith.evaluation.completion_files import open_completions, read_episodes, read_labels
    from rewardsmith.preparation.verifiers import ready_to_grade
    from rewardsmith.recipe.load import load_recipe
    from rewardsmith.rewards.metrics import UngradedTally

    # The file may stand before the overrides or after them.
    path, overrides = (words[-1], words[:-1]) if words[0].startswith("--") else (words[0], words[1:])
    if path.startswith("--"):
        raise InputError("no file of samples is named. Use: rewardsmith score --config RECIPE SAMPLES")
    recipe = load_recipe(config, overrides)
    if Path(path).is_dir() and not labels:
        from rewardsmith.cli.replay import replay_run

        return replay_run(recipe, Path(path))
    with apart_from_results():
        recipe = ready_to_grade(recipe)
        context = recipe.context(recipe.state_at(step))
        table = open_completions(Path(path), recipe, labels)
        known = read_labels(table, labels) if labels else None
        results = recipe.signal.score(read_episodes(table, recipe), context)
    if not sys.stdout.isatty():
        sys.stdout.writelines(json.dumps(result.as_record()) + "\n" for result in results)
    if known:
        from rewardsmith.cli.agreement import show_agreement

        show_agreement(
            Terminal(sys.stdout if sys.stdout.isatty() else sys.stderr), recipe.signal, table, results, known
        )
    elif sys.stdout.isatty():
        _show(results)
    tally = UngradedTally()
    tally.add(results, announce=False)
    tally.report()
    return None


def _show(results: Sequence["Score"]) -> None:
    from rich.table import Table

    from rewardsmith.cli.terminal import Terminal

    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:.4g}"

    table = Table("row", "total", "reward", "score", "why")
    for row, result in enumerate(results, start=1):
        lead = (str(row), "ungraded" if result.reward is None else number(result.reward))
        for name, part in result.parts.items():
            table.add_row(*lead, name, number(part), printable(result.why[name]))
            lead = ("", "")
        table.add_section()
    Terminal().console.print(table)
