"""`rewardsmith generate`: keep a model's right completions, as a data set to fine-tune on."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.cli.eval import BatchSize, Endpoint
from rewardsmith.cli.filter import Model, Samples, ShardOption, plan_job
from rewardsmith.errors import InputError, printable


def generate(
    context: typer.Context,
    config: Annotated[Path, typer.Option(help="The recipe.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder.")],
    model: Model = None,
    samples: Samples = None,
    max_per_prompt: Annotated[int, typer.Option(min=1, help="The most completions to keep for one prompt.")] = 4,
    shard: ShardOption = None,
    endpoint: Endpoint = None,
    batch_size: BatchSize = None,
) -> None:
    """Keep a teacher's right completions as chat messages, with a recipe to fine-tune on them. It can be resumed."""
    from rewardsmith.cli.terminal import apart_from_results
    from rewardsmith.evaluation.filtered_data import Output
    from rewardsmith.evaluation.traces import generate_traces, traces_of
    from rewardsmith.recipe.load import load_recipe

    recipe = load_recipe(config, context.args)
    samples = samples or recipe.model.num_generations
    target = Output(output, "generate")
    if target.is_file:
        raise InputError(f"{output}: name a folder, which gets train.jsonl and recipe.yaml.")
    with apart_from_results():
        job, splits = plan_job(recipe, target, model, samples, shard, endpoint, batch_size)
        summary = generate_traces(replace(job, traces_of=traces_of), splits, max_per_prompt, target)
    print(printable(summary))
