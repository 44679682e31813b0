"""Agreement with the labels of real model output. Each count is today's, so one more mistake fails its test.

docs/benchmarks.md names the sources.
"""

from collections import Counter

import pytest
from verifiers import verifier

# For each file, the most right answers rejected, wrong answers accepted, and rows ungraded.
MISTAKES = {
    "gsm8k/model_solutions": (0, 0, 0),
    "hardverify_math": (17, 1, 10),
    "answers/bbh": (0, 0, 0),
    "answers/competition": (1, 0, 4),
    "answers/hex_answers": (0, 0, 0),
    "answers/mathvista": (1, 0, 0),
    "answers/mgsm": (2, 0, 0),
    "answers/mmlu_pro": (0, 0, 0),
    "answers/reasoning_gym": (0, 0, 1),
    "answers/restated": (0, 0, 23),
    "answers/rl_policy": (1, 1, 2),
}


def assert_at_most(limits, rows, scores):
    counts = Counter(zip((row.get("right", row.get("correct")) for row in rows), scores, strict=True))
    found = (counts[True, 0], counts[False, 1], counts[True, None] + counts[False, None])
    assert all(count <= limit for count, limit in zip(found, limits, strict=True)), found


@pytest.fixture
def accuracy(score):
    return lambda rows: [result.reward for result in score({"accuracy": 1}, *rows)]


@pytest.mark.parametrize("file", MISTAKES)
def test_accuracy_agrees_with_the_labels(accuracy, public_rows, file):
    rows = public_rows(f"{file}.jsonl")
    assert_at_most(MISTAKES[file], rows, accuracy(rows))


def test_gsm8k_solutions_are_read_without_their_answer_line(accuracy, public_rows):
    """The labels are of that line, which some solutions' own working contradicts."""
    rows = public_rows("gsm8k/model_solutions.jsonl")
    cut = [row | {"completion": row["completion"].rpartition("\nA:")[0]} for row in rows]
    assert_at_most((14, 5, 0), rows, accuracy(cut))


def test_gsm8k_worked_solutions_match_themselves(accuracy, public_rows):
    assert set(accuracy([row | {"completion": row["answer"]} for row in public_rows("gsm8k/train.jsonl")])) == {1}


@pytest.mark.parametrize(
    ("file", "references"),
    [("answers/bfcl", ""), ("answers/mmlu_pro", ""), ("answers/mgsm", ""), ("gsm8k/model_solutions", "gsm8k/train")],
)
def test_a_synthesized_verifier_agrees_with_them_too(public_rows, file, references):
    """BFCL refuses [12, 15] where its gold has [12.0, 15.0], and we do not."""
    rows = public_rows(f"{file}.jsonl")
    reward_fn = verifier([row["answer"] for row in public_rows(f"{references or file}.jsonl")])
    completions, prompts, golds = ([row.get(name) for row in rows] for name in ("completion", "prompt", "answer"))
    assert_at_most(MISTAKES.get(file, (0, 2, 0)), rows, reward_fn(completions, prompts=prompts, answer=golds))
