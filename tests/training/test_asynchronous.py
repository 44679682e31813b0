import json

import async_server
import pytest
from launches import ROOT
from run_folders import logged_steps, read_lines, rollouts

ASYNC = {"trainer": "async", "use_peft": True, "token_budget": 128, "max_concurrent_rollouts": 8, "max_staleness": 1}


@pytest.fixture
def train(cli, tiny_recipe, model, monkeypatch):
    monkeypatch.setattr("trl.trainer.async_grpo_trainer._flash_attn", lambda _: async_server.FlashAttention)
    monkeypatch.setattr("trl.trainer.async_grpo_trainer.get_peak_flops_per_device", lambda *_: None)
    monkeypatch.setattr("rewardsmith.training.extras.find_spec", lambda _: True)
    with async_server.Server(model) as server:
        yield lambda **keys: (
            *cli("train", "--config", tiny_recipe(**ASYNC | keys, vllm_server_base_url=server.url)),
            server,
        )


def test_it_trains_on_the_same_signal_keeps_the_same_run_folder_and_resumes(train, tmp_path):
    rewards = {"accuracy": 1, "sevens": {"type": "python", "function": "own.py:sevens"}}
    rewards |= {"tag_count": {"weight": {"start": 0, "end": 1, "end_step": 4}}}
    status, out, err, server = train(rewards=rewards)
    run = tmp_path / "run"
    assert (status, out.startswith("Held-out accuracy on 4 prompts")) == (0, True), err
    assert server.asked[-1] == "trl-policy-v5"
    for rollout in rollouts(run):
        assert rollout["parts"]["sevens"] == rollout["completion"].count("7")
    assert any("<think>" in rollout["completion"] for rollout in rollouts(run))
    assert any("rewards/sevens/advantage_share" in record for record in read_lines(run / "metrics.jsonl"))
    assert (read_lines(run / "guards.jsonl") != [], (run / "checkpoint-4/complete.json").exists()) == (True, True)

    status, _, err, _ = train(rewards=rewards, max_steps=6)
    assert (status, logged_steps(run)) == (0, [1, 2, 3, 4, 5, 6]), err
    late = [rollout for rollout in rollouts(run) if rollout["step"] > 4]
    assert [each["reward"] for each in late] == pytest.approx([sum(each["parts"].values()) for each in late])
    assert (late != [], json.loads((run / "eval.json").read_text())["after"]["step"]) == (True, 6)


def test_a_run_whose_groups_are_all_dropped_stops(train, write):
    write("flat.py", "f = lambda completions: [0] * len(completions)")
    rewards = {"flat": {"type": "python", "function": "flat.py:f"}}
    status, _, err, _ = train(rewards=rewards, guards={"no_gradient_steps": 1}, dataset_test_size=0)
    assert (status, "every recent group had equal rewards" in err.splitlines()[-1]) == (1, True), err


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"beta": 0.1}, "trainer: async has no beta"),
        ({"loss_type": "grpo"}, "has no loss_type"),
        ({"multi_objective_aggregation": "normalize_then_sum"}, "has no multi_objective_aggregation"),
        ({"vllm_mode": "colocate"}, "has no vllm_mode: colocate"),
        ({"eval_strategy": "steps"}, "has no eval_strategy"),
        ({"attn_implementation": "sdpa"}, "has no attn_implementation"),
        ({"dynamic_sampling": True}, "Remove dynamic_sampling"),
        ({"max_steps": -1}, "Set max_steps"),
        ({"weight_sync_steps": 3}, "Make weight_sync_steps divide max_steps"),
        ({"num_generations": 1}, "at least 2 generations"),
        ({"token_budget": 4}, "more than token_budget"),
        ({"trainer": "sync", "token_budget": None, "max_concurrent_rollouts": None}, "max_staleness is an option of"),
    ],
)
def test_check_refuses_what_it_lacks(cli, tiny_recipe, keys, cause):
    status, _, err = cli("check", "--recipe-only", "--config", tiny_recipe(**ASYNC | keys))
    assert (status, cause in err) == (1, True), err


def test_check_refuses_text_prompts_and_deepspeed(cli, tiny_recipe):
    _, _, err = cli("check", "--config", tiny_recipe(**ASYNC, prompt_format="text"), "--accelerator", "zero3")
    assert ("takes only chat prompts" in err, "cannot shard with DeepSpeed" in err) == (True, True)


def test_a_shipped_recipe_can_be_turned_over_to_it_and_gets_a_server(cli):
    words = ["--config", ROOT / "recipes/math_lora.yaml", "--trainer", "async", "--nodes", 2]
    assert cli("check", "--recipe-only", *words)[::2] == (0, "")
    status, out, _ = cli("launch", "--dry-run", *words, "--vllm_tensor_parallel_size", 2)
    assert (status, "vllm serve" in out, "--max-loras 6" in out) == (0, True, True)
