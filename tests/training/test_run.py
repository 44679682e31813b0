import json
import shutil
from itertools import groupby
from statistics import fmean

import pytest
from run_folders import logged_steps, read_lines, rollouts, weight_distance
from transformers import AutoModelForCausalLM


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train(cli, tiny_recipe):
    def train(expect=0, **keys):
        code, out, err = cli("train", "--config", tiny_recipe(**keys))
        assert code == expect, err
        return out, err

    return train


def interrupt(run):
    """Leave the folder as a crash after the last checkpoint would."""
    info = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(info | {"finished": False}))
    next(run.glob("*model.safetensors")).unlink()


def test_the_model_learns_and_the_run_folder_is_whole(train, run):
    out, _ = train(max_steps=12, learning_rate=0.05, lr_scheduler_type="constant", save_steps=100, bf16=None)
    metrics, evaluation = read_lines(run / "metrics.jsonl"), json.loads((run / "eval.json").read_text())
    before, after = (evaluation[moment]["figures"]["rewards/sevens"]["mean"] for moment in ("before", "after"))
    assert after > before + 1
    assert [record["step"] for record in metrics] == list(range(1, 13))
    assert {"rewards/sevens/mean", "rewards/sevens/group_std", "accuracy"} <= set(metrics[0])
    assert len(rollouts(run)) == 12 * 16
    assert json.loads((run / "run.json").read_text())["format_version"] == 1
    assert out.startswith("Held-out accuracy on 4 prompts, 4 samples each:\n  before")
    assert AutoModelForCausalLM.from_pretrained(run).config.use_cache


@pytest.mark.usefixtures("quick_retries")
def test_an_ungraded_completion_stays_out_of_its_groups_baseline(train, run, write, caplog):
    source = """
import rewardsmith

def f(completion_ids):
    if any(ids[0] % 3 == 0 for ids in completion_ids):
        raise rewardsmith.Unavailable("busy")
    return [1 / (ids[0] % 3) for ids in completion_ids]
"""
    write("flaky.py", source)
    _, err = train(rewards={"flaky": {"type": "python", "function": "flaky.py:f"}, "tag_count": 1})
    ungraded = [rollout for rollout in rollouts(run) if rollout["reward"] is None]
    assert {rollout["advantage"] for rollout in ungraded} == {0}
    assert f"{len(ungraded)} ungraded. flaky: f raised Unavailable" in err
    assert "All reward functions" not in caplog.text
    for _, group in groupby(rollouts(run), lambda rollout: (rollout["step"], rollout["group"])):
        graded = [rollout for rollout in group if rollout["reward"] is not None]
        rewards = [rollout["reward"] for rollout in graded]
        for rollout in graded if len(graded) > 1 else []:
            expected = rollout["reward"] - fmean(rewards)
            assert rollout["advantage"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "keys", [{}, {"num_iterations": 2, "save_steps": 1}, {"use_peft": True}, {"steps_per_generation": 1}]
)
def test_a_half_written_checkpoint_is_skipped(train, run, tmp_path, keys):
    train(**keys)
    whole = shutil.copytree(run, tmp_path / "whole")
    interrupt(run)
    (run / "checkpoint-4/optimizer.pt").write_bytes(b"cut short")
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 5, "lo')
    _, err = train(**keys)
    assert f"Discarding the incomplete checkpoint {run / 'checkpoint-4'}" in err
    assert f"Resuming from {run / 'checkpoint-2'}" in err
    assert weight_distance(run, whole) == 0
    assert (logged_steps(run), rollouts(run)) == ([1, 2, 3, 4], rollouts(whole))
    assert AutoModelForCausalLM.from_pretrained(run).num_parameters() > 0


def test_a_crash_after_the_last_step_trains_no_further(train, run):
    train()
    interrupt(run)
    train()
    assert logged_steps(run) == [1, 2, 3, 4]
    assert weight_distance(run, run / "checkpoint-4") == 0


def test_a_finished_run_is_left_alone(train, run):
    first, _ = train()
    times = {file: file.stat().st_mtime_ns for file in run.rglob("*")}
    again, err = train(logging_steps=2)
    assert (again, "already finished" in err) == (first, True)
    assert {file: file.stat().st_mtime_ns for file in run.rglob("*")} == times


