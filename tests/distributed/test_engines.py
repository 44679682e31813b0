"""Two processes under each shipped launcher config."""

import json
import os
import re
import subprocess
from pathlib import Path
from statistics import fmean

import fixed_rollouts
import pytest
from launches import BIN, accelerate, succeeded
from run_folders import logged_steps, read_lines, rollouts, weight_distance

AS_IF_ON_GPUS = Path(__file__).with_name("as_if_on_gpus.py")
# Adam would magnify the rounding in gradients that are nearly 0. The norm is low enough to clip every step.
COMPARABLE = {"adam_epsilon": 1e-4, "max_grad_norm": 0.05, "per_device_train_batch_size": 4}
# Rows move between ranks for the first two, within a rank for GPT-2, and not at all under an auxiliary loss.
UNPACKED = {
    "gemma2": {},
    "qwen3_next": {"initializer_range": 0.1},  # With larger weights, TRL's own rounding reaches 1e-5 in four steps.
    "gpt2": {},
    "mixtral": {"router_aux_loss_coef": 0.5},
}


def test_every_engine_ends_with_the_same_weights(steered_recipe, model, tmp_path):
    # All then generate as TRL does, which a sharded engine must.
    recipe = steered_recipe(**COMPARABLE, generation_kwargs={"max_time": 1000})
    for config in ("ddp", "zero2", "zero3"):
        succeeded(accelerate(config, recipe, "--output_dir", tmp_path / config))
    succeeded(accelerate("fsdp2", recipe, "--output_dir", tmp_path / "fsdp2", script=AS_IF_ON_GPUS))
    assert weight_distance(tmp_path / "ddp", model) > 1e-3
    assert min(row["grad_norm"] for row in read_lines(tmp_path / "ddp/metrics.jsonl")) > COMPARABLE["max_grad_norm"]
    # Each leaves files that only it writes.
    for config, sign in {
        "zero2": "*/mp_rank_00_model*",
        "zero3": "*/zero_pp_rank_1_*model*",
        "fsdp2": "*fsdp.bin",
    }.items():
        assert list((tmp_path / config / "checkpoint-4").glob(sign))
        assert weight_distance(tmp_path / config, tmp_path / "ddp") < 1e-5, config


def test_two_ranks_get_stock_trls_gradients(tmp_path):
    model = fixed_rollouts.save_model(tmp_path, "mistral")
    settings = [{"loss_type": loss} for loss in ("dapo", "grpo", "dr_grpo", "bnpo")]
    settings += [{"beta": 0.5, "lora": True, "gradient_checkpointing": True}, {"num_iterations": 2, "max_steps": 4}]
    settings += [
        {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 6, "mask_truncated_completions": True}
    ]
    settings += [{"env_mask": True}, {"env_mask": True, "loss_type": "bnpo"}]
    assert_stock_trls_gradients([{"model": model} | keys for keys in settings])


def test_two_ranks_get_stock_trls_gradients_without_packing(tmp_path):
    one_row = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 6, "mask_truncated_completions": True}
    settings = [{}, {"env_mask": True, "loss_type": "bnpo"}, one_row, {"num_iterations": 2, "max_steps": 4}]
    models = [
        fixed_rollouts.save_model(tmp_path / architecture, architecture, **changes)
        for architecture, changes in UNPACKED.items()
    ]
    assert_stock_trls_gradients([{"model": model} | keys for model in models for keys in settings])


def assert_stock_trls_gradients(settings):
    command = [BIN / "torchrun", "--nproc-per-node", "2", fixed_rollouts.__file__, *map(json.dumps, settings)]
    printed = succeeded(subprocess.run(command, capture_output=True, text=True, timeout=600)).stdout
    results = [json.loads(found) for found in re.findall(r'{"ranks.*?}', printed)]
    assert [(each["ranks"], each["error"] < 1e-5) for each in results] == [(2, True)] * 2 * len(settings), results


