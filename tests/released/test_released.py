"""What users stored with a released version still opens whole. `make_archive.py` wrote each archive."""

import json
import tarfile
from pathlib import Path
from statistics import fmean, stdev

import pytest
import yaml
from released.make_archive import WITHOUT_PATHS
from run_folders import logged_steps, read_lines, rollouts

from rewardsmith import load_reward_fn


@pytest.fixture(autouse=True, params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name[:7])
def released(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path)
    for file in tmp_path.rglob("*"):
        if file.suffix in (".json", ".yaml"):
            file.write_text(file.read_text().replace("ROOT", str(tmp_path)))
    # The checkpoint's files name that folder too, so their sizes have changed with its name.
    manifest = tmp_path / "run/checkpoint-2/complete.json"
    sealed = json.loads(manifest.read_text())
    sealed["sizes"] |= {name: (manifest.parent / name).stat().st_size for name in ("README.md", "adapter_config.json")}
    manifest.write_text(json.dumps(sealed))
    monkeypatch.chdir(tmp_path)


def test_a_run_resumes_with_the_defaults_that_it_had(cli):
    run = Path("run")
    earlier = rollouts(run)
    status, _, err = cli("train", "--config", "recipe.yaml")
    assert (status, "Resuming from run/checkpoint-2" in err) == (0, True), err
    assert (logged_steps(run), rollouts(run)[: len(earlier)]) == ([1, 2, 3, 4], earlier)
    rates = [record["learning_rate"] for record in read_lines(run / "metrics.jsonl")]
    assert rates == pytest.approx([0.01, 0.0075, 0.005, 0.0025])
    assert json.loads((run / "adapter_config.json").read_text())["lora_dropout"] == 0.05
    last = rollouts(run)[-4:]
    totals = [rollout["reward"] for rollout in last]
    scaled = [(total - fmean(totals)) / (stdev(totals) + 1e-4) for total in totals]
    assert [rollout["advantage"] for rollout in last] == pytest.approx(scaled, abs=1e-4) != [0] * 4
    assert yaml.safe_load((run / "recipe.yaml").read_text())["scale_rewards"] == "group"
    assert "Continuing the run" in cli("train", "--config", "recipe.yaml", "--max_steps", 5)[2]


def test_a_run_is_reported_on(cli):
    status, _, err = cli("report", "run", "-o", "report.html")
    assert (status, "All 4 groups (16 rollouts) are here" in err) == (0, True), err
    assert "Not finished, at step 2 of 4" in Path("report.html").read_text()


def test_a_run_is_replayed(cli):
    status, out, err = cli("score", "--config", "recipe.yaml", "run")
    replayed = [json.loads(line)["parts"] for line in out.splitlines()]
    assert (status, replayed) == (0, [rollout["parts"] for rollout in rollouts(Path("run"))]), err


def test_a_run_is_evaluated(cli):
    status, out, err = cli("eval", "--config", "recipe.yaml", "--model", "run")
    assert (status, "accuracy" in out) == (0, True), err


@pytest.mark.parametrize("file", ["verifier.py", "run/verifiers/correct.py"])
def test_a_verifier_grades(score, file):
    completions = ["The answer is 7.", "\\boxed{8}", ""]
    assert load_reward_fn(file)(completions, answer=[7] * 3) == [1, 0, 0]
    results = score({"verifier": {"path": file}}, *({"completion": text, "answer": 7} for text in completions))
    assert [result.reward for result in results] == [1, 0, 0]


def test_filters_output_is_continued_and_trained_on(cli, monkeypatch):
    monkeypatch.syspath_prepend(".")
    kept = Path("filtered/train.jsonl").read_text()
    status, _, err = cli("filter", "--config", "recipe.yaml", "-o", "filtered", *WITHOUT_PATHS)
    assert (status, Path("filtered/train.jsonl").read_text()) == (0, kept), err
    status, _, err = cli("train", "--config", "filtered/recipe.yaml", "--output_dir", "next", "--max_steps", 1)
    assert status == 0, err
