"""The distributed mode of a launch: refuse one that would silently train in another, and keep rewards out of it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from accelerate.utils import patch_environment
from transformers.integrations import deepspeed

from rewardsmith.cluster.launcher import find_launcher
from rewardsmith.errors import InputError
from rewardsmith.training.swapping import swapped


def engine_asked_for() -> str | None:
    return next((name for name in ("DEEPSPEED", "FSDP") if os.environ.get(f"ACCELERATE_USE_{name}") == "true"), None)


@contextmanager
def loading_whole_models() -> Iterator[None]:
    """Under ZeRO-3 and FSDP, transformers shards every model that is loaded, and waits for all ranks to do it.

    A reward's model, or one that a check builds, belongs to one rank.
    """
    with ExitStack() as switched_off:
        switched_off.enter_context(swapped(deepspeed, "_hf_deepspeed_config_weak_ref", None))
        if engine_asked_for() == "FSDP":
            switched_off.enter_context(patch_environment(fsdp_cpu_ram_efficient_loading="false"))
        yield


def check_processes(args: Any) -> None:
    """Before any weights load."""
    started, engine, launcher = int(os.environ.get("WORLD_SIZE", "1")), engine_asked_for(), find_launcher()
    if launcher and launcher.processes and launcher.processes != started:
        raise InputError(
            f"accelerate was asked for {launcher.processes} processes, but started {started}. It starts several only "
            "for a distributed type: add --config_file recipes/accelerate/ddp.yaml."
        )
    if engine and args.use_cpu:
        raise InputError(
            f"the launcher asks for {engine}, but use_cpu would switch that off. Remove use_cpu, or use ddp."
        )
    if args.world_size != started:
        fix = "FSDP needs GPUs: use ddp or zero3" if engine == "FSDP" else "Without a GPU, leave use_cpu unset"
        fix = "Put ZeRO in the launcher's config, as zero2.yaml does" if args.deepspeed else fix
        raise InputError(f"{started} processes were started, but each would train alone. {fix}.")


def check_engine(accelerator: Any) -> None:
    engine, running = engine_asked_for(), accelerator.distributed_type.value
    if engine and running != engine:
        raise InputError(f"the launcher asks for {engine}, but the trainer would run as {running}. Check its config.")