def test_a_change_that_alters_training_is_refused_by_name(train, write, tmp_path):
    train()
    _, err = train(expect=1, learning_rate=0.02, rewards={"accuracy": 2.0}, beta=0.0, save_steps=1)
    assert "learning_rate (0.01 -> 0.02)" in err
    assert "rewards.accuracy.weight (1.0 -> 2.0)" in err
    assert "beta" not in err
    assert "save_steps" not in err
    assert "from 4 steps down to 3" in train(expect=1, max_steps=3)[1]
    write("copy.jsonl", (tmp_path / "sums.jsonl").read_text())
    assert "already finished" in train(dataset_name="copy.jsonl")[1]


def test_changed_data_is_refused(train, write):
    rows = [{"prompt": f"What is {number} ?", "answer": number} for number in range(9)]
    train(dataset_name=str(write("d.jsonl", rows)))
    write("d.jsonl", [row | {"answer": 0} for row in rows])
    assert "the contents of the data" in train(expect=1, dataset_name="d.jsonl")[1]


@pytest.mark.parametrize(("schedule", "reshaped"), [("linear", True), ("constant", False)])
def test_a_larger_max_steps_continues_the_run(train, run, schedule, reshaped):
    train(lr_scheduler_type=schedule, save_total_limit=1)
    _, err = train(lr_scheduler_type=schedule, save_total_limit=1, max_steps=8)
    assert ("reshapes the" in err) == reshaped
    assert logged_steps(run) == list(range(1, 9))
    assert read_lines(run / "metrics.jsonl")[4]["learning_rate"] == (0.005 if reshaped else 0.01)
    assert [path.name for path in run.glob("checkpoint-*")] == ["checkpoint-8"]
    assert json.loads((run / "eval.json").read_text())["after"]["step"] == 8


def test_a_finished_run_without_a_checkpoint_is_not_trained_over(train):
    train(save_strategy="no")
    assert "no complete checkpoint" in train(expect=1, save_strategy="no", max_steps=8)[1]


def test_a_folder_with_another_model_is_refused(train, run, model):
    shutil.copytree(model, run)
    assert "would overwrite its model.safetensors" in train(expect=1)[1]


def test_epochs_and_trls_completions_table_work(train, run):
    keys = {"log_completions": True, "num_completions_to_print": 1}
    train(max_steps=-1, num_train_epochs=2, **keys)
    assert json.loads((run / "run.json").read_text())["steps"] == 6
    assert logged_steps(run) == [1, 2, 3, 4, 5, 6]
    assert len(rollouts(run)) == 6 * 16


def test_no_secret_reaches_the_run_folder(train, run, write, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "")
    write("judge.py", "def f(completions, api_key):\n    return [float(api_key == 'hush-3')] * len(completions)")
    judge = {"type": "python", "function": "judge.py:f", "kwargs": {"api_key": "hush-3"}}
    keys = {"hub_token": "hush-1", "model_init_kwargs": {"token": "hush-2"}, "rewards": {"judge": judge}}
    assert "after   1.000 sampled" in train(**keys)[0]
    assert [file for file in run.rglob("*") if file.is_file() and b"hush-" in file.read_bytes()] == []
    assert "already finished" in train(**keys)[1]


def test_checkpoints_that_lost_a_file_keep_their_weights(train, run):
    train()
    interrupt(run)
    for file in run.glob("checkpoint-*/optimizer.pt"):
        file.unlink()
    assert "learning_rate" in train(expect=1, learning_rate=0.02)[1]
    train()
    assert len(list(run.glob("damaged/*/model.safetensors"))) == 2


def test_a_longer_run_that_saved_nothing_can_be_taken_back(train, run, write):
    source = "def f(completions, trainer_state):\n    return [0] * len(completions) * "
    write("stop.py", source + "(trainer_state.global_step < 4 or trainer_state.max_steps == 4)")
    rewards = {"stop": {"type": "python", "function": "stop.py:f"}, "tag_count": 1}
    train(rewards=rewards)
    assert "returned 0 scores for 16 completions" in train(expect=1, rewards=rewards, max_steps=4000)[1]
    train(rewards=rewards)
    assert logged_steps(run) == [1, 2, 3, 4]


def test_the_last_step_is_logged_and_shown_whatever_the_interval(train, run):
    _, err = train(logging_steps=10, num_iterations=2)
    assert logged_steps(run) == [4]
    assert "Training 4/4  reward" in err