@pytest.mark.parametrize("architecture", ["qwen3_next", "mixtral"])
def test_sharded_ranks_stay_in_step_when_one_has_no_row_to_compute(tiny_recipe, write, tmp_path, architecture):
    """Only the first completion of a step has a reward, so one group is live, and most micro-batches are empty."""
    first = "[float(os.environ['RANK'] == '0' and not place) for place in range(len(completions))]"
    write("first.py", f"import os\n\ndef f(completions):\n    return {first}")
    model = fixed_rollouts.save_model(tmp_path / "model", architecture, **UNPACKED[architecture])
    keys = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4, "max_steps": 2, "optim": "sgd"}
    keys |= {"rewards": {"first": {"type": "python", "function": "first.py:f"}}, "model_name_or_path": model}
    recipe = tiny_recipe(**keys)
    succeeded(accelerate("ddp", recipe, "--output_dir", tmp_path / "stock", "--savings", "false"))
    succeeded(accelerate("zero3", recipe, "--output_dir", tmp_path / "zero3"))
    succeeded(accelerate("fsdp2", recipe, "--output_dir", tmp_path / "fsdp2", script=AS_IF_ON_GPUS))
    assert weight_distance(tmp_path / "stock", tmp_path / "model") > 1e-4
    for config in ("zero3", "fsdp2"):
        assert weight_distance(tmp_path / config, tmp_path / "stock") < 1e-6, config


def test_ranks_sample_dynamically_alike_and_stop_together_on_a_guard(tiny_recipe, write, tmp_path):
    write(
        "coin.py",
        "def f(completion_ids, answer):\n    return [a % 2 * (i[0] % 2) for i, a in zip(completion_ids, answer)]",
    )
    rewards = {"coin": {"type": "python", "function": "coin.py:f", "role": "correctness"}}
    keys = {"dynamic_sampling": True, "per_device_train_batch_size": 3, "max_completion_length": 1}
    keys |= {"mask_truncated_completions": True, "generation_kwargs": {"suppress_tokens": [0, 1]}}
    run = accelerate("ddp", tiny_recipe(rewards=rewards, guards={"no_gradient_steps": 3}, **keys))
    assert (run.returncode, run.stderr.count("error: stopped at step 3")) == (1, 1), run.stderr
    assert (tmp_path / "run/checkpoint-3/complete.json").exists()
    rows = rollouts(tmp_path / "run")
    kept = [row for row in rows if "discarded" not in row]
    assert (len(kept), len(rows) > len(kept)) == (3 * 12, True)
    for group in (kept[start : start + 4] for start in range(0, len(kept), 4)):
        assert len({row["row_id"] for row in group}) == 1
        assert [row["advantage"] > 0 for row in group] == [
            row["reward"] > fmean(r["reward"] for r in group) for row in group
        ]


def test_the_recipes_bf16_reaches_deepspeed(steered_recipe, tmp_path):
    succeeded(accelerate("zero3", steered_recipe(bf16=True, max_steps=1), script=AS_IF_ON_GPUS))
    assert list((tmp_path / "run/checkpoint-1").glob("*/bf16_zero_pp_rank_0_*"))


def test_lora_saves_on_one_ranks_signal_resumes_and_loads(steered_recipe, write, tmp_path):
    from transformers import AutoModelForCausalLM

    recipe = steered_recipe(**COMPARABLE, use_peft=True, lora_r=4, lora_dropout=0)
    for config in ("ddp", "zero3"):
        run, whole = tmp_path / config, tmp_path / f"{config}-whole"
        succeeded(accelerate(config, recipe, "--output_dir", whole))
        write("action", "os.kill(os.getpid(), signal.SIGTERM)")
        stopped = accelerate(config, recipe, "--output_dir", run)
        assert (stopped.returncode != 0, logged_steps(run)) == (True, [1, 2]), stopped.stderr
        assert "checkpoint-2" in succeeded(accelerate(config, recipe, "--output_dir", run)).stderr
        assert weight_distance(run, whole) == 0 < weight_distance(run, run / "checkpoint-2")
        trained = [
            weight for name, weight in AutoModelForCausalLM.from_pretrained(run).named_parameters() if "lora_B" in name
        ]
        assert trained and all(weight.abs().max() > 1e-3 for weight in trained)


