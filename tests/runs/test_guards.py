"""Each guard is tripped by a real run of the tiny model, at its default thresholds."""

import random

import pytest
from run_folders import logged_steps, read_lines

from rewardsmith.recipe.load import load_recipe
from rewardsmith.rewards.base import Grade
from rewardsmith.rewards.parser import EpisodeParser
from rewardsmith.rollouts.records import Rollout
from rewardsmith.runs.guards import Guards
from rewardsmith.runs.step_stats import step_stats
from rewardsmith.training.packing.importance import MEAN_RATIO
from rewardsmith.training.trl_overrides import PackedGRPOTrainer

FUNCTIONS = """
from pathlib import Path

def words(completions):
    return [completion[0]["content"].split() for completion in completions]

def zero(completions):
    return [0] * len(completions)

def digits(completions):
    return [sum(map(str.isdigit, each)) for each in words(completions)]

def no_tags(completions):
    return [float("<answer>" not in each) for each in words(completions)]

def tags(completions):
    return [each.count("<answer>") for each in words(completions)]

def outage(completions, trainer_state):
    if trainer_state.global_step >= 2 and Path(__file__).with_name("down").exists():
        raise ConnectionError("the judge is down")
    return digits(completions)
"""


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train(cli, tiny_recipe, write, run):
    """Return the exit code, stderr, and each guard that has fired, with its step."""
    write("guarded.py", FUNCTIONS)

    def train(functions, **keys):
        rewards = {
            name: {"type": "python", "function": f"guarded.py:{name}", **more} for name, more in functions.items()
        }
        keys = {"rewards": rewards, "max_steps": 12, "save_steps": 1000, "max_completion_length": 16} | keys
        status, _, err = cli("train", "--config", tiny_recipe(**{"learning_rate": 1e-5} | keys))
        records = read_lines(run / "guards.jsonl")
        return status, err, [(alert["guard"], record["step"]) for record in records for alert in record["alerts"]]

    return train


def test_a_healthy_run_trips_none_and_logs_who_steers(train, run):
    assert train({"digits": {"weight": 0.01}, "tags": {"weight": 5}}, max_steps=21)[::2] == (0, [])
    for record in read_lines(run / "metrics.jsonl"):
        shares = [record[f"rewards/{name}/advantage_share"] for name in ("digits", "tags")]
        assert (sum(shares), shares[0] < shares[1]) == (pytest.approx(1), True)


def test_completions_that_are_cut_off(train):
    status, err, fired = train({"digits": {}}, max_completion_length=1)
    assert (status, fired, err.count("are cut off at max_completion_length. Raise it")) == (0, [("cut_off", 10)], 1)


def test_a_reward_that_never_varies_is_named_once_even_across_a_resume(train):
    functions = {"digits": {}, "zero": {}}
    _, err, fired = train(functions)
    assert (fired, "zero has been 0 for every completion" in err) == ([("constant_reward/zero", 10)], True)
    _, err, again = train(functions, max_steps=24)
    assert (again, "for every completion" in err) == (fired, False)


def test_equal_rewards_warn_and_then_stop_the_run(train, run):
    functions = {"zero": {"role": "correctness"}}
    status, err, fired = train(functions, max_steps=60, save_strategy="no")
    assert fired == [("flat_groups", 10), ("constant_reward/zero", 10), ("no_gradient", 50)]
    assert "100% of the groups of the last 10 steps have equal rewards, and so no advantage." in err
    assert "The most common cause: every answer" in err
    assert "set skip_flat_prompts: true, or run `rewardsmith filter`" in err
    assert (status, "stopped at step 50, because no step has carried a gradient" in err) == (1, True)
    assert (run / "checkpoint-50/complete.json").exists()
    assert train(functions, max_steps=60, guards={"no_gradient_steps": None})[0] == 0
    assert logged_steps(run) == list(range(1, 61))


def test_a_run_that_skips_flat_prompts_is_not_told_to(train):
    _, err, _ = train({"zero": {"role": "correctness"}}, max_steps=2, guards={"window": 2}, skip_flat_prompts=True)
    assert "To sample fewer such prompts, run `rewardsmith filter`." in err


def test_masked_completions_carry_no_gradient(train):
    keys = {"generation_kwargs": {"suppress_tokens": [0, 1]}, "mask_truncated_completions": True, "num_iterations": 2}
    status, err, fired = train({"digits": {}}, guards={"no_gradient_steps": 3}, **keys)
    assert (status, fired, "mask_truncated_completions drops them" in err) == (1, [("no_gradient", 5)], True)
    assert "stopped at step 6" in err


@pytest.mark.usefixtures("quick_retries")
def test_grading_that_keeps_failing_stops_a_run_that_resumes_once_it_is_mended(train, write, run):
    down = write("down", "")
    status, err, fired = train({"outage": {}}, max_steps=20)
    assert (status, fired[-1]) == (1, ("ungraded", 12))
    assert "The reason: outage raised ConnectionError: the judge is down" in err.splitlines()[-1]
    down.unlink()
    status, err, _ = train({"outage": {}}, max_steps=20)
    assert (status, f"Resuming from {run / 'checkpoint-12'}" in err) == (0, True)


def test_shaping_that_rises_while_correctness_falls(train):
    functions = {"no_tags": {"role": "correctness", "weight": 0.1}, "tags": {}}
    _, err, fired = train(functions, max_steps=30, learning_rate=0.01, lr_scheduler_type="constant")
    assert [guard for guard, _ in fired].count("reward_hacking") == 1
    assert "while tags rose" in err
    assert "Set `requires: no_tags` on tags, or lower rewards.tags.weight" in err


def test_noise_in_a_long_run_is_not_taken_for_a_fall(write):
    recipe, chance = load_recipe(write("r.yaml", {"rewards": {"accuracy": 1, "format": 0.1}})), random.Random(0)
    guards = Guards(recipe.settings.guards, recipe.signal, recipe.scaling)
    episode = EpisodeParser("think").parse({}, None, "", None)

    def group(step):
        rates = {"accuracy": chance.random(), "format": step / 1000}
        grades = [{name: Grade(float(chance.random() < rates[name]), "") for name in rates} for _ in range(8)]
        return [Rollout(episode, recipe.signal.combine(each, step), 0) for each in grades]

    vitals = (step_stats(step, [group(step) for _ in range(4)], False) for step in range(50, 1000))
    assert [alert for each in vitals for alert in guards.observe(each)] == []


@pytest.mark.parametrize(("ratio", "fired"), [(0.57, ["importance_ratio"]), (1.4, ["importance_ratio"]), (0.98, [])])
def test_importance_weights_far_from_1(train, monkeypatch, ratio, fired):
    """There is no vLLM here, so the trainer is made to log the ratio as TRL does with one."""
    monkeypatch.setattr(PackedGRPOTrainer, "_log_metric", logging_too(MEAN_RATIO, ratio))
    _, err, alerts = train({"digits": {}}, max_steps=10)
    assert [guard for guard, _ in alerts if guard == "importance_ratio"] == fired
    assert (f"importance weight of the last 10 steps is {ratio:.2f}" in err) == bool(fired)


def logging_too(name, value):
    log_metric = PackedGRPOTrainer._log_metric
    return lambda trainer, *metric: (log_metric(trainer, *metric), log_metric(trainer, name, value))
