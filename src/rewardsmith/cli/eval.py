import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewardsmith.errors import InputError

if TYPE_CHECKING:
    from rewardsmith.data.problems import ProblemRef
    from rewardsmith.episodes import Policy
    from rewardsmith.evaluation.attempts import Attempts
    from rewardsmith.recipe.load import Recipe

Endpoint = Annotated[str | None, typer.Option(help="Generate on this OpenAI-compatible server, with OPENAI_API_KEY.")]
BatchSize = Annotated[
    int | None, typer.Option(min=1, help="Completions at once. Default: a training batch, or 64 requests.")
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
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Also write the figures as JSON.")] = None,
) -> None:
    """Measure accuracy, pass@k and each reward on the held-out prompts. Any recipe key can follow, as --key value."""
    from rewardsmith.cli.metrics import show_figures
    from rewardsmith.cli.terminal import apart_from_results
    from rewardsmith.evaluation.metrics import compare, figure_names, summarize
    from rewardsmith.recipe.load import load_recipe
    from rewardsmith.rewards.metrics import UngradedTally
    from rewardsmith.runs.files import write_atomically, writing_to

    if output and output.suffix.lower() != ".json":
        raise InputError(f"{output}: name a file that ends in .json.")
    if output and output.name in ("eval.json", "run.json") and output.with_name("run.json").exists():
        raise InputError(f"{output} belongs to a run. Choose another name.")
    recipe = load_recipe(config, context.args)
    samples = max(recipe.settings.eval_samples, *ks or [1])
    names = figure_names(recipe.signal, ks or [samples])

    from rewardsmith.training.saved_models import SavedModels

    with apart_from_results():
        saved = SavedModels(recipe, models or [], endpoint, batch_size)
        if not (problems := saved.splits.held_out):
            raise InputError(f"{config}: nothing is held out. Raise dataset_test_size, or set dataset_test_name.")
        attempts = [_attempt(saved.policy(name), saved.recipe, problems, samples) for name in saved.names]
    summaries: list[dict[str, Any]] = [
        {"model": name} | summarize(own, names) for name, own in zip(saved.names, attempts, strict=True)
    ]
    for summary, own in zip(summaries[1:], attempts[1:], strict=True):
        summary["difference"] = compare(attempts[0], own, names)
    show_figures(summaries)
    tally = UngradedTally()
    tally.add([result for own in attempts for each in own for result in each.sampled], announce=False)
    tally.report()
    if output:
        with writing_to(output):
            write_atomically(output, json.dumps({"models": summaries}, indent=2) + "\n")
    if not all(summary["figures"][names[0]]["prompts"] for summary in summaries):
        raise InputError("no completion could be graded, so there is no figure. The reasons are above.")


def _attempt(policy: "Policy", recipe: "Recipe", problems: list["ProblemRef"], samples: int) -> list["Attempts"]:
    from rewardsmith.evaluation.attempts import attempt
    from rewardsmith.progress import Progress
    from rewardsmith.rollouts.groups import RolloutRunner
    from rewardsmith.rollouts.loop import Rules

    runner = RolloutRunner(policy, recipe.signal, Rules(recipe.settings.layout))
    with Progress("Held-out", len(problems) * (samples + 1)) as progress:
        return attempt(runner, problems, samples, recipe.context(), progress.advance)
