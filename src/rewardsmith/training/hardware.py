"""Fit a run to its machine and launcher: defaults for the device, and checks of the distributed mode."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from accelerate.utils import patch_environment
from transformers.integrations import deepspeed

from rewardsmith.cluster.launcher import find_launcher
from rewardsmith.errors import InputError
from rewardsmith.training.swapping import swapped

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def device_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """TRL's default, bf16, fails on a CPU and on older GPUs. Use it only where the hardware has it."""
    sharded = engine_asked_for()
    on_cpu = given.get("use_cpu") or not torch.accelerator.is_available()
    # use_cpu would switch DeepSpeed and FSDP off without a word.
    defaults: dict[str, Any] = {"use_cpu": not sharded, "dataloader_pin_memory": False} if on_cpu else {}
    defaults |= {"ddp_backend": "gloo"} if on_cpu and sharded == "DEEPSPEED" else {}
    if "bf16" in given or given.get("fp16"):
        return defaults
    if (launcher := os.environ.get("ACCELERATE_MIXED_PRECISION")) in ("bf16", "fp16"):
        return defaults | {launcher: True}
    if on_cpu:
        capabilities = torch.cpu.get_capabilities()
        native = not sharded and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    else:
        native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    # Continuous batching under bf16 casts the trained weights themselves, and small updates then round away.
    return defaults | {"bf16": native and not given.get("use_transformers_continuous_batching")}


def tune_cpu() -> None:
    """Undo two settings that slow training on a CPU."""
    # Where it is installed, DeepSpeed is imported even if unused, and would announce this on stdout.
    os.environ.setdefault("DS_ACCELERATOR", "cpu")
    # `accelerate launch` sets OMP_NUM_THREADS to 1 even for a lone process, unless it was given a value itself.
    launcher = find_launcher()
    if (
        launcher
        and not launcher.was_given_threads
        and os.environ.get("WORLD_SIZE", "1") == "1"
        and sys.platform == "linux"
    ):
        physical = torch.cpu.get_capabilities().get("num_physical_cores") or os.cpu_count() or 1
        torch.set_num_threads(min(len(os.sched_getaffinity(0)), physical))
    # glibc hands each large tensor back to the kernel, so that every step faults the same pages in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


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
