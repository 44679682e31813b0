"""The memory plan, on folders that hold only a config and a tokenizer."""

import json
import re
import runpy
import shutil
from types import SimpleNamespace

import pytest
import tiny_model
import torch
import transformers
from launches import ROOT

from rewardsmith.cli import launch
from rewardsmith.cluster.plan import launcher_config
from rewardsmith.preflight.memory.engine import engine_of_environment, engine_of_file
from rewardsmith.training import memory
from rewardsmith.training.model_shape import empty_model, measure_shape

QWEN_7B = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28, "vocab_size": 152064}
QWEN_7B |= {"num_attention_heads": 28, "num_key_value_heads": 4}
QWEN_72B = QWEN_7B | {"hidden_size": 8192, "intermediate_size": 29568, "num_hidden_layers": 80}
QWEN_72B |= {"num_attention_heads": 64, "num_key_value_heads": 8}
GB_AT_A_BYTE = 7_615_616_512 / 2**30
"""Qwen2.5-7B, at one byte for each weight."""
NODE = ("--gpus-per-node", 8)
LORA = {"use_peft": True, "lora_target_modules": "all-linear", "dtype": "bfloat16"}
VLLM = {"use_vllm": True, "vllm_max_model_length": 4096}
ASYNC = {"trainer": "async", "vllm_tensor_parallel_size": 4}
SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 100, "pad_token_id": 0}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
bench = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/bench_memory.py")))


