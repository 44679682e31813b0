"""`rewardsmith filter`: write a data set of the prompts that a model sometimes solves."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rewardsmith.cli.eval import BatchSize, Endpoint
from rewardsmith.errors import InputError, printable

if TYPE_CHECKING:
    from rewardsmith.data.splits import Splits
    from rewardsmith.evaluation.filtered_data import Output
    from rewardsmith.evaluation.shards import Job, Shard, Shards
    from rewardsmith.recipe.load import Recipe

Model = Annotated[str | None, typer.Option(help="A model, checkpoint or adapter. Default: the recipe's.")]
Samples = Annotated[
    int | None,
    typer.Option("--samples", "-k", min=1, max=4096, help="Completions per prompt. Default: num_generations."),
]
ShardOption = Annotated[str | None, typer.Option(help="Run shard I/N, from 0. Default: the SLURM array task.")]


def filter_(
    context: typer.Context,
    config: Annotated[Path, typer.Option(help="The recipe.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder, or a .jsonl or .parquet file.")],
    model: Model = None,
    samples: Samples = None,
    min_pass_rate: Annotated[
        float | None, typer.Option(min=0, max=1, help="Lowest pass rate to keep. Default: any above 0.")
    ] = None,
    max_pass_rate: Annotated[
        float | None, typer.Option(min=0, max=1, help="Highest pass rate to keep. Default: any below 1.")
    ] = None,
    shard: ShardOption = None,
    endpoint: Endpoint = None,
    batch_size: BatchSize = None,
) -> None:
    """Keep the prompts that the model sometimes solves, as a data set. Run it again to resume."""
    from rewardsmith.cli.terminal import apart_from_results
    from rewardsmith.evaluation.filtered_data import Output
    from rewardsmith.evaluation.filtering import Band, filter_prompts
    from rewardsmith.recipe.load import load_recipe

    recipe = load_recipe(config, context.args)
    band = Band(min_pass_rate, max_pass_rate)
    samples = samples or recipe.model.num_generations
    if not any(band.keeps(right / samples) for right in range(samples + 1)):
        raise InputError(
            f"with --samples {samples}, no prompt can have a pass rate that is kept. Raise --samples, or widen "
            "--min-pass-rate and --max-pass-rate."
        )
    target = Output(output)
    with apart_from_results():
        job, splits = plan_job(recipe, target, model, samples, shard, endpoint, batch_size)
        summary = filter_prompts(replace(job, signal=job.signal.for_correctness()), splits, band, target)
    print(printable(summary))


def plan_job(
    recipe: "Recipe",
    output: "Output",
    model: str | None,
    samples: int,
    shard: str | None,
    endpoint: str | None,
    batch_size: int | None,
) -> tuple["Job", "Splits"]:
    """Check the output, and open the data. The model is loaded only when the job has a prompt to sample."""
    from rewardsmith.evaluation.shards import Job

    output.check(recipe)
    this_shard = _choose_shard(shard, output.shards)

    from rewardsmith.training.saved_models import SavedModels

    saved = SavedModels(recipe, [model] if model else [], endpoint, batch_size)
    (name,) = saved.names
    settings = saved.what_decides_completions(name) | {"samples": samples}
    load_policy = partial(saved.policy, name, samples)
    return Job(saved.recipe, saved.recipe.signal, load_policy, settings, this_shard), saved.splits


def _choose_shard(text: str | None, shards: "Shards") -> "Shard":
    """Read a text such as 0/4. Without one, this is a task of a SLURM array, or else the only shard."""
    from rewardsmith.evaluation.shards import Shard

    if text is None and "SLURM_ARRAY_TASK_ID" in os.environ:
        return shards.shard_of(*(int(os.environ[f"SLURM_ARRAY_TASK_{name}"]) for name in ("ID", "MIN", "MAX", "COUNT")))
    numbers = re.fullmatch(r"(\d+)/(\d+)", "0/1" if text is None else text)
    if not numbers or int(numbers[1]) >= int(numbers[2]):
        raise InputError(f"--shard is {text!r}. Write I/N with I below N, as in 0/4.")
    return Shard(int(numbers[1]), int(numbers[2]))
