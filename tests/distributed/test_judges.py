"""Judges and reward models on two ranks."""

from pathlib import Path

import pytest
import tiny_model
from launches import accelerate, succeeded
from run_folders import read_lines, rollouts


@pytest.mark.parametrize("engine", ["ddp", "zero3", "fsdp2"])
def test_each_rank_grades_with_whole_models_of_its_own(tiny_recipe, score, model, tmp_path, engine):
    classifier = tiny_model.save_classifier(model, tmp_path / "classifier")
    rewards = {
        "rm": {"type": "reward_model", "model": str(classifier), "label": "good"},
        "judge": {"type": "llm_judge", "model": "google/flan-t5-small", "rubric": ["Has a digit."]},
    }
    launch = {"script": Path(__file__).with_name("as_if_on_gpus.py")} if engine == "fsdp2" else {}
    succeeded(accelerate(engine, tiny_recipe(rewards=rewards, max_steps=2), **launch))

    trained = [record for record in rollouts(tmp_path / "run") if record["why"]["rm"].startswith("the reward model")]
    alone = score(rewards, *({"prompt": record["prompt"], "completion": record["completion"]} for record in trained))
    assert len(trained) > 16
    for record, found in zip(trained, alone, strict=True):
        assert record["parts"] == pytest.approx(found.parts, abs=1e-3)
    assert sum(bool(read_lines(file)) for file in (tmp_path / "run/verdicts").iterdir()) == 2
