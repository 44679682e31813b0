"""A completion that ends at a stop string is finished, on every engine. tests/real_vllm covers vLLM."""

import pytest
import tiny_model
from run_folders import read_lines, rollouts

from rewardsmith import load_signal
from rewardsmith.generation.tokenizer import ChatTokenizer, load_tokenizer

STOPS = {"stop_strings": ["</answer>", "7"]}


@pytest.mark.parametrize("savings", [True, False])
def test_training_stops_there_and_does_not_take_it_for_a_cut(trained, savings):
    run = trained(generation_kwargs=STOPS, savings=savings, mask_truncated_completions=True, max_steps=1)
    played = rollouts(run)
    stopped = [rollout for rollout in played if any(stop in rollout["completion"] for stop in STOPS["stop_strings"])]
    assert len(stopped) >= 3
    for rollout in stopped:
        text = rollout["completion"]
        assert (rollout["finished"], text.count("7") + text.count("</answer>")) == (True, 1)
        assert text.endswith(("7", "</answer>"))
    (metrics,) = read_lines(run / "metrics.jsonl")
    assert metrics["completions/clipped_ratio"] == sum(not rollout["finished"] for rollout in played) / len(played)
    assert metrics["completions/mean_length"] == sum(rollout["tokens"] for rollout in played) / len(played)


def test_it_keeps_its_format_reward(write):
    tokenizer = tiny_model.build_tokenizer()
    text = "<think> 1 + 1 </think> <answer> 2 </answer>"
    batch = {"completions": ["1 + 1 2"], "completion_ids": [tokenizer.encode(text)]}
    for keys, expected in (({"generation_kwargs": {"stop": "</answer>"}}, 1), ({}, 0)):
        assert load_signal(write("r.yaml", {"rewards": {"format": 1}, **keys}), tokenizer)(**batch) == [expected]


def test_a_stop_string_may_span_tokens_and_end_inside_one():
    tokenizer = ChatTokenizer(load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct"), {}, stop_strings=["</answer>"])
    ids = tokenizer.encode("<answer>2</answer></more> and on")
    turn = tokenizer.turn("", ids)
    assert (turn.text, turn.finished) == ("<answer>2</answer>", True)
    assert [tokenizer.has_just_stopped(ids[:length]) for length in range(len(ids))].index(True) == len(turn.token_ids)


@pytest.mark.parametrize("options", [{"min_new_tokens": 2}, {"seed": 1}])
def test_an_option_that_cannot_work_under_vllm_is_refused(cli, tiny_recipe, options):
    status, _, err = cli("check", "--recipe-only", "--config", tiny_recipe(use_vllm=True, generation_kwargs=options))
    assert (status, f"generation_kwargs.{next(iter(options))}" in err) == (1, True), err
