"""SFT, forks and resuming on another number of ranks."""

import json

import pytest
from launches import ROOT, accelerate, succeeded
from run_folders import logged_steps, read_lines, rollouts, weight_distance


def script_for(config):
    return {"script": ROOT / "tests/distributed/as_if_on_gpus.py"} if config == "fsdp2" else {}


def test_a_run_resumed_on_two_ranks_meets_the_same_prompts_and_goes_back_to_one(trained, tiny_recipe):
    whole, moved = trained("whole", max_steps=8), trained("moved", max_steps=2)
    succeeded(accelerate("ddp", tiny_recipe(output_dir=str(moved), max_steps=5, gradient_accumulation_steps=1)))
    trained("moved", max_steps=8)
    met = [[(line["step"], line["row_id"]) for line in rollouts(run)] for run in (whole, moved)]
    assert met[0] == met[1]


@pytest.mark.parametrize("config", ["zero3", "fsdp2"])
def test_a_sharded_run_is_forked_with_another_learning_rate(tiny_recipe, cli, tmp_path, config):
    recipe = tiny_recipe(gradient_accumulation_steps=1)
    succeeded(accelerate(config, recipe, **script_for(config)))
    fork = ["--resume_from_checkpoint", tmp_path / "run/checkpoint-2", "--output_dir", tmp_path / "fork"]
    status, _, err = cli("train", "--config", recipe, *fork, "--gradient_accumulation_steps", 2)
    assert (status, "DeepSpeed's checkpoint" in err or "was saved under FSDP" in err) == (1, True), err
    succeeded(accelerate(config, recipe, *fork, "--learning_rate", 0, **script_for(config)))
    succeeded(accelerate(config, recipe, "--max_steps", 2, "--output_dir", tmp_path / "two", **script_for(config)))
    assert (weight_distance(tmp_path / "fork", tmp_path / "two"), logged_steps(tmp_path / "fork")) == (0, [3, 4])


@pytest.mark.parametrize("config", ["ddp", "zero3", "fsdp2"])
def test_sft_on_two_ranks_has_the_losses_of_one_and_measures_accuracy(trained, tiny_recipe, write, tmp_path, config):
    rows = [
        {"prompt": f"What is {a} + {b} ?", "answer": a + b, "completion": "= " * a + str(a + b)}
        for a in range(5)
        for b in range(4)
    ]
    keys = {"method": "sft", "dataset_name": str(write("shown.jsonl", rows)), "per_device_train_batch_size": 4}
    alone = trained("alone", **keys)
    succeeded(accelerate(config, tiny_recipe(gradient_accumulation_steps=1, **keys), **script_for(config)))
    losses = [[line["loss"] for line in read_lines(run / "metrics.jsonl")] for run in (alone, tmp_path / "run")]
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
    assert json.loads((tmp_path / "run/eval.json").read_text())["after"]["prompts"] == 4
