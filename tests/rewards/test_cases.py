"""The cases are model-written and model-labelled. Each stands for a kind of fault that some GRPO tool has had."""

import json
from pathlib import Path

import pytest
from code_grading import require_sandbox

FILES = [Path(__file__).with_name("cases.jsonl"), Path(__file__).parents[1] / "programs/cases.jsonl"]
CASES = [json.loads(line) for file in FILES for line in file.read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, score):
    if case["type"] in ("code_execution", "codeforces"):
        require_sandbox()
    (result,) = score({case["type"]: case["options"]}, case["sample"])
    if isinstance(case["expect"], dict):
        assert case["expect"]["min"] <= result.reward <= case["expect"]["max"], case["why"]
    else:
        assert result.reward == case["expect"], case["why"]
