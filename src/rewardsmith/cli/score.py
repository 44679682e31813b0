"""`rewardsmith score`: grade a file of completions, or a run's rollouts, without a model."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rewardsmith.errors import InputError, printable

if TYPE_CHECKING:
    from rewardsmith.recipe.load import Recipe
    from rewardsmith.rewards.signal import Score


def score(
    config: Annotated[Path, typer.Option(help="The recipe. It needs only `rewards:`.")],
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="SAMPLES [--key value ...]", help="A table with a `completion` column, or a run folder."
        ),
    ],
    step: Annotated[int, typer.Option(min=0, help="The training step, for scheduled reward weights.")] = 0,
    labels: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Report each reward's agreement with these true/false labels.")
    ] = None,
) -> None:
    """Score a file of completions, or rescore a run's rollouts. Piped or redirected, the output is JSON Lines."""
    from rewardsmith.recipe.load import load_recipe

    path, overrides = _split_arguments(words)
    recipe = load_recipe(config, overrides)
    if path.is_dir() and not labels:
        from rewardsmith.cli.replay import replay_run

        if step:
            raise InputError("--step is for a file of completions. A run's rollouts are scored as of their own steps.")
        replay_run(recipe, path)
    else:
        _score_file(recipe, path, step, labels)


def _split_arguments(words: list[str]) -> tuple[Path, list[str]]:
    """Return the path and the recipe's overrides. The path may stand before them or after them."""
    if words[0].startswith("--"):
        *overrides, path = words
    else:
        path, *overrides = words
    if path.startswith("--"):
        raise InputError("no file of samples is named. Use: rewardsmith score --config RECIPE SAMPLES")
    return Path(path), overrides


def _score_file(recipe: "Recipe", path: Path, step: int, label_column: str | None) -> None:
    from rewardsmith.cli.terminal import apart_from_results, summary_terminal
    from rewardsmith.evaluation.completion_files import open_completions, read_labels, score_table
    from rewardsmith.preparation.verifiers import ready_to_grade
    from rewardsmith.rewards.metrics import UngradedTally

    results = sys.stdout
    tally = UngradedTally()
    scores = []
    with apart_from_results():
        recipe = ready_to_grade(recipe)
        table = open_completions(path, recipe, label_column)
        labels = read_labels(table, label_column) if label_column else None
        for score in score_table(table, recipe, recipe.context(recipe.state_at(step))):
            tally.add([score], announce=False)
            if labels or results.isatty():
                scores.append(score)
            if not results.isatty():
                results.write(json.dumps(score.as_record()) + "\n")

    if labels:
        from rewardsmith.cli.agreement import show_agreement

        show_agreement(summary_terminal(), recipe.signal, table, scores, labels)
    elif sys.stdout.isatty():
        _show_scores(scores)
    tally.report()


def _show_scores(scores: Sequence["Score"]) -> None:
    """Print a table with a section for each completion, and in it a line for each reward."""
    from rich.table import Table

    from rewardsmith.cli.terminal import Terminal

    table = Table("row", "total", "reward", "score", "why")
    for number, score in enumerate(scores, start=1):
        first_cells = (str(number), _number_text(score.reward, missing="ungraded"))
        for name, part in score.parts.items():
            table.add_row(*first_cells, name, _number_text(part, missing="-"), printable(score.why[name]))
            first_cells = ("", "")
        table.add_section()
    Terminal().console.print(table)


def _number_text(value: float | None, missing: str) -> str:
    return missing if value is None else f"{value:.4g}"
