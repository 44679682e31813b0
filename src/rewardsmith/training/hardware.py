"""Fit a run to its machine and launcher: defaults for the device, and checks of the distributed mode."""

import ctypes
import os
import platform
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from accelerate.utils import patch_environment
from transformers.integrations import deepspeed

from rewardsmith.cluster.launcher import find_launcher
from rewardsmith.errors import InputError
from rewardsmith.training.swapping import swapped

# The numbers of two parameters of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_ZERO3_CONFIG = "_hf_deepspeed_config_weak_ref"


def device_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults of the TRL keys that depend on this machine. `given` holds the keys that the recipe sets."""
    engine = engine_asked_for()
    on_cpu = given.get("use_cpu") or not torch.accelerator.is_available()
    defaults: dict[str, Any] = {}
    if on_cpu:
        defaults["use_cpu"] = not engine  # It would switch DeepSpeed and FSDP off without a word.
        defaults["dataloader_pin_memory"] = False
        if engine == "DEEPSPEED":
            defaults["ddp_backend"] = "gloo"

    if "bf16" in given or given.get("fp16"):
        return defaults
    launchers_precision = os.environ.get("ACCELERATE_MIXED_PRECISION")
    if launchers_precision in ("bf16", "fp16"):
        return defaults | {launchers_precision: True}

    # TRL's default, bf16, fails on a CPU and on older GPUs. Use it only where the hardware has it.
    if on_cpu:
        capabilities = torch.cpu.get_capabilities()
        has_bf16 = not engine and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    else:
        has_bf16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    # Continuous batching under bf16 casts the trained weights themselves, and small updates then round away.
    return defaults | {"bf16": has_bf16 and not given.get("use_transformers_continuous_batching")}


def tune_cpu() -> None:
    """Undo the settings that slow training on a CPU."""
    # Where it is installed, DeepSpeed is imported even if unused, and would announce this on stdout.
    os.environ.setdefault("DS_ACCELERATOR", "cpu")
    # `accelerate launch` sets OMP_NUM_THREADS to 1 even for a lone process, unless it was given a value itself.
    launcher = find_launcher()
    is_alone = os.environ.get("WORLD_SIZE", "1") == "1"
    if launcher and not launcher.was_given_threads and is_alone and sys.platform == "linux":
        physical = torch.cpu.get_capabilities().get("num_physical_cores") or os.cpu_count() or 1
        torch.set_num_threads(min(len(os.sched_getaffinity(0)), physical))
    # oneDNN keeps a kernel for each of 1,024 shapes, and ours keep changing. Those would grow and split the heap.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "16")
    # glibc hands each large tensor back to the kernel, so that every step faults the same pages in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def engine_asked_for() -> str | None:
    """Return the sharding engine that accelerate's launcher has switched on, if any."""
    for engine in ("DEEPSPEED", "FSDP"):
        if os.environ.get(f"ACCELERATE_USE_{engine}") == "true":
            return engine
    return None


@contextmanager
def loading_whole_models(on_this_thread: bool = True) -> Iterator[None]:
    """Within the block, a model is loaded whole, by this rank alone.

    Under ZeRO-3 and FSDP, transformers shards every model that is loaded, and waits for all ranks to do it. But a
    reward's model, or one that a check builds, belongs to one rank. Without `on_this_thread`, that holds only for the
    other threads, since a sharded model generates on this one.
    """
    zero3_config, this_thread = getattr(deepspeed, _ZERO3_CONFIG), threading.current_thread()

    def config_of_this_thread() -> object:
        is_sharded = zero3_config and threading.current_thread() is this_thread
        return zero3_config() if is_sharded else None

    with ExitStack() as switched_off:
        switched_off.enter_context(swapped(deepspeed, _ZERO3_CONFIG, None if on_this_thread else config_of_this_thread))
        if engine_asked_for() == "FSDP":
            switched_off.enter_context(patch_environment(fsdp_cpu_ram_efficient_loading="false"))
        yield


def check_processes(args: Any) -> None:
    """Refuse a launch whose processes would not train as the launcher was asked to. This needs no weights."""
    started = int(os.environ.get("WORLD_SIZE", "1"))
    engine = engine_asked_for()
    launcher = find_launcher()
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
        if args.deepspeed:
            fix = "Put ZeRO in the launcher's config, as zero2.yaml does"
        elif engine == "FSDP":
            fix = "FSDP needs GPUs: use ddp or zero3"
        else:
            fix = "Without a GPU, leave use_cpu unset"
        raise InputError(f"{started} processes were started, but each would train alone. {fix}.")


def check_engine(accelerator: Any) -> None:
    """Refuse a trainer that has been set up without the engine that the launcher asks for."""
    engine = engine_asked_for()
    running = accelerator.distributed_type.value
    if engine and running != engine:
        raise InputError(f"the launcher asks for {engine}, but the trainer would run as {running}. Check its config.")
