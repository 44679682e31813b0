"""`rewardsmith filter`: write a data set of the prompts that a model sometimes solves."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.cli.eval import BatchSize, Endpoint
from rewardsmith.errors import InputError, printable


def filter_(
    context: typer.Context,
    config: Annotated[Path, typer.Option(help="The recipe.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder, or a .jsonl or .parquet file.")],
    model: Annotated[str | None, typer.Option(help="A model, checkpoint or adapter. Default: the recipe's.")] = None,
    samples: Annotated[
        int | None, typer.Option("--samples", "-k", min=1, max=4096, help="For each prompt. Default: num_generations.")
    ] = None,
    min_pass_rate: Annotated[float | None, typer.Option(min=0, max=1, help="Default: any above 0.")] = None,
    max_pass_rate: Annotated[float | None, typer.Option(min=0, max=1, help="Default: any below 1.")] = None,
    shard: Annotated[str | None, typer.Option(help="I/N, counting from 0. Default: this SLURM array task's.")] = None,
    endpoint: Endpoint = None,
    batch_size: BatchSize = None,
) -> None:
    """Keep the prompts that the model sometimes solves, as a data set. Run it again to continue it."""
    from rewardsmith.cli.terminal import apart_from_results
    from rewardsmith.evaluation.filtered_data import Output
    from rewardsmith.evaluation.filtering import Band, filter_prompts
    from rewardsmith.evaluation.pass_rates import Shard
    from rewardsmith.recipe.load import load_recipe

    recipe = load_recipe(config, context.args)
    this_shard = Shard(*_slurm_shard()) if shard is None else Shard(*_parse_shard(shard))
    band = Band(min_pass_rate, max_pass_rate)
    samples = samples or recipe.model.num_generations
    if not any(band.keeps(right / samples) for right in range(samples + 1)):
        raise InputError(f"no pass rate of {samples} samples lies within the band. Widen it, or raise --samples.")
    target = Output(output)
    target.check(recipe)

    from rewardsmith.training.saved_models import SavedModels

    with apart_from_results():
        saved = SavedModels(recipe, [model] if model else [], endpoint, batch_size)
        (name,) = saved.names
        settings = saved.what_decides_completions(name) | {"samples": samples}
        load_policy = partial(saved.policy, name, samples)
        summary = filter_prompts(saved.recipe, saved.splits, load_policy, settings, band, this_shard, target)
    print(printable(summary))


def _parse_shard(text: str) -> tuple[int, int]:
    """Return the index and the count in a text such as 0/4."""
    numbers = re.fullmatch(r"(\d+)/(\d+)", text)
    if not numbers or int(numbers[1]) >= int(numbers[2]):
        raise InputError(f"--shard is {text!r}. Write I/N with I below N, as in 0/4.")
    return int(numbers[1]), int(numbers[2])


def _slurm_shard() -> tuple[int, int]:
    """Return this task's index in its SLURM array, and the array's size. Outside an array, there is one shard."""
    if "SLURM_ARRAY_TASK_ID" not in os.environ:
        return 0, 1
    task = int(os.environ["SLURM_ARRAY_TASK_ID"])
    first = int(os.environ["SLURM_ARRAY_TASK_MIN"])
    last = int(os.environ["SLURM_ARRAY_TASK_MAX"])
    count = int(os.environ["SLURM_ARRAY_TASK_COUNT"])
    if last - first + 1 != count:
        raise InputError(
            "the SLURM array has gaps, so its tasks cannot tell their shares. Use --array=0-N, or --shard."
        )
    return task - first, count
