"""`rewardsmith launch`: start training on every GPU of a machine or a SLURM job."""

import logging
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.cli.streams import unfailing_output
from rewardsmith.errors import Faults, InputError, printable
from rewardsmith.imports import importing_much
from rewardsmith.redaction import redact_message

log = logging.getLogger(__name__)


def launch(
    context: typer.Context,
    config: Annotated[Path, typer.Option(help="The recipe.")],
    accelerator: Annotated[str | None, typer.Option(help="ddp (the default), zero2, zero3, fsdp2, or a file.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan and its commands.")] = False,
    nodes: Annotated[int | None, typer.Option(min=1, help="For a dry run: plan for this many nodes.")] = None,
    gpus_per_node: Annotated[int | None, typer.Option(min=0, help="For a dry run: GPUs on each. Default: 8.")] = None,
) -> None:
    """Train on every GPU of this SLURM job or machine, with a vLLM server if the recipe needs one."""
    from rewardsmith.cluster.supervisor import Supervisor

    # First, because SLURM may signal while torch is being imported.
    supervisor = None if dry_run else Supervisor()

    from rewardsmith.cluster.allocation import find_allocation, imagined_allocation
    from rewardsmith.cluster.plan import plan_launch
    from rewardsmith.recipe.load import load_recipe

    is_imagined = nodes is not None or gpus_per_node is not None
    if is_imagined and not dry_run:
        raise InputError(
            "--nodes and --gpus-per-node are for --dry-run. Give them to sbatch, before the script's name."
        )
    recipe = load_recipe(config, context.args, quiet=not dry_run, to_train=True)

    from rewardsmith.training.trl_config.keys import check_batches, read_trl_settings

    trl = read_trl_settings(recipe)
    allocation = imagined_allocation(nodes, gpus_per_node) if is_imagined else find_allocation()
    arguments = ["--config", str(config), *context.args]
    plan = plan_launch(allocation, trl.complete, trl.given, accelerator, arguments)
    with Faults() as faults:
        check_batches(recipe, trl, plan.processes, faults)
        if supervisor:
            with importing_much():
                from rewardsmith.training.export import merge_starting_model
                from rewardsmith.training.extras import check_extras
            check_extras(recipe, trl, accelerator)
    if supervisor is None:
        print(printable(redact_message(plan.describe())))
        return
    if plan.server:
        # The trainer checks too, but it starts only after the server, which takes minutes.
        _exit_if_check_fails([*arguments, "--accelerator", accelerator or "ddp"])
        merge_starting_model(trl.complete)
        log.info("%s. %s.", plan.server.summary, plan.summary)
    else:
        log.info("%s.", plan.summary)
    with unfailing_output():
        raise typer.Exit(supervisor.run(plan))


def _exit_if_check_fails(arguments: list[str]) -> None:
    """Run `rewardsmith check` in another process, and show its output if it finds an error or too little memory."""
    from rewardsmith.preflight.memory.report import WILL_NOT_FIT

    check = subprocess.run([sys.executable, "-m", "rewardsmith", "check", *arguments], capture_output=True)
    messages = check.stderr.decode(errors="replace")
    if check.returncode > 0 or WILL_NOT_FIT in messages:
        sys.stderr.write(messages)
    if check.returncode > 0:
        raise typer.Exit(check.returncode)
