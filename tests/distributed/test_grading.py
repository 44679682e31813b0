"""Slow grading, and the choice of prompts, on two ranks."""

from collections import Counter

from launches import accelerate, succeeded
from run_folders import read_lines, rollouts, weight_distance

SLOW = """
import os, time
from pathlib import Path

def f(completion_ids, answer, trainer_state):
    if trainer_state.train_batch_size:  # It is training, and not one of the checks.
        time.sleep(2)
        with Path(__file__).with_name(f"calls-{os.environ['RANK']}.jsonl").open("a") as calls:
            print(answer, file=calls)
    return [sum(ids) % 3 + gold for ids, gold in zip(completion_ids, answer)]

def even(completion_ids, answer):
    return [float(gold % 2 == 0 and ids[0] % 2) for ids, gold in zip(completion_ids, answer)]

def brittle(completion_ids, trainer_state):
    if trainer_state.train_batch_size and any(sum(ids) % 4 == 0 for ids in completion_ids):
        raise ValueError("it cannot read this one")
    return [1 + sum(ids) % 3 for ids in completion_ids]
"""


def test_each_prompts_slow_grading_is_shared_and_the_update_stays(tiny_recipe, write, tmp_path):
    write("slow.py", SLOW)
    rows = write("two.jsonl", [{"prompt": f"What is {number} ?", "answer": number} for number in (1, 2)])
    keys = {"dataset_name": str(rows), "dataset_test_size": 0, "num_generations": 16, "max_steps": 1}
    for name, options in {"late": {}, "early": {"per_completion": True}}.items():
        for file in tmp_path.glob("calls-*"):
            file.unlink()
        rewards = {"slow": {"type": "python", "function": "slow.py:f", **options}}
        succeeded(accelerate("ddp", tiny_recipe(**keys, rewards=rewards, output_dir=str(tmp_path / name))))
    graded = [Counter(gold for call in read_lines(file) for gold in call) for file in tmp_path.glob("calls-*")]
    assert (sum(graded, Counter()), [len(golds) for golds in graded]) == ({1: 16, 2: 16}, [2, 2])
    assert rollouts(tmp_path / "early") == rollouts(tmp_path / "late")
    assert weight_distance(tmp_path / "early", tmp_path / "late") == 0


def test_a_failure_in_a_group_that_two_ranks_share_is_scored_as_without_early_grading(tiny_recipe, write, tmp_path):
    write("slow.py", SLOW)
    for name, options in {"late": {}, "early": {"per_completion": True}}.items():
        rewards = {"brittle": {"type": "python", "function": "slow.py:brittle", **options}}
        recipe = tiny_recipe(rewards=rewards, per_device_train_batch_size=3, output_dir=str(tmp_path / name))
        succeeded(accelerate("ddp", recipe))
    lines = rollouts(tmp_path / "early")
    # Of a step's 12 completions each rank has 6, so both have a part of the second group.
    shared = [line for place, line in enumerate(lines) if place % 12 in range(4, 8)]
    assert {"it cannot read this one" in line["why"]["brittle"] for line in shared} == {True, False}
    assert lines == rollouts(tmp_path / "late")
    assert weight_distance(tmp_path / "early", tmp_path / "late") == 0


def test_ranks_skip_the_same_flat_prompts_and_resume_alike(tiny_recipe, write, tmp_path):
    write("slow.py", SLOW)
    rewards = {"even": {"type": "python", "function": "slow.py:even", "role": "correctness"}}
    recipe = tiny_recipe(rewards=rewards, skip_flat_prompts=True, per_device_train_batch_size=3, max_steps=8)
    for words in (["--output_dir", tmp_path / "whole"], ["--max_steps", 4], []):
        succeeded(accelerate("ddp", recipe, *words))
    lines = rollouts(tmp_path / "run")
    assert lines == rollouts(tmp_path / "whole")
    assert {len({line["row_id"] for line in lines[start : start + 4]}) for start in range(0, len(lines), 4)} == {1}
    assert sum(line["skipped_prompts"] for line in read_lines(tmp_path / "run/metrics.jsonl")) > 0
