"""Defaults that depend on the hardware."""

import ctypes
import os
import platform
from collections.abc import Mapping
from typing import Any

import psutil
import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def device_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """TRL's default, bf16, fails on a CPU and on older GPUs. Use it only where the hardware has it."""
    sharded = any(os.environ.get(f"ACCELERATE_USE_{engine}") == "true" for engine in ("DEEPSPEED", "FSDP"))
    on_cpu = given.get("use_cpu") or not torch.accelerator.is_available()
    # use_cpu would switch DeepSpeed and FSDP off without a word.
    defaults = {"use_cpu": not sharded, "dataloader_pin_memory": False} if on_cpu else {}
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
    # `accelerate launch` sets OMP_NUM_THREADS to 1 even for a lone process, unless it was given a value itself.
    launched_alone = "ACCELERATE_MIXED_PRECISION" in os.environ and os.environ.get("WORLD_SIZE", "1") == "1"
    throttled = launched_alone and os.environ.get("OMP_NUM_THREADS") == "1" and platform.system() == "Linux"
    if throttled and "OMP_NUM_THREADS" not in psutil.Process(os.getppid()).environ():
        physical = torch.cpu.get_capabilities().get("num_physical_cores") or os.cpu_count() or 1
        torch.set_num_threads(min(len(os.sched_getaffinity(0)), physical))
    # glibc hands each large tensor back to the kernel, so that every step faults the same pages in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
