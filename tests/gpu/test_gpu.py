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
from safetensors.torch import load_file
from transformers import AutoConfig
from trl import GRPOTrainer

from rewardsmith.training.packing.layout import Packing
from rewardsmith.training.packing.varlen import Kernel, VarlenAttention, why_not_trusted
from rewardsmith.training.trl_overrides import PackedGRPOTrainer

GPUS = torch.cuda.device_count()
AUXILIARY_LOSS = {"router_aux_loss_coef": 0.5}


def needs(gpus, package="torch"):
    return pytest.mark.skipif(gpus > GPUS or not find_spec(package), reason=f"needs {gpus} GPUs and {package}")


needs_exactly_one = pytest.mark.skipif(GPUS != 1, reason="needs exactly one GPU to be visible")
needs_flash = pytest.mark.skipif(
    not GPUS or torch.cuda.get_device_capability() < (8, 0), reason="needs Ampere or later"
)


def kernel(heads, key_heads, channels, dtype):
    sizes = {"num_attention_heads": heads, "num_key_value_heads": key_heads, "head_dim": channels}
    config = AutoConfig.for_model("mistral", hidden_size=heads * channels, attn_implementation="sdpa", **sizes)
    return Kernel(config, dtype, torch.device("cuda"))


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
    # bf16 is the default, and the trained weights keep fp32.
    arguments = torch.load(run / "training_args.bin", weights_only=False)
    assert arguments.bf16 == torch.cuda.is_bf16_supported(including_emulation=False)
    if accelerator == "ddp" and not keys:
        assert {weight.dtype for weight in load_file(run / "model.safetensors").values()} == {torch.float32}


@needs_flash
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("heads", "key_heads", "channels"), [(12, 2, 128), (9, 3, 64), (4, 1, 256), (8, 8, 96)])
def test_pytorchs_variable_length_kernel_passes_its_trial(dtype, heads, key_heads, channels):
    assert why_not_trusted(kernel(heads, key_heads, channels, dtype)) is None


@needs(1)
def test_a_head_that_the_kernel_cannot_take_is_found_out():
    assert "does not run here" in why_not_trusted(kernel(2, 2, 1024, torch.bfloat16))


@needs_flash
@pytest.mark.parametrize("window", [None, 200])
def test_the_kernel_agrees_with_plain_attention_over_many_of_its_tiles(window):
    first, second = (0,) * 300, (1,) * 77
    packing = Packing([(first, (2,) * 1000), (first, (3,) * 131), (second, (4,) * 513), (second, (5,))])

    def attend(attention, device):
        torch.manual_seed(0)
        *inputs, weights = (torch.randn(1, heads, len(packing.tokens), 128).to(device) for heads in (12, 2, 2, 12))
        output = attention(0, *(tensor.requires_grad_() for tensor in inputs), window, scale=128**-0.5)
        return [tensor.detach().cpu() for tensor in (output, *torch.autograd.grad(output, inputs, weights))]

    found = attend(VarlenAttention(kernel(12, 2, 128, torch.bfloat16), packing), "cuda")
    for ours, plain in zip(found, attend(packing.attend_piece_by_piece, "cpu"), strict=True):
        assert (ours - plain).norm() < 0.015 * plain.norm()


@needs_exactly_one
@pytest.mark.parametrize(
    ("architecture", "changes"),
    [("llama", {}), ("mistral", {}), ("gemma2", {}), ("lfm2", {}), ("gpt2", {}), ("mixtral", AUXILIARY_LOSS)],
)
def test_in_fp32_idle_rows_are_skipped_without_packing_and_the_gradients_are_trls(tmp_path, architecture, changes):
    model = fixed_rollouts.save_model(tmp_path, architecture, initializer_range=0.05, **changes)
    trainer, error = fixed_rollouts.compare(model, tmp_path, use_cpu=False, env_mask=True)
    assert (trainer.plan.packs, trainer.plan.skips, error < 1e-4) == (False, True, True), error


@needs_exactly_one
@needs_flash
@pytest.mark.parametrize(
    ("architecture", "attention", "packs"),
    [
        ("llama", "sdpa", True),
        ("qwen2", "sdpa", True),
        ("mistral", "sdpa", True),
        ("gemma2", "sdpa", False),
        ("llama", "eager", False),
        pytest.param("qwen2", "flash_attention_2", True, marks=needs(1, "flash_attn")),
        pytest.param("qwen2", "flash_attention_3", True, marks=needs(1, "flash_attn_interface")),
    ],
)
def test_in_bf16_they_are_trls_as_far_as_its_rounding_allows(tmp_path, architecture, attention, packs):
    model = fixed_rollouts.save_model(tmp_path, architecture, initializer_range=0.05, head_dim=32)
    keys = {"bf16": True, "gradient_checkpointing": True, "model_init_kwargs": {"attn_implementation": attention}}
    trainer, error = fixed_rollouts.compare(model, tmp_path, use_cpu=False, **keys)
    assert (trainer.plan.packs, trainer.plan.skips, error < 0.03) == (packs, True, True), error


@needs_exactly_one
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "mistral"])
def test_our_decoder_gives_trls_greedy_completions(tmp_path, architecture):
    model = fixed_rollouts.save_model(tmp_path, architecture, initializer_range=0.05)
    keys = {"use_cpu": False, "generation_kwargs": {"do_sample": False}}
    stock, ours = (fixed_rollouts.build(kind, model, tmp_path, **keys) for kind in (GRPOTrainer, PackedGRPOTrainer))
    prompts = fixed_rollouts.PROMPTS
    assert fixed_rollouts.generate(ours, prompts) == fixed_rollouts.generate(stock, prompts)
