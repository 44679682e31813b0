"""`rewardsmith check`: find a recipe's mistakes before a run is started."""

import logging
import math
from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.errors import InputError, printable
from rewardsmith.imports import importing_much

log = logging.getLogger(__name__)


def check(
    context: typer.Context,
    config: Annotated[Path, typer.Option(help="The recipe.")],
    nodes: Annotated[int | None, typer.Option(min=1, help="Plan for this many nodes. Default: this machine.")] = None,
    gpus_per_node: Annotated[int | None, typer.Option(min=0, help="GPUs on each. Default, with --nodes: 8.")] = None,
    accelerator: Annotated[str | None, typer.Option(help="ddp (the default), zero2, zero3, fsdp2, or a file.")] = None,
    gpu_memory: Annotated[
        float | None, typer.Option(metavar="GB", help="Each GPU's memory. Default: the visible GPU's, else 80.")
    ] = None,
    recipe_only: Annotated[
        bool, typer.Option("--recipe-only", help="Skip the network, the model, the data and the installed extras.")
    ] = False,
) -> None:
    """Find what would make the run fail, with no GPU and no weights. Any recipe key can follow, as --key value."""
    from rewardsmith.cli.terminal import apart_from_results
    from rewardsmith.cluster.allocation import imagined_allocation
    from rewardsmith.preflight.findings import Findings
    from rewardsmith.recipe.load import parse_recipe
    from rewardsmith.training.recipe_checks import check_recipe_only
    from rewardsmith.wording import join_with_and, pluralize

    if gpu_memory is not None and not 0 < gpu_memory < math.inf:
        raise InputError(f"--gpu-memory is {gpu_memory:g}. Give each GPU's memory in GB, such as 80.")
    if gpu_memory and recipe_only:
        raise InputError("--gpu-memory needs the model's config, which --recipe-only does not read. Remove one.")
    findings = Findings()
    recipe = parse_recipe(config, context.args, findings)
    allocation = None
    if nodes is not None or gpus_per_node is not None:
        allocation = imagined_allocation(nodes, gpus_per_node)

    with apart_from_results():
        if recipe_only:
            check_recipe_only(recipe, allocation, accelerator, findings)
        else:
            with importing_much():
                from rewardsmith.training.checks import check_recipe
            check_recipe(recipe, allocation, accelerator, gpu_memory, findings)
    for fact in findings.facts:
        print(printable(fact), flush=True)
    for warning in findings.warnings:
        log.warning("warning: %s", warning)
    if findings.skipped:
        log.warning("Not checked, until the errors below are fixed: %s.", join_with_and(findings.skipped))
    findings.raise_any()

    summary = f"{printable(str(config))}: no errors, and {pluralize(len(findings.warnings), 'warning')}."
    if recipe_only:
        summary += " The model, the data and this machine were not checked."
    print(summary)
