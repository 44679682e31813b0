"""`rewardsmith score --labels`."""

import json
import re

import pytest

ROWS = [
    {"completion": "4", "answer": 4, "right": True},
    {"completion": "5", "answer": 4, "right": True},
    {"completion": "4", "answer": 4, "right": False},
    *[{"completion": "6", "answer": 4, "right": False}] * 3,
    {"completion": "4", "answer": None, "right": True},
    {"completion": "4", "answer": 4, "right": None},
]


@pytest.fixture
def labelled(cli, write):
    def labelled(file, content, rewards=None, column="right"):
        recipe = write("r.yaml", {"rewards": rewards or {"accuracy": 1}})
        return cli("score", "--config", recipe, write(file, content), "--labels", column)

    return labelled


def figures(text, reward):
    return re.split(r"\s{2,}", next(line for line in text.splitlines() if line.startswith(reward)).strip())[1:]


def test_it_counts_each_kind_of_disagreement_with_wilsons_interval(labelled):
    status, out, err = labelled("rows.jsonl", ROWS)
    expected = [
        "1 of 2, 50.00% (9.45% to 90.55%)",
        "1 of 4, 25.00% (4.56% to 69.94%)",
        "1 of 7, 14.29% (2.57% to 51.31%)",
    ]
    assert (status, figures(err, "accuracy"), "1 row without a label" in err) == (0, expected, True), err
    assert "rows.jsonl, line 2 is labelled right. accuracy: answer 5 does not equal gold 4" in err
    assert [json.loads(line)["reward"] for line in out.splitlines()] == [1, 0, 1, 0, 0, 0, None, 1]


def test_a_spreadsheets_labels_give_the_same_figures(labelled):
    words = {True: "TRUE", False: " no", None: ""}
    lines = [f"{row['completion']};{row['answer'] or ''};{words[row['right']]}" for row in ROWS]
    table = labelled("rows.csv", "\r\n".join(["\ufeffcompletion;answer;Right ", *lines]))[2]
    assert figures(table, "accuracy") == figures(labelled("rows.jsonl", ROWS)[2], "accuracy")


def test_any_reward_is_compared_on_the_rows_that_it_applies_to(labelled, write):
    write("own.py", "def f(completions):\n    return [float(text != '6') for text in completions]")
    rewards = {"accuracy": {"tasks": ["sum"]}, "own": {"type": "python", "function": "own.py:f", "role": "correctness"}}
    err = labelled(
        "rows.jsonl", [row | {"task": "sum" if index < 2 else "other"} for index, row in enumerate(ROWS)], rewards
    )[2]
    counts = [[cell.partition(",")[0] for cell in figures(err, name)] for name in ("accuracy", "own", "(all")]
    assert counts == [["1 of 2", "0 of 0", "0 of 2"], ["0 of 3", "1 of 4", "0 of 7"], ["1 of 3", "1 of 4", "0 of 7"]]


@pytest.mark.parametrize(
    ("label", "column", "cause"),
    [
        (0.5, "right", "line 1: right is 0.5"),
        (True, "rihgt", "Did you mean 'right'"),
        (None, "right", "blank in every"),
    ],
)
def test_labels_that_cannot_be_read_are_refused(labelled, label, column, cause):
    status, _, err = labelled("rows.jsonl", [ROWS[0] | {"right": label}], column=column)
    assert (status, cause in err) == (1, True), err
