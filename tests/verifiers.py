"""Synthesize a verifier from bare golds."""

import json
from functools import cache
from pathlib import Path

from rewardsmith.synth.load import load_source
from rewardsmith.synth.synthesis import Reference, SynthOptions, gold_of, synthesize

SETS = Path(__file__).parent / "synth/sets"
"""Model-written and model-labelled."""
ONE_OF_EACH = ["num_decimal", "choice_mcq", "label_intent", "re_date", "json_nested", "tool_parallel", "math_latex"]


def rows_of(name, file):
    return [json.loads(line) for line in (SETS / name / file).read_text(encoding="utf-8").splitlines()]


def synthesis(golds, prompt="", **options):
    return synthesize(
        [Reference(gold_of(gold, False), prompt or "") for gold in golds], "output", SynthOptions(**options)
    )


def verifier(golds, **options):
    result = synthesis(golds, **options)
    assert result.refusal is None, (result.refusal, result.mistakes(3))
    return load_source(result.source)


@cache
def of_set(name, **options):
    return verifier([row["output"] for row in rows_of(name, "refs.jsonl")], **options)
