"""Multiple choice, with `dataset_choices_column`."""

import json

import pytest
from run_folders import read_lines

from rewardsmith import load_signal

OPTIONS = ["Mars", "Venus", "vitamin A", "New York City"]
LAYOUTS = {
    "MMLU": ("choices", {"choices": OPTIONS, "answer": 2}),
    "MMLU-Pro": ("options", {"options": OPTIONS + list("uvwxyz"), "answer": "C", "answer_index": 2}),
    "ARC": ("choices", {"choices": {"text": OPTIONS, "label": list("ABCD")}, "answerKey": "C"}),
    "ARC with numbers": ("choices", {"choices": {"text": OPTIONS, "label": list("1234")}, "answerKey": "3"}),
    "NeMo Gym": ("options", {"options": [{"ABCD"[n]: OPTIONS[n]} for n in range(4)], "expected_answer": "C"}),
    "text": ("choices", {"choices": OPTIONS, "answer": "vitamin A"}),
    "CSV": ("choices", {"choices": str(OPTIONS), "answer": "2"}),
}  # fmt: skip
RIGHT = ["C", "(c)", "vitamin A", "C. vitamin A", "<answer>C</answer>", "I think the answer is C.", "It is Vitamin A."]
WRONG = [
    "A",
    "2",
    "Mars",
    "C or D",
    "C. Mars",
    "not C",
    "Venus or vitamin A",
    "",
    "<think>C</think>B",
    "The answer is C. It might also be B.",
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_letter_or_the_text_is_right_in_each_layout(score, layout):
    column, row = LAYOUTS[layout]
    scores = score(
        {"accuracy": 1}, *(row | {"completion": text} for text in RIGHT + WRONG), dataset_choices_column=column
    )
    found = dict(zip(RIGHT + WRONG, (scored.reward for scored in scores), strict=True))
    assert found == dict.fromkeys(RIGHT, 1) | dict.fromkeys(WRONG, 0)


def test_an_index_is_not_taken_for_the_text_of_a_numeric_option(score):
    row = {"choices": ["2", "0", "4", "1"], "answer": 2}
    scores = score({"accuracy": 1}, *(row | {"completion": text} for text in "C4A2"), dataset_choices_column="choices")
    assert [scored.reward for scored in scores] == [1, 1, 0, 0]


def test_a_column_that_counts_from_1_is_read_so(score):
    rows = [{"choices": OPTIONS, "answer": n + 1, "completion": "ABCD"[n]} for n in range(4)]
    assert [scored.reward for scored in score({"accuracy": 1}, *rows, dataset_choices_column="choices")] == [1] * 4


def test_a_gold_that_names_no_option_is_ungraded(score):
    (scored,) = score(
        {"accuracy": 1}, {"choices": OPTIONS, "answer": "F", "completion": "F"}, dataset_choices_column="choices"
    )
    assert (scored.reward, scored.why["accuracy"]) == (None, "the gold 'F' names none of the 4 options")


@pytest.mark.parametrize("layout", ["MMLU", "ARC"])
def test_load_signal_reads_the_options(write, layout):
    column, row = LAYOUTS[layout]
    signal = load_signal(write("r.yaml", {"dataset_choices_column": column, "rewards": {"accuracy": 1}}))
    assert signal(completions=["C", "vitamin A", "A"], **{key: [cell] * 3 for key, cell in row.items()}) == [1, 1, 0]


def test_training_shows_the_options_and_keeps_questions_apart_that_differ_only_in_them(trained, write):
    rows = [{"prompt": "What is", "choices": [str(n), str(n + 1)], "answer": n % 2} for n in range(16)]
    run = trained(dataset_name=str(write("mc.jsonl", rows)), dataset_choices_column="choices", max_steps=1)
    prompts = {line["prompt"][-1]["content"] for line in read_lines(next((run / "rollouts").iterdir()))}
    assert len(prompts) == 4
    assert prompts <= {f"What is\n\nA. {n}\nB. {n + 1}" for n in range(16)}
    assert json.loads((run / "eval.json").read_text())["after"]["figures"]["accuracy"]["prompts"] == 4