def test_the_signal_is_right_when_groups_straddle_ranks_and_a_grader_fails_on_one(tiny_recipe, write, tmp_path):
    source = """
import os
from rewardsmith.cores import core_share

def peers(prompts, completions, log_metric, **_):
    if os.environ["RANK"] == "1":
        log_metric("cores", core_share())
    return [prompts.count(prompt) for prompt in prompts]

def flaky(completions, trainer_state, **_):
    if os.environ["RANK"] == "1" and trainer_state.global_step == 1:
        raise ConnectionError("down")
    return [0] * len(completions)
"""
    write("ranks.py", source)
    own = {name: {"type": "python", "function": f"ranks.py:{name}"} for name in ("peers", "flaky")}
    rewards = {"length": 1, "verifier": 1, "tag_count": 1, **own}
    # Each rank has 6 completions, so the second of three groups is split between them.
    recipe = tiny_recipe(rewards=rewards, per_device_train_batch_size=3, max_steps=2, scale_rewards="none")
    printed = succeeded(accelerate("ddp", recipe)).stderr
    assert printed.count("synthesized a numeric verifier") == 1
    rows = rollouts(tmp_path / "run")
    assert [(row["step"], row["group"]) for row in rows] == [(step, n // 4) for step in (1, 2) for n in range(12)]
    assert {row["parts"]["peers"] for row in rows} == {4}
    assert [row["reward"] is None for row in rows] == [False] * 20 + [True] * 4
    for group in (rows[start : start + 4] for start in range(0, 20, 4)):
        mean, longest = fmean(row["reward"] for row in group), max(group, key=lambda row: row["tokens"])
        assert [row["advantage"] for row in group] == pytest.approx([row["reward"] - mean for row in group], abs=1e-5)
        assert longest["parts"]["length"] == -0.5 or len({row["tokens"] for row in group}) == 1
    assert {row["advantage"] for row in rows[20:]} == {0}
    cores = len(os.sched_getaffinity(0))
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[0])["cores"] == max(1, cores // 2)


@pytest.mark.parametrize(
    ("config", "words", "why"),
    [
        (None, [], "asked for 2 processes, but started 1"),
        ("ddp", ["--use_cpu", "false"], "each would train alone"),
        ("fsdp2", ["--use_cpu", "true"], "use_cpu would switch that off"),
    ],
)
def test_a_launch_in_the_wrong_mode_is_refused(tiny_recipe, tmp_path, config, words, why):
    run = accelerate(config, tiny_recipe(), *words)
    assert (run.returncode != 0, why in run.stderr, (tmp_path / "run").exists()) == (True, True, False), run.stderr


def test_sharded_ranks_agree_on_the_best_checkpoint_and_end_with_it(tiny_recipe, write, tmp_path):
    scores = "[9 * (trainer_state.global_step == 2) + ids[0] % 2 for ids in completion_ids]"
    write("peak.py", f"def f(completion_ids, trainer_state):\n    return {scores}")
    keys = {"eval_strategy": "steps", "eval_steps": 1, "dataset_validation_size": 3, "load_best_model_at_end": True}
    succeeded(accelerate("zero3", tiny_recipe(rewards={"peak": {"type": "python", "function": "peak.py:f"}}, **keys)))
    assert weight_distance(tmp_path / "run", tmp_path / "run/checkpoint-2") == 0
    assert weight_distance(tmp_path / "run", tmp_path / "run/checkpoint-4") > 0
