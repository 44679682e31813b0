import pickle
from types import SimpleNamespace

import pytest
import tiny_model

from rewardsmith import load_signal

CHAT = [{"role": "user", "content": "What is 1 + 1 ?"}]


def call(signal, tokenizer, text, prompt=CHAT):
    """Call the signal as TRL does: with text that has lost its special tokens."""
    ids = tokenizer.encode(text)
    completion = [{"role": "assistant", "content": tokenizer.decode(ids, skip_special_tokens=True)}]
    return signal(prompts=[prompt], completions=[completion], completion_ids=[ids], answer=["2"])[0]


def test_it_survives_pickling_and_needs_no_trainer(write):
    signal = load_signal(write("r.yaml", {"rewards": {"accuracy": 2}}))
    signal(completions=["x"], answer=["\\pi"])
    assert pickle.loads(pickle.dumps(signal))(completions=["2", "3", "2"], answer=[2, 2, None]) == [2, 0, None]


def test_tags_that_are_special_tokens_survive(write, model):
    signal = load_signal(write("r.yaml", {"rewards": {"format": 1}, "model_name_or_path": str(model)}))
    assert call(signal, tiny_model.build_tokenizer(), "<think> 1 + 1 </think> <answer> 2 </answer> <end>") == 1


def test_a_template_may_open_think(write):
    tokenizer = tiny_model.build_tokenizer(tiny_model.TEMPLATE + "<think>\n")
    signal = load_signal(write("r.yaml", {"rewards": {"format": 1, "accuracy": 2}}), tokenizer)
    assert call(signal, tokenizer, "1 + 1 </think> <answer> 2 </answer> <end>") == 3
    assert call(signal, tokenizer, "1 + 1 = 2 <end>") == 0


def test_a_completion_without_its_end_token_was_cut_off(write):
    tokenizer = tiny_model.build_tokenizer()
    signal = load_signal(write("r.yaml", {"rewards": {"accuracy": 1}}), tokenizer)
    assert [call(signal, tokenizer, text) for text in ("1 + 1 = 2 <end>", "1 + 1 = 2")] == [1, 0]


def test_ids_of_another_tokenizer_are_not_decoded(write):
    signal = load_signal(write("r.yaml", {"rewards": {"accuracy": 1}}), tiny_model.build_tokenizer())
    assert signal(completions=["It is 2"], completion_ids=[[9, 9, 1]], answer=[2]) == [1]


def test_each_part_is_logged_with_its_spread_within_groups(write):
    ramp = {"start": 0, "end": 1, "end_step": 4}
    signal, logged = load_signal(write("r.yaml", {"rewards": {"accuracy": {"weight": ramp}}})), {}
    batch = {"prompts": [*"aabbc"], "completions": [*"11121"], "answer": [1, 1, 1, 1, None]}
    signal(**batch, log_metric=logged.__setitem__, trainer_state=SimpleNamespace(global_step=1))
    assert logged.pop("seconds/rewards/accuracy") > 0
    assert logged == pytest.approx(
        {
            "accuracy": 0.75,
            "ungraded": 0.2,
            "flat_groups": 2 / 3,
            "flat_correctness": 2 / 3,
            "rewards/accuracy/advantage_share": 1,
            "rewards/accuracy/mean": 0.75,
            "rewards/accuracy/group_std": 0.5**0.5 / 2,
            "rewards/accuracy/ungraded": 0.2,
            "rewards/accuracy/weight": 0.25,
        }
    )


def test_a_group_that_only_a_shaping_reward_tells_apart_is_flat_in_correctness(write):
    signal, logged = load_signal(write("r.yaml", {"rewards": {"accuracy": 1, "tag_count": 1}})), {}
    signal(prompts=[*"aa"], completions=["3", "<answer>3</answer>"], answer=[1, 1], log_metric=logged.__setitem__)
    assert (logged["flat_groups"], logged["flat_correctness"]) == (0, 1)


@pytest.mark.parametrize(("scale_rewards", "share"), [("group", 0.5), ("none", 0.1 / 1.1)])
def test_a_small_bonus_steers_as_much_as_correctness_where_groups_are_scaled(write, scale_rewards, share):
    recipe = write("r.yaml", {"rewards": {"accuracy": 1, "format": 0.1}, "scale_rewards": scale_rewards})
    completions, logged = ["1", "2", "2", "<think>a</think><answer>2</answer>"], {}
    load_signal(recipe)(completions, prompts=[*"aabb"], answer=[1] * 4, log_metric=logged.__setitem__)
    assert logged["rewards/format/advantage_share"] == pytest.approx(share, abs=1e-3)


def test_renamed_columns_are_read_as_in_training(write, score):
    keys = {"dataset_columns": {"answer": "final"}}
    assert score({"accuracy": 1}, {"completion": "4", "answer": 9, "final": 4}, **keys)[0].reward == 1
    signal = load_signal(write("r.yaml", {"rewards": {"accuracy": 1}, **keys}))
    assert signal(completions=["4"], answer=[9], final=[4]) == [1]


def test_another_familys_reasoning_marks_survive_too(write):
    tokenizer = tiny_model.build_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["[THINK]", "[/THINK]"]})
    signal = load_signal(write("r.yaml", {"rewards": {"accuracy": 1}}), tokenizer)
    scores = [call(signal, tokenizer, text) for text in ("[THINK] 3 [/THINK] 2 <end>", "[THINK] 2 [/THINK] <end>")]
    assert scores == [1, 0]


def with_a_tool(tokenizer, tool_says, model_says):
    """A completion and its ids, as TRL's tool loop gives them."""
    messages = [
        {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": {"name": "look_up"}}]},
        {"role": "tool", "name": "look_up", "content": tool_says},
        {"role": "assistant", "content": model_says},
    ]
    ids = tokenizer.encode(f"look_up <end> user {tool_says} <end> assistant {model_says} <end>")
    return {"prompts": [CHAT], "completions": [messages], "completion_ids": [ids], "answer": ["42"]}


@pytest.mark.parametrize(
    ("tool_says", "model_says", "expected"),
    [("the answer is 42", "I give up", 0), ("the answer is 7", "the answer is 42", 1)],
)
def test_what_a_tool_says_is_not_the_models_answer(write, tool_says, model_says, expected):
    tokenizer = tiny_model.build_tokenizer(more_words=["the", "answer", "42", "I", "give", "up", "look_up"])
    signal = load_signal(write("r.yaml", {"rewards": {"accuracy": 1}}), tokenizer)
    batch = with_a_tool(tokenizer, tool_says, model_says)
    assert signal(**batch) == [expected]

    batch["completions"][0].pop()  # The episode ends with the tool's reply.
    assert signal(**batch) == [0]


def test_a_users_function_gets_every_turn_as_trl_gave_it(write):
    write("own.py", "def f(completions):\n    return [len(c) + len(c[0]['tool_calls']) / 2 for c in completions]")
    tokenizer = tiny_model.build_tokenizer()
    recipe = write("r.yaml", {"rewards": {"own": {"type": "python", "function": "own.py:f"}}})
    assert load_signal(recipe, tokenizer)(**with_a_tool(tokenizer, "1", "2")) == [3.5]
