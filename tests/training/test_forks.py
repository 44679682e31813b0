"""Forking a run, and resuming one with its steps cut into other micro-batches."""

import json
import shutil

import pytest
from run_folders import logged_steps, read_lines, rollouts, weight_distance


@pytest.fixture
def fork(cli, tmp_path):
    def fork(*words, name="fork", source="run/checkpoint-2"):
        words = ["--resume_from_checkpoint", tmp_path / source, "--output_dir", tmp_path / name, *words]
        return cli("train", "--config", tmp_path / "recipe.yaml", *words)

    return fork


def prompts(run):
    return [(line["step"], line["row_id"]) for line in rollouts(run)]


@pytest.mark.parametrize("keys", [{}, {"use_peft": True, "beta": 0.1, "lr_scheduler_type": "cosine"}])
def test_a_fork_with_no_change_ends_with_its_parents_weights(trained, fork, tmp_path, keys):
    run = trained(max_steps=6, **keys)
    before = {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    status, _, err = fork()
    assert (status, "Changed: nothing" in err) == (0, True), err
    assert (weight_distance(run, tmp_path / "fork"), logged_steps(tmp_path / "fork")) == (0, [3, 4, 5, 6])
    assert {file: file.read_bytes() for file in run.rglob("*") if file.is_file()} == before


def test_a_fork_goes_on_under_its_own_keys_and_can_itself_be_resumed(trained, fork, cli, tmp_path):
    run, forked = trained(max_steps=6), tmp_path / "fork"
    words = [
        "--learning_rate",
        0.003,
        "--max_completion_length",
        3,
        "--rewards.tag_count.weight",
        2,
        "--weight_decay",
        0.25,
    ]
    assert fork(*words, "--max_steps", 4)[0] == 0
    status, _, err = fork(*words)
    assert (status, f"Resuming from {forked}/checkpoint-4" in err) == (0, True), err

    assert prompts(forked) == [pair for pair in prompts(run) if pair[0] > 2]
    assert {line["learning_rate"] for line in read_lines(forked / "metrics.jsonl")} == {0.003}
    assert max(line["tokens"] for line in rollouts(forked)) == 3
    import torch

    optimizer = torch.load(forked / "checkpoint-6/optimizer.pt")
    assert (optimizer["state"][0]["step"], optimizer["param_groups"][0]["weight_decay"]) == (6, 0.25)
    parent = json.loads((forked / "run.json").read_text())["parent"]
    assert (parent["run"], parent["step"], "learning_rate (0.01 -> 0.003)" in parent["changes"]) == (str(run), 2, True)
    assert json.loads((forked / "eval.json").read_text())["before"]["step"] == 2

    page = (forked / "report.html").read_text()
    charts = json.loads(page.partition('id="chart-data" type="application/json">')[2].partition("</script>")[0])
    assert ([line["name"] for line in charts[0]["lines"]], charts[0]["forks"]) == (["fork", "run"], [2])
    shutil.rmtree(run)
    assert cli("report", forked, "-o", tmp_path / "alone.html")[0] == 0


@pytest.mark.parametrize(
    ("words", "where", "cause"),
    [
        (["--use_peft"], {}, "cannot be forked with these changes: use_peft (False -> True)"),
        (["--optim", "sgd"], {}, "optim ("),
        (["--max_steps", 2], {}, "leaves nothing to train"),
        ([], {"source": "run/checkpoint-3"}, "is not a complete checkpoint"),
        ([], {"name": "run"}, "choose a new output_dir"),
        (["--learning_rate", 1], {"name": "run", "source": "run"}, "To fork it there with these changes, add"),
    ],
)
def test_what_cannot_be_forked_is_refused_before_anything_is_written(trained, fork, tmp_path, words, where, cause):
    trained()
    status, _, err = fork(*words, **where)
    assert (status, cause in err, (tmp_path / "fork/run.json").exists()) == (1, True, False), err


@pytest.mark.parametrize("resplit", [["--dataset_test_size", 9], ["--dataset_seed", 7]])
def test_no_later_stage_holds_out_what_an_earlier_one_trained_on(trained, fork, cli, tmp_path, resplit):
    run = trained(max_steps=6)
    seen = {line["row_id"] for line in rollouts(run)}
    assert fork("--max_steps", 4, "--dataset_seed", 99, name="middle")[0] == 0
    forked = fork(*resplit, source="middle")
    from_weights = ["--model_name_or_path", run / "checkpoint-2", "--output_dir", tmp_path / "anew", *resplit]
    anew = cli("train", "--config", tmp_path / "recipe.yaml", *from_weights)
    for name, (status, _, err) in {"fork": forked, "anew": anew}.items():
        assert (status, "was trained on them" in err) == (0, True), err
        held_out, parents = (json.loads((tmp_path / each / "run.json").read_text()) for each in (name, "run"))
        assert held_out["held_out_prompts"] <= parents["held_out_prompts"]
        assert seen & {line["row_id"] for line in read_lines(tmp_path / name / "left_out.jsonl")}

    (run / "trained_prompts.bin").unlink()
    assert "could hold out prompts that were trained on" in fork(*resplit, name="of_0_1")[2]


def test_a_run_resumes_with_a_smaller_micro_batch(trained, cli, tiny_recipe):
    whole, cut = trained("whole", max_steps=6), trained("cut", max_steps=2)
    recipe = tiny_recipe(output_dir=str(cut), max_steps=6, per_device_train_batch_size=2)
    status, _, err = cli("train", "--config", recipe)
    assert (status, "With gradient_accumulation_steps: 8" in err) == (1, True), err
    assert cli("train", "--config", recipe, "--gradient_accumulation_steps", 8)[0] == 0
    assert prompts(cut) == prompts(whole)
    assert weight_distance(whole, cut) < 1e-4
