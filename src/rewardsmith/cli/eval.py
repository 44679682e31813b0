"""`rewardsmith eval`: measure one model on the held-out prompts, or compare several."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewardsmith.errors import InputError

if TYPE_CHECKING:
    from rewardsmith.data.problems import Problems
    from rewardsmith.evaluation.attempts import Attempts
    from rewardsmith.generation.policy import Policy
    from rewardsmith.recipe.load import Recipe
    from rewardsmith.rollouts.records import Group

Endpoint = Annotated[str | None, typer.Option(help="Generate on this OpenAI-compatible server, with OPENAI_API_KEY.")]
BatchSize = Annotated[
    int | None, typer.Option(min=1, help="Completions to generate at once. Default: a training batch, or 64 requests.")
]


def evaluate(
    context: typer.Context,
    config: Annotated[Path, typer.Option(help="The recipe.")],
    models: Annotated[
        list[str] | None,
        typer.Option("--model", help="A model, checkpoint or adapter. Default: the recipe's. Repeat it to compare."),
    ] = None,
    ks: Annotated[
        list[int] | None, typer.Option("-k", min=1, max=4096, help="Report pass@k. Default: eval_samples. Repeatable.")
    ] = None,
    endpoint: Endpoint = None,
    batch_size: BatchSize = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Also write the metrics as JSON.")] = None,
    rollouts: Annotated[Path | None, typer.Option(help="Also write every graded completion, to a .jsonl file.")] = None,
) -> None:
    """Measure accuracy, pass@k and each reward on the held-out prompts. Any recipe key can follow, as --key value."""
    from rewardsmith.cli.metrics import show_figures
    from rewardsmith.cli.terminal import apart_from_results
    from rewardsmith.evaluation.metrics import figure_names
    from rewardsmith.recipe.load import load_recipe
    from rewardsmith.runs.files import write_atomically, writing_to
    from rewardsmith.runs.held_out import check_rollouts_file, writing_rollouts

    if output:
        _check_output(output)
    if rollouts:
        check_rollouts_file(rollouts)
    recipe = load_recipe(config, context.args)
    samples = max([recipe.settings.eval_samples, *(ks or [1])])
    names = figure_names(recipe.signal, ks or [samples])

    from rewardsmith.training.saved_models import SavedModels

    with apart_from_results(), ExitStack() as files:
        saved = SavedModels(recipe, models or [], endpoint, batch_size)
        problems = saved.splits.held_out_for_eval(recipe.settings)
        if not problems:
            raise InputError(f"{config}: nothing is held out. Raise dataset_test_size, or set dataset_test_name.")
        writer = files.enter_context(writing_rollouts(rollouts, saved.recipe.signal)) if rollouts else None
        attempts_by_model = []
        for model in saved.names:
            with saved.policy(model, samples) as policy:
                attempts_by_model.append(
                    _attempt(policy, saved.recipe, problems, samples, writer and partial(writer, model))
                )

    summaries = _summarize_models(saved.names, attempts_by_model, names, saved.splits.all_held_out.tasks())
    show_figures(summaries)
    _report_ungraded(attempts_by_model)
    if output:
        with writing_to(output):
            write_atomically(output, json.dumps({"models": summaries}, indent=2) + "\n")
    headline = names[0]
    if any(summary["figures"][headline]["prompts"] == 0 for summary in summaries):
        raise InputError("no completion could be graded, so there are no metrics. The reasons are above.")


def _check_output(output: Path) -> None:
    if output.suffix.lower() != ".json":
        raise InputError(f"{output}: name a file that ends in .json.")
    if output.name in ("eval.json", "run.json") and output.with_name("run.json").exists():
        raise InputError(f"{output} belongs to a run. Choose another name.")


def _attempt(
    policy: "Policy", recipe: "Recipe", problems: "Problems", samples: int, keep: Callable[["Group", bool], None] | None
) -> list["Attempts"]:
    from rewardsmith.evaluation.attempts import attempt
    from rewardsmith.progress import Progress
    from rewardsmith.rollouts.groups import RolloutRunner

    runner = RolloutRunner(policy, recipe.signal, recipe.rules)
    with Progress("Held-out", len(problems) * (samples + 1)) as progress:
        return attempt(runner, problems, samples, recipe.context(), progress.advance, keep)


def _summarize_models(
    models: Sequence[str],
    attempts_by_model: Sequence[list["Attempts"]],
    names: Sequence[str],
    all_tasks: Sequence[str | None],
) -> list[dict[str, Any]]:
    """Return the named metrics of each model. Every model after the first also gets its difference from the first."""
    from rewardsmith.evaluation.metrics import compare, summarize

    summaries = []
    for index, (model, attempts) in enumerate(zip(models, attempts_by_model, strict=True)):
        summary = {"model": model, **summarize(attempts, names, all_tasks)}
        if index > 0:
            summary["difference"] = compare(attempts_by_model[0], attempts, names)
        summaries.append(summary)
    return summaries


def _report_ungraded(attempts_by_model: Sequence[list["Attempts"]]) -> None:
    from rewardsmith.rewards.metrics import UngradedTally

    tally = UngradedTally()
    for attempts in chain.from_iterable(attempts_by_model):
        tally.add(attempts.sampled, announce=False)
    tally.report()
