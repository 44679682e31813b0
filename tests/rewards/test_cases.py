"""cases.jsonl is model-written and model-labelled. Each case stands for a fault seen in another GRPO tool."""

import json
from pathlib import Path

import pytest
from code_grading import require_sandbox

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, score):
    if case["type"] == "code_execution":
        require_sandbox()
    (result,) = score({case["type"]: case["options"]}, case["sample"])
    if isinstance(case["expect"], dict):
        assert case["expect"]["min"] <= result.reward <= case["expect"]["max"], case["why"]
    else:
        assert result.reward == case["expect"], case["why"]
