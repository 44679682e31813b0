"""Two ranks train one model, in the precision that users get by default, which on a GPU is bf16."""

from pathlib import Path

import pytest
import torch
from launches import accelerate, succeeded
from run_folders import weight_distance
from safetensors.torch import load_file

from rewardsmith.runs.checkpoints import is_complete

AS_IF_ON_GPUS = Path(__file__).with_name("as_if_on_gpus.py")
WATCHED = """
import gc, os
from pathlib import Path

import torch
from safetensors.torch import save_file

def trainer():
    return next(each for each in gc.get_objects() if type(each).__name__ == "PackedGRPOTrainer")

def whole(weight):
    if hasattr(weight, "ds_tensor"):
        import deepspeed
        with deepspeed.zero.GatheredParameters([weight]):
            return weight.detach().clone()
    return (weight.full_tensor() if hasattr(weight, "full_tensor") else weight).detach().clone()

def digits(completions, trainer_state):
    '''Each rank leaves its own weights, as they are before the first step and after the last.'''
    if type(trainer_state).__name__ == "TrainerState" and trainer_state.logging_steps == 1:
        moment = {0: "first", trainer_state.max_steps: "last"}.get(trainer_state.global_step)
        if moment:
            weights = {name: whole(each) for name, each in trainer().model.named_parameters() if each.requires_grad}
            save_file(weights, Path(trainer().args.output_dir, f"{moment}-{os.environ['RANK']}.weights"))
    return [sum(map(str.isdigit, completion[0]["content"])) for completion in completions]

def drifting(completions, trainer_state):
    if trainer_state.global_step == 2 and os.environ["RANK"] == "1":
        trainer().model.lm_head.weight.data[3, 3] += 1e-6
    return digits(completions, None)
"""
# The two ways of generating draw other random numbers. Each still runs, and its completions are then replaced.
SAME_ROLLOUTS = """
from random import Random

from rewardsmith.generation.local.batch import Batch

answer, chance = Batch.answer, Random(os.environ["RANK"])
fixed = {}

def scripted(self, index, ids, **traced):
    if self not in fixed:
        fixed[self] = [[*chance.choices(range(3, 27), k=chance.randrange(7)), 1] for _ in self.requests]
    answer(self, index, fixed[self][index])

Batch.answer = scripted
"""


def update(run):
    first, last = (load_file(run / f"{moment}-0.weights") for moment in ("first", "last"))
    return torch.cat([(last[name].float() - first[name].float()).flatten() for name in sorted(first)])


@pytest.mark.parametrize("lora", [False, True], ids=["all weights", "lora"])
@pytest.mark.parametrize("engine", ["ddp", "zero2", "zero3", "fsdp2"])
def test_ranks_end_with_equal_weights_close_to_those_without_savings(tiny_recipe, write, tmp_path, engine, lora):
    write("watched.py", WATCHED + SAME_ROLLOUTS)
    keys = {"rewards": {"digits": {"type": "python", "function": "watched.py:digits"}}, "bf16": True, "use_peft": lora}
    # Adam would magnify the rounding in gradients that are nearly 0.
    recipe = tiny_recipe(**keys, adam_epsilon=1e-3, max_steps=3, save_strategy="no", eval_samples=1)
    launch = {} if engine == "ddp" else {"script": AS_IF_ON_GPUS}
    ours, stock = tmp_path / "ours", tmp_path / "stock"
    succeeded(accelerate(engine, recipe, "--output_dir", ours, **launch))
    succeeded(accelerate(engine, recipe, "--output_dir", stock, "--savings", "false", **launch))
    assert (ours / "last-0.weights").read_bytes() == (ours / "last-1.weights").read_bytes()
    assert (update(ours) - update(stock)).norm() < 0.1 * update(stock).norm()


def test_ranks_whose_weights_differ_stop_without_saving(tiny_recipe, write, tmp_path):
    write("watched.py", WATCHED)
    run = accelerate("ddp", tiny_recipe(rewards={"own": {"type": "python", "function": "watched.py:drifting"}}))
    assert (run.returncode, "the weights of rank 1 differ from those of rank 0" in run.stderr) == (1, True), run.stderr
    assert [path.name for path in tmp_path.glob("run/checkpoint-*")] == ["checkpoint-2"]


@pytest.mark.parametrize(("engine", "per_device"), [("ddp", 3), ("zero3", 4)], ids=["straddling", "sharded"])
def test_a_function_that_fails_on_one_rank_has_all_save(tiny_recipe, write, tmp_path, engine, per_device):
    broken = write("broken", "")
    source = f"""
import os

def f(completion_ids, trainer_state):
    is_short = os.environ["RANK"] == "1" and trainer_state.global_step == 2 and os.path.exists("{broken}")
    return [ids[0] % 3 for ids in completion_ids][is_short:]
"""
    write("short.py", source)
    rewards = {"own": {"type": "python", "function": "short.py:f"}, "length": 1}
    recipe = tiny_recipe(rewards=rewards, per_device_train_batch_size=per_device, save_steps=500)
    failed = accelerate(engine, recipe)
    assert (failed.returncode, "Return a list with one score" in failed.stderr) == (1, True), failed.stderr
    assert is_complete(tmp_path / "run/checkpoint-2")
    broken.unlink()
    succeeded(accelerate(engine, recipe))
    succeeded(accelerate(engine, recipe, "--output_dir", tmp_path / "whole"))
    assert weight_distance(tmp_path / "run", tmp_path / "whole") == 0


@pytest.mark.parametrize("per_completion", [False, True])
def test_under_zero3_checks_and_rewards_load_models_of_their_own(tiny_recipe, write, model, per_completion):
    source = f"""
import os
import torch
from transformers import AutoModelForCausalLM

AT_IMPORT = AutoModelForCausalLM.from_pretrained("{model}")

def f(completion_ids, trainer_state):
    is_late = trainer_state.global_step == 1 and os.environ["RANK"] == "1"
    judge = AutoModelForCausalLM.from_pretrained("{model}") if is_late else AT_IMPORT
    return [float(judge.generate(torch.tensor([ids]), max_new_tokens=1)[0, -1]) for ids in completion_ids]
"""
    write("judge.py", source)
    rewards = {"own": {"type": "python", "function": "judge.py:f", "per_completion": per_completion}}
    rewards |= {"embedding_similarity": {"model": str(model)}}
    recipe = tiny_recipe(rewards=rewards, use_peft=True, lora_target_modules=["q_proj", "v_proj"], max_steps=2)
    assert "ungraded" not in succeeded(accelerate("zero3", recipe)).stderr
