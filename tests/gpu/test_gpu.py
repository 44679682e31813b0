"""What only a GPU can show. Each test builds its own small model, and needs no network."""

import json
import os
import subprocess
from importlib.util import find_spec

import fixed_rollouts
import pytest
import tiny_model
import torch
from launches import BIN, ENVIRONMENT, succeeded
from run_folders import logged_steps, read_lines, weight_distance
from trl import GRPOTrainer

from rewardsmith.training.trl_overrides import PackedGRPOTrainer

GPUS = torch.cuda.device_count()


def needs(gpus, package="torch"):
    return pytest.mark.skipif(gpus > GPUS or not find_spec(package), reason=f"needs {gpus} GPUs and {package}")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Attention kernels take no head that is narrower than 32."""
    tiny_model.save_model(folder := tmp_path_factory.mktemp("model"), hidden_size=128)
    return folder


def launch(recipe, gpus, *words):
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(GPUS)))).split(",")[:gpus]
    environment = os.environ | ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": ",".join(visible)}
    command = [BIN / "rewardsmith", "launch", "--config", recipe, *words]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1200)


def test_there_is_a_gpu():
    assert GPUS, "torch finds no GPU here, so no other test in this folder has run"


@pytest.mark.parametrize(
    ("gpus", "accelerator", "keys"),
    [
        pytest.param(1, "ddp", {}, marks=needs(1), id="one GPU"),
        pytest.param(1, "ddp", {"use_peft": True}, marks=needs(1), id="LoRA"),
        pytest.param(1, "fsdp2", {}, marks=needs(1), id="fsdp2 on one"),
        pytest.param(1, "zero3", {}, marks=needs(1, "deepspeed"), id="zero3 on one"),
        *[pytest.param(2, name, {}, marks=needs(2), id=name) for name in ("ddp", "fsdp2")],
        *[pytest.param(2, name, {}, marks=needs(2, "deepspeed"), id=name) for name in ("zero2", "zero3")],
        pytest.param(1, "ddp", {"use_vllm": True}, marks=needs(1, "vllm"), id="vLLM colocated"),
        pytest.param(2, "ddp", {"use_vllm": True, "vllm_mode": "server"}, marks=needs(2, "vllm"), id="vLLM server"),
    ],
)
def test_it_trains_stops_resumes_and_evaluates(steered_recipe, write, tmp_path, gpus, accelerator, keys):
    recipe, run = steered_recipe(bf16=None, **keys), tmp_path / "run"
    write("action", "os.kill(os.getpid(), signal.SIGTERM)")
    stopped = launch(recipe, gpus, "--accelerator", accelerator)
    assert stopped.returncode == 143, stopped.stderr[-6000:]
    assert "checkpoint-2" in succeeded(launch(recipe, gpus, "--accelerator", accelerator)).stderr
    assert logged_steps(run) == [1, 2, 3, 4]
    assert all(row["grad_norm"] > 0 for row in read_lines(run / "metrics.jsonl"))
    assert 1e-3 < weight_distance(run, run / "checkpoint-2") < 1
    assert json.loads((run / "eval.json").read_text())["after"]["prompts"] == 4


@needs(1)
def test_bf16_is_the_default_and_the_trained_weights_keep_fp32(steered_recipe, tmp_path):
    from safetensors.torch import load_file

    succeeded(launch(steered_recipe(bf16=None), 1))
    arguments = torch.load(tmp_path / "run/training_args.bin", weights_only=False)
    assert arguments.bf16 == torch.cuda.is_bf16_supported(including_emulation=False)
    assert {weight.dtype for weight in load_file(tmp_path / "run/model.safetensors").values()} == {torch.float32}


@pytest.mark.skipif(GPUS != 1, reason="needs exactly one GPU to be visible")
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "mistral"])
def test_the_savings_give_trls_gradients_and_greedy_completions(tmp_path, architecture):
    model = fixed_rollouts.save_model(tmp_path, architecture, initializer_range=0.05)
    for keys, tolerance in (({}, 1e-4), ({"bf16": True, "gradient_checkpointing": True}, 0.03)):
        trainer, error = fixed_rollouts.compare(model, tmp_path, use_cpu=False, **keys)
        assert (trainer.skips, error < tolerance) == (True, True), error
    keys = {"use_cpu": False, "generation_kwargs": {"do_sample": False}}
    stock, ours = (fixed_rollouts.build(kind, model, tmp_path, **keys) for kind in (GRPOTrainer, PackedGRPOTrainer))
    prompts = fixed_rollouts.PROMPTS
    assert fixed_rollouts.generate(ours, prompts) == fixed_rollouts.generate(stock, prompts)
