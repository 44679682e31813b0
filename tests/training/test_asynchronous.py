"""What `check` and `launch` make of `trainer: async`. It is trained in tests/real_vllm."""

import pytest
from launches import ROOT

ASYNC = {"trainer": "async", "use_peft": True, "token_budget": 128, "max_concurrent_rollouts": 8, "max_staleness": 1}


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
    status, out, _ = cli("launch", "--dry-run", *words, "--vllm_tensor_parallel_size", 2, "--gpus-per-node", 2)
    assert (status, "vllm serve" in out, "--max-loras 6" in out) == (0, True, True)
    _, out, _ = cli("launch", "--dry-run", *words, "--vllm_tensor_parallel_size", 2)
    assert ("--data-parallel-size 4" in out, "--enable-lora" in out) == (True, False)
