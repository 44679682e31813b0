"""The memory plan against CUDA's allocator."""

import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
from launches import ROOT

GPUS = torch.cuda.device_count()


def bench(*words):
    """The script exits with 1 if an estimate misses its measured peak by too much."""
    run = subprocess.run([sys.executable, ROOT / "scripts/bench_memory.py", *words], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr[-6000:]


@pytest.mark.skipif(not GPUS, reason="needs a GPU")
def test_the_estimates_are_near_the_peaks_of_one_gpu():
    bench()


@pytest.mark.skipif(GPUS < 2, reason="needs 2 GPUs")
@pytest.mark.parametrize("accelerator", ["ddp", "fsdp2", "zero2", "zero3"])
def test_the_estimates_are_near_the_peaks_under_each_engine(accelerator):
    if accelerator.startswith("zero") and not find_spec("deepspeed"):
        pytest.skip("needs deepspeed")
    bench("--accelerator", accelerator)


@pytest.mark.skipif(not GPUS, reason="needs a GPU")
def test_check_plans_for_the_visible_gpu(cli, tiny_recipe):
    size = min(torch.cuda.get_device_properties(index).total_memory for index in range(GPUS)) / 2**30
    _, out, _ = cli("check", "--config", tiny_recipe(), "--gpus-per-node", 1)
    assert f"(1 GPU of {round(size, 1):g} GB, DDP)" in out
