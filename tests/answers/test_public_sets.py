"""Agreement with the labels of GSM8K (Cobbe et al. 2021) and HardVerify-Math (Xu et al. 2025)."""

from collections import Counter


def outcomes(score, rows):
    results = score({"accuracy": 1}, *rows)
    return Counter((row["correct"], result.reward == 1) for row, result in zip(rows, results, strict=True))


def test_accuracy_agrees_with_the_gsm8k_labels(score, public_rows):
    counts = outcomes(score, public_rows("gsm8k/model_solutions.jsonl"))
    assert (counts[True, True] + counts[False, False]) / counts.total() >= 0.998


def test_gsm8k_solutions_are_read_without_their_answer_line(score, public_rows):
    rows = [
        row | {"completion": row["completion"].rpartition("\nA:")[0]}
        for row in public_rows("gsm8k/model_solutions.jsonl")
    ]
    counts = outcomes(score, rows)
    assert (counts[True, True] + counts[False, False]) / counts.total() >= 0.97


def test_gsm8k_worked_solutions_match_themselves(score, public_rows):
    rows = [row | {"completion": row["answer"]} for row in public_rows("gsm8k/train.jsonl")]
    assert {result.reward for result in score({"accuracy": 1}, *rows)} == {1}


def test_accuracy_on_hardverify_math(score, public_rows):
    counts = outcomes(score, public_rows("hardverify_math.jsonl"))
    assert counts[True, True] >= 85
    assert counts[False, True] <= 2
