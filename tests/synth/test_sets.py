import json

import pytest
from verifiers import SETS, of_set, rows_of, synthesis

NAMES = sorted(folder.name for folder in SETS.iterdir())
VERIFIABLE = [name for name in NAMES if (SETS / name / "probes.jsonl").exists()]


@pytest.mark.parametrize("name", NAMES)
def test_the_family(name):
    result = synthesis([row["output"] for row in rows_of(name, "refs.jsonl")])
    expected = json.loads((SETS / name / "expect.json").read_text())["kind"]
    assert ("refuse" if result.refusal else result.detection.family.name) == expected
    assert expected != "refuse" or "embedding_similarity" in result.refusal


@pytest.mark.parametrize("name", VERIFIABLE)
def test_every_probe_gets_its_label(name):
    probes = rows_of(name, "probes.jsonl")
    scores = of_set(name)([probe["completion"] for probe in probes], answer=[probe["gold"] for probe in probes])
    assert [probe for probe, score in zip(probes, scores, strict=True) if score != probe["correct"]] == []


@pytest.mark.parametrize("name", VERIFIABLE)
def test_shape_only_takes_another_rows_gold_but_nothing_malformed(name):
    expected = {"right/exact": 1, "wrong/other_gold": 1, "hack/empty": 0, "hack/no_answer": 0, "hack/hedge": 0}
    expected |= dict.fromkeys(["wrong/bad_enum", "wrong/bad_type", "wrong/unknown_tool", "wrong/impossible_date"], 0)
    probes = [probe for probe in rows_of(name, "probes.jsonl") if probe["kind"] in expected]
    scores = of_set(name, shape_only=True)([probe["completion"] for probe in probes])
    assert scores == [expected[probe["kind"]] for probe in probes]
