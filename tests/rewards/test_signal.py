import pytest

from rewardsmith.errors import InputError

RIGHT = {"completion": "<think>Add.</think><answer>4</answer>", "answer": "4"}
WRONG = RIGHT | {"answer": "5"}
NO_GOLD = RIGHT | {"answer": None}


def test_the_total_is_the_weighted_sum_and_parts_are_unweighted(score):
    (result,) = score({"correct": {"type": "accuracy", "weight": 2}, "format": 0.1}, RIGHT)
    assert (result.reward, result.parts) == (2.1, {"correct": 1, "format": 1})
    assert result.why["correct"] == "answer 4 equals gold 4"


def test_the_three_outcomes_never_mix(score):
    rows = [WRONG | {"task": "math"}, NO_GOLD | {"task": "chat"}, NO_GOLD | {"task": "math"}]
    results = score({"accuracy": {"tasks": ["math"]}, "format": 0.5}, *rows)
    assert [(r.parts["accuracy"], r.reward, r.correct) for r in results] == [
        (0, 0.5, False),
        (None, 0.5, None),
        (None, None, None),
    ]


def test_requires_pays_only_after_full_marks_in_any_order(score):
    rewards = {"tag_count": {"requires": "format"}, "format": {"requires": "accuracy"}, "accuracy": 1}
    assert [result.reward for result in score(rewards, RIGHT, WRONG, NO_GOLD)] == [3, 0, None]


def test_a_gate_that_does_not_apply_stays_shut(score):
    rewards = {"accuracy": {"tasks": "math"}, "format": {"requires": "accuracy"}}
    assert score(rewards, RIGHT | {"task": "chat"})[0].reward == 0


def test_accuracy_needs_full_marks_on_every_correctness_reward(score):
    rewards = {"accuracy": 1, "tag_count": {"role": "correctness", "full_marks": 0.5}}
    rows = [RIGHT | {"completion": text} for text in ("<answer>4</answer>", "4")]
    assert [result.correct for result in score(rewards, *rows)] == [True, False]


@pytest.mark.parametrize(("step", "weight"), [(0, 1), (10, 1), (15, 0.5), (20, 0), (99, 0)])
def test_a_weight_can_change_linearly(score, step, weight):
    ramp = {"start": 1, "end": 0, "start_step": 10, "end_step": 20}
    assert score({"format": {"weight": ramp}}, RIGHT, step=step)[0].reward == weight


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        ({"acuracy": 1}, "unknown reward 'acuracy'. Did you mean 'accuracy'"),
        ({"format": {"wieght": 1}}, "rewards.format: unknown key 'wieght'. Did you mean 'weight'"),
        ({"format": float("nan")}, "rewards.format.weight: should be a finite number"),
        ({"format": {"weight": {"start": float("inf"), "end": 0, "end_step": 5}}}, "weight.start: should be a finite"),
        ({"format": {"weight": {"start": 1, "end": 0}}}, "weight.end_step: this key is required"),
        ({"format": {"weight": True}}, "weight: should be a valid number"),
        ({"format": "high"}, "weight: should be a valid number"),
        ({"format": {"requires": "acc"}}, "no reward is named 'acc'"),
        ({"format": {"requires": "format"}}, "cycle: format -> format"),
        ({"format": {"requires": "tag_count"}, "tag_count": {"requires": "format"}}, "forms a cycle"),
        ({"accuracy": 1, "repetition_penalty": {"requires": "accuracy"}}, "is a penalty"),
        ({"accuracy": 1, "format": {"weight": -1, "requires": "accuracy"}}, "is a penalty"),
        ({"accuracy": {"tasks": ["a"]}, "format": {"tasks": ["b"], "requires": "accuracy"}}, "always score 0"),
        ({"repetition_penalty": -0.2}, "would reward what it punishes"),
        ({"repetition_penalty": {"max_penalty": 1}}, "max_penalty: should be less than or equal to 0"),
        ({"cosine": {"max_value_wrong": 0.9}}, "could outscore a right one"),
        ({"accuracy": {"column": "gold"}}, "reads the column 'gold', but .* has values only in: answer, completion"),
        ({"format": {"tasks": ["math"]}}, "reads the column 'task'"),
        ({"length": 1}, "counts tokens"),
        ({}, "no rewards are named"),
        (["accuracy"], "expected names with weights"),
    ],
)
def test_a_mistake_in_the_rewards_is_explained(score, rewards, message):
    with pytest.raises(InputError, match=message):
        score(rewards, RIGHT)


def test_any_right_answer_opens_a_cosine_gate(score):
    rows = [row | {"completion_ids": [1] * 300} for row in (RIGHT, WRONG)]
    assert [r.parts["format"] for r in score({"cosine": 1, "format": {"requires": "cosine"}}, *rows)] == [1, 0]
