"""Training with an engine in each trainer's own process."""

import json
from importlib.metadata import version

from launches import accelerate, succeeded
from run_folders import read_lines, rollouts

DIGITS = "def f(completion_ids):\n    return [float(ids[0] % 2) for ids in completion_ids]"
COIN = {"coin": {"type": "python", "function": "coin.py:f", "role": "correctness"}, "tag_count": 0.1}


def test_it_trains_and_resumes(rewardsmith, vllm_recipe, follows_the_trainer, tmp_path):
    run = tmp_path / "run"
    rewardsmith("train", "--config", vllm_recipe())
    assert "Resuming from" in rewardsmith("train", "--config", vllm_recipe(max_steps=6)).stderr
    follows_the_trainer(run, steps=6)
    assert json.loads((run / "run.json").read_text())["versions"]["vllm"] == version("vllm")
    assert any("<think>" in rollout["completion"] for rollout in rollouts(run))


def test_stale_weights_would_show(rewardsmith, vllm_recipe, write, tmp_path):
    frozen = "from trl.generation.vllm_generation import VLLMGeneration\nVLLMGeneration.sync_weights = lambda _: None\n"
    write("coin.py", frozen + DIGITS)
    rewardsmith("train", "--config", vllm_recipe(rewards=COIN, max_steps=2, dataset_test_size=0))
    gaps = [record["sampling/sampling_logp_difference/max"] for record in read_lines(tmp_path / "run/metrics.jsonl")]
    assert gaps[0] < 0.1 < 0.5 < gaps[1]


def test_two_ranks_sample_dynamically_and_end_quietly(vllm_recipe, follows_the_trainer, write, tmp_path):
    write("coin.py", DIGITS)
    keys = {"rewards": COIN, "dynamic_sampling": True, "per_device_train_batch_size": 3, "use_peft": True}
    run = succeeded(accelerate("ddp", vllm_recipe(**keys, max_steps=6, learning_rate=0.05)))
    assert "Traceback" not in run.stdout + run.stderr, run.stderr
    follows_the_trainer(tmp_path / "run", steps=6)
    assert any(rollout.get("discarded") for rollout in rollouts(tmp_path / "run"))


def test_two_ranks_follow_the_trainer_in_bf16(vllm_recipe, follows_the_trainer, tmp_path):
    """The other tests train in fp32, and a GPU's default is bf16."""
    succeeded(accelerate("ddp", vllm_recipe(bf16=True, dataset_test_size=0)))
    follows_the_trainer(tmp_path / "run", steps=4)


def test_a_stop_string_ends_a_completion(rewardsmith, vllm_recipe, follows_the_trainer, tmp_path):
    keys = {"generation_kwargs": {"stop_strings": ["</answer>"]}, "mask_truncated_completions": True}
    rewardsmith("train", "--config", vllm_recipe(**keys, max_steps=2, dataset_test_size=0))
    stopped = [rollout for rollout in rollouts(tmp_path / "run") if "</answer>" in rollout["completion"]]
    assert {(rollout["finished"], rollout["completion"].endswith("</answer>")) for rollout in stopped} == {(True, True)}
    follows_the_trainer(tmp_path / "run", steps=2)