@pytest.fixture
def plan(cli, tiny_recipe, write, tmp_path, monkeypatch):
    """Check a recipe for a Qwen2.5 of this shape, as on a machine that has every extra and no GPU."""
    monkeypatch.setattr("rewardsmith.training.checks.check_extras", lambda *_: None)
    monkeypatch.setattr(memory, "_smallest_visible_gpu", lambda: None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def plan(*words, shape=QWEN_7B, **keys):
        folder = tmp_path / "config_only"
        transformers.Qwen2Config(**shape, architectures=["Qwen2ForCausalLM"], dtype="bfloat16").save_pretrained(folder)
        tiny_model.build_tokenizer().save_pretrained(folder)
        write("many.jsonl", [{"prompt": f"What is {number} ?", "answer": 1} for number in range(200)])
        usual = {"model_name_or_path": str(folder), "dataset_name": "many.jsonl", "rewards": {"tag_count": 1}}
        usual |= {"bf16": None, "max_completion_length": 2048, "num_generations": 8, "gradient_accumulation_steps": 8}
        status, out, err = cli("check", "--config", tiny_recipe(**usual | keys), *words)
        fact = "".join(re.findall("^Memory: .*", out, re.MULTILINE))
        parts = re.findall(r"(?:: |, | and )([\w ]+?) ([\d.]+)(?=, | and |\.$)", fact.partition("), in ")[2])
        return SimpleNamespace(
            status=status,
            err=err,
            fact=fact,
            fits="will not fit" not in err,
            parts={name: float(size) for name, size in parts},
            remedies=re.findall(r"\(([\d.]+) GB, (the same|changes the) update\): (.*)", err),
            step=re.findall(r"^Step: .*?(?:= |at most )([\d,]+)", out, re.MULTILINE),
        )

    return plan


def test_a_7b_model_under_ddp_gets_a_warning_and_no_error(plan):
    planned = plan(*NODE)
    assert (planned.status, planned.fits) == (0, False)
    assert "(8 GPUs of 80 GB, assumed, DDP), in the loss pass" in planned.fact
    for part, size in {"weights": 4, "optimizer": 8, "gradients": 4, "gradient buckets": 4}.items():
        assert planned.parts[part] == pytest.approx(size * GB_AT_A_BYTE, abs=0.06)
    total = float(re.search(r"about ([\d.]+)", planned.fact)[1])
    assert sum(planned.parts.values()) == pytest.approx(total, abs=0.4)
    assert plan(*NODE, "--gpu-memory", total + 0.1).fits
    assert not plan(*NODE, "--gpu-memory", total - 0.1).fits


OFFLOAD = {"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}}


@pytest.mark.parametrize(
    ("accelerator", "keys", "bytes_per_weight"),
    [
        ("ddp", {"dtype": "auto", "beta": 0.1}, {"weights": 2, "reference model": 2, "optimizer": 4}),
        ("ddp", {"model_init_kwargs": {"dtype": "bfloat16"}, "optim": "adafactor"}, {"weights": 2, "optimizer": 0}),
        ("ddp", LORA | {"beta": 0.1}, {"weights": 2.02, "reference model": 0, "optimizer": 0.04}),
        ("ddp", LORA | {"load_in_4bit": True}, {"weights": 0.78}),
        ("zero2", {}, {"weights": 2, "optimizer": 12 / 8}),
        ("zero3", {"beta": 0.1} | VLLM, {"weights": 2 / 8, "reference model": 2 / 8, "optimizer": 12 / 8}),
        ("fsdp2", VLLM | {"dtype": "bfloat16"}, {"weights": 4 / 8, "optimizer": 8 / 8, "gradients": 2}),
        ("ddp", {"deepspeed": OFFLOAD}, {"weights": 2, "optimizer": 0}),
    ],
)
def test_the_keys_and_the_engine_decide_what_is_held(plan, accelerator, keys, bytes_per_weight):
    parts = plan(*NODE, "--accelerator", accelerator, **keys).parts
    held = {part: parts.get(part, 0) / GB_AT_A_BYTE for part in bytes_per_weight}
    assert held == pytest.approx(bytes_per_weight, abs=0.03)


@pytest.mark.parametrize(
    ("words", "keys", "named"),
    [
        (NODE, {}, "--accelerator zero2"),
        (
            NODE,
            LORA | {"gradient_checkpointing": False, "max_completion_length": 8192},
            "--gradient_checkpointing true",
        ),
        (("--gpu-memory", 40), LORA | VLLM | {"vllm_gpu_memory_utilization": 0.55}, "sleep_mode true"),
        (("--gpu-memory", 48), LORA | VLLM, "--vllm_gpu_memory_utilization 0.45"),
        ((*NODE, "--gpu-memory", 44), LORA | VLLM, "--vllm_tensor_parallel_size 2"),
        (NODE, LORA | {"use_vllm": True, "vllm_gpu_memory_utilization": 0.2}, "--vllm_max_model_length"),
        (
            (*NODE, "--gpu-memory", 24),
            LORA | VLLM | {"vllm_mode": "server", "steps_per_generation": 4, "max_completion_length": 4000},
            "--per_device_train_batch_size 2 --gradient_accumulation_steps 32 --steps_per_generation 16",
        ),
        (("--gpus-per-node", 1), VLLM, "--nodes 1 --gpus-per-node"),
        (("--nodes", 2), VLLM | {"shape": QWEN_72B, "vllm_mode": "server", "vllm_tensor_parallel_size": 1}, "size 2"),
        (("--nodes", 2), ASYNC | {"token_budget": 8192}, "--accelerator fsdp2"),
        (("--nodes", 2, "--gpu-memory", 24), ASYNC | LORA, "--token_budget"),
    ],
)
def test_each_suggested_change_fits_when_it_is_pasted(plan, words, keys, named):
    before = plan(*words, **keys)
    assert (before.status, before.fits) == (0, False), before.err
    assert before.remedies[0][1] == "the same"
    assert named in before.remedies[0][2]
    for size, _, options in before.remedies:
        after = plan(*words, *options.split(), **keys)
        assert (after.status, after.fits) == (0, True), after.err
        assert f"about {size} GB" in after.fact
        assert after.step == before.step or not before.step


def test_lora_is_offered_beside_more_gpus_and_nothing_where_nothing_fits(plan):
    _, (_, update, options) = plan(**VLLM).remedies
    assert (update, "--use_peft true" in options, "--nodes" in options) == ("changes the", True, False)
    hopeless = plan("--gpu-memory", 2, **VLLM)
    assert (hopeless.status, hopeless.remedies) == (0, [])
    assert "No change that was tried fits" in hopeless.err


def test_generation_is_the_peak_when_the_cache_is_large(plan):
    planned = plan("--gpus-per-node", 1, **LORA, gradient_accumulation_steps=64)
    assert "in generation" in planned.fact
    assert planned.parts["KV cache"] == pytest.approx(512 * 2048 * 2 * 28 * 512 * 2 / 2**30, rel=0.03)


def test_vllm_needs_little_cache_in_layers_with_a_sliding_window(plan):
    keys = LORA | {"use_vllm": True, "vllm_max_model_length": 262144}
    long = QWEN_7B | {"max_position_embeddings": 262144}
    windowed = long | {"use_sliding_window": True, "sliding_window": 1024, "max_window_layers": 2}
    assert (plan(*NODE, shape=long, **keys).fits, plan(*NODE, shape=windowed, **keys).fits) == (False, True)


def test_a_run_on_the_cpu_gets_no_warning(plan, cli, tiny_recipe):
    for planned in (plan(use_cpu=True), plan("--gpus-per-node", 0), plan("--recipe-only")):
        assert (planned.status, planned.fact, planned.fits) == (0, "", True)
    _, out, err = cli("check", "--config", tiny_recipe())
    assert ("(1 GPU of 80 GB, assumed, DDP)" in out, "will not fit" in err) == (True, False)


def test_the_plan_needs_no_data(plan):
    planned = plan(*NODE, dataset_name="./gone.jsonl", max_prompt_length=512)
    assert (planned.status, planned.fits) == (1, False)


def test_bad_input_is_an_error(plan, write):
    broken = write("broken.yaml", "distributed_type: DEEPSPEED\ndeepspeed_config: [1]\n")
    for words, message in [
        (("--gpu-memory", 0), "--gpu-memory is 0"),
        (("--gpu-memory", "nan"), "--gpu-memory is nan"),
        (("--gpu-memory", 80, "--recipe-only"), "Remove one"),
        (("--accelerator", broken), "deepspeed_config should be a mapping"),
        (("--deepspeed", write("broken.json", "{")), "deepspeed is not valid JSON"),
    ]:
        planned = plan(*words)
        assert (planned.status, message in planned.err) == (1, True), planned.err


@pytest.mark.parametrize(
    "config",
    [
        transformers.LlamaConfig(**SMALL, tie_word_embeddings=True),
        transformers.Qwen3MoeConfig(**SMALL, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=24),
        transformers.Gemma3Config(
            text_config=SMALL,
            vision_config={
                "hidden_size": 64,
                "intermediate_size": 256,
                "num_hidden_layers": 2,
                "num_attention_heads": 2,
            },
            architectures=["Gemma3ForConditionalGeneration"],
        ),
        transformers.GPT2Config(n_embd=32, n_inner=48, n_layer=2, n_head=4, vocab_size=100),
    ],
    ids=lambda config: config.model_type,
)
def test_a_shape_counts_the_weights_that_a_saved_model_has(config, tmp_path):
    from safetensors.torch import load_file

    keys = {"use_peft": False, "lora_r": 16, "use_dora": False}
    keys |= dict.fromkeys(["lora_target_modules", "lora_target_parameters", "lora_modules_to_save"])
    empty = empty_model(config, trust_remote_code=False)
    type(empty)(config).save_pretrained(tmp_path)
    shape = measure_shape(empty, keys)
    assert shape.parameters == sum(weight.numel() for weight in load_file(tmp_path / "model.safetensors").values())
    assert (shape.layers, shape.hidden, shape.vocabulary, shape.head_width) == (2, 32, 100, 8)
    assert shape.mlp_width + shape.active_experts * shape.expert_width == 48
    assert all(weight.is_meta for weight in empty.parameters())


@pytest.mark.parametrize("name", ["ddp", "zero2", "zero3", "fsdp2"])
def test_a_started_process_finds_the_engine_that_check_reads_from_the_file(name, tmp_path, monkeypatch):
    from accelerate.commands import launch as launcher
    from accelerate.utils import prepare_deepspeed_cmd_env, prepare_multi_gpu_env

    monkeypatch.chdir(tmp_path)
    words = ["--config_file", str(launcher_config(name)), "train.py"]
    args, defaults, _ = launcher._validate_launch_command(launcher.launch_command_parser().parse_args(words))
    if args.use_deepspeed:
        args.deepspeed_fields_from_accelerate_config = ",".join(defaults.deepspeed_config)
        _, variables = prepare_deepspeed_cmd_env(args)
    else:
        variables = prepare_multi_gpu_env(args)
    engine = engine_of_environment(variables)
    assert engine == engine_of_file(launcher_config(name))
    assert engine.stage == {"ddp": 0, "zero2": 2}.get(name, 3)


def test_training_warns_at_start_up_and_goes_on(cli, tiny_recipe, monkeypatch):
    monkeypatch.setattr(memory, "_smallest_visible_gpu", lambda: 2**29)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    recipe = tiny_recipe(max_steps=1)
    _, _, checked = cli("check", "--config", recipe, "--gpus-per-node", 1)
    status, _, err = cli("train", "--config", recipe)
    [warning] = re.findall("the run will not fit.*\n.*", checked)
    assert (status, warning in err, "(1 GPU of 0.5 GB, DDP)" in err) == (0, True, True), err


def test_a_launch_checks_with_its_accelerator_before_it_starts_a_server(cli, tiny_recipe, model, tmp_path, monkeypatch):
    folder = shutil.copytree(model, tmp_path / "large", ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | QWEN_72B))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")
    monkeypatch.setattr("rewardsmith.training.extras.check_extras", lambda *_: None)
    monkeypatch.setattr("rewardsmith.cluster.supervisor.Supervisor", lambda: SimpleNamespace(run=lambda plan: 0))
    printed = []
    run = launch.subprocess.run
    monkeypatch.setattr(launch.subprocess, "run", lambda *a, **k: printed.append(run(*a, **k)) or printed[-1])
    recipe = tiny_recipe(model_name_or_path=str(folder), use_vllm=True, vllm_mode="server")
    _, _, err = cli("launch", "--config", recipe, "--accelerator", "fsdp2")
    assert b"FSDP), in" in printed[-1].stdout
    assert "the vLLM server needs" in err


@pytest.mark.parametrize("case", ["short, beta", "short, LoRA", "middling, no checkpointing"])
def test_each_phase_is_estimated_near_its_measured_peak(case):
    estimated, measured = bench.run_case(case)
    assert estimated == pytest.approx(measured, rel=0.05)
