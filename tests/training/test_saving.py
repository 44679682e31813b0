"""No exit loses a finished step, and no save loses anything else."""

import json
import shutil

import pytest
from run_folders import forget_functions, logged_steps, rollouts, weight_distance

from rewardsmith.runs.checkpoints import is_complete

POISON = """
import gc, torch
model = next(each for each in gc.get_objects() if type(each).__name__ == "PackedGRPOTrainer" and each.is_in_train and each.args.output_dir == str(Path(__file__).with_name("run"))).model
model.lm_head.weight.register_hook(lambda gradient: gradient * float("nan"))
"""  # noqa: E501


def checkpoints(run):
    return sorted(path.name for path in run.glob("checkpoint-*") if is_complete(path))


def test_a_function_that_returns_too_few_scores_leaves_a_checkpoint_and_may_be_fixed(cli, tiny_recipe, write, tmp_path):
    source = "def f(completion_ids, trainer_state):\n    return [ids[0] % 3 for ids in completion_ids]{}"
    write("short.py", source.format("[trainer_state.global_step == 2 :]"))
    recipe = tiny_recipe(rewards={"own": {"type": "python", "function": "short.py:f"}}, save_steps=500)
    status, _, err = cli("train", "--config", recipe)
    assert (status, checkpoints(tmp_path / "run")) == (1, ["checkpoint-2"])
    assert "returned 15 scores for 16 completions" in err.splitlines()[-1]

    write("short.py", source.format(""))
    forget_functions()
    status, _, err = cli("train", "--config", recipe)
    assert (status, "Resuming with edited code in own/short.py" in err) == (0, True), err
    cli("train", "--config", recipe, "--output_dir", tmp_path / "whole")
    assert weight_distance(tmp_path / "run", tmp_path / "whole") == 0


def test_a_crash_in_the_loss_pass_leaves_a_checkpoint(cli, steered_recipe, write, tmp_path):
    write("action", POISON.replace('gradient * float("nan")', "1 / 0"))
    status, _, err = cli("train", "--config", steered_recipe())
    assert (status, "ZeroDivisionError" in err, checkpoints(tmp_path / "run")) == (1, True, ["checkpoint-1"])


@pytest.mark.parametrize("keys", [{"save_steps": 1, "save_total_limit": 1}, {"save_steps": 1, "max_steps": 2}])
def test_weights_that_hold_nan_are_never_saved(cli, steered_recipe, write, tmp_path, keys):
    write("action", POISON)
    status, _, err = cli("train", "--config", steered_recipe(**keys))
    assert (status, "stopped at step 2, because the weights hold NaN" in err) == (1, True), err
    assert [path.name for path in (tmp_path / "run").glob("checkpoint-*")] == ["checkpoint-1"]
    assert not (tmp_path / "run/model.safetensors").exists()


def test_the_clock_saves_too_and_keeps_its_newest_two(trained):
    run = trained(save_every_minutes=1e-9, save_steps=3, max_steps=7)
    assert checkpoints(run) == [f"checkpoint-{step}" for step in (3, 4, 5, 6, 7)]


def test_the_clock_is_on_by_default_unless_saving_is_off(trained):
    assert "save_every_minutes: 30" in (trained(max_steps=1) / "recipe.yaml").read_text()
    assert "save_every_minutes: null" in (trained("off", max_steps=1, save_strategy="no") / "recipe.yaml").read_text()


@pytest.mark.parametrize("name", ["README.md", "config.json", "tokenizer.json"])
def test_a_users_file_in_output_dir_is_not_overwritten(cli, tiny_recipe, write, name):
    own = write(f"run/{name}", "mine")
    status, _, err = cli("train", "--config", tiny_recipe())
    assert (status, f"would overwrite its {name}" in err, own.read_text()) == (1, True, "mine")


def test_a_users_folder_that_is_named_like_a_checkpoint_is_only_moved_aside(trained, write, tmp_path):
    trained()
    write("run/checkpoint-100/mine.txt", "notes")
    trained(max_steps=5)
    assert [file.read_text() for file in tmp_path.glob("run/damaged/*/mine.txt")] == ["notes"]


def test_notes_in_a_runs_readme_outlast_a_longer_run(trained):
    (trained(max_steps=1) / "README.md").write_text("my notes")
    assert (trained(max_steps=2) / "README.md").read_text() == "my notes"


def test_a_run_with_no_checkpoint_is_moved_aside(cli, tiny_recipe, trained, tmp_path):
    run = trained(save_strategy="no", max_steps=2)
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"finished": False}))
    (run / "model.safetensors").unlink()
    before, shelf = rollouts(run), run / "earlier/attempt-1"
    status, _, err = cli("train", "--config", tiny_recipe(seed=1, max_steps=1))
    assert (status, f"Its logs are now in {shelf}" in err) == (0, True), err
    assert (rollouts(shelf), logged_steps(shelf), logged_steps(run)) == (before, [1, 2], [1])
    assert cli("report", shelf, "-o", tmp_path / "report.html")[0] == 0


def test_a_run_that_was_extended_and_stopped_stands_for_its_newest_checkpoint(cli, steered_recipe, write, tmp_path):
    recipe, run = steered_recipe(max_steps=1, learning_rate=0.3), tmp_path / "run"
    cli("train", "--config", recipe)
    shutil.copytree(run / "checkpoint-1", tmp_path / "old")
    write("action", "os.kill(os.getpid(), signal.SIGUSR1)")
    cli("train", "--config", recipe, "--max_steps", 4)
    figures = {}
    for model in (run, run / "checkpoint-2", tmp_path / "old"):
        cli("eval", "--config", recipe, "--model", model, "-o", tmp_path / "figures.json")
        figures[model.name] = json.loads((tmp_path / "figures.json").read_text())["models"][0]["figures"]
    assert figures["run"] == figures["checkpoint-2"] != figures["old"]
    status, _, err = cli("check", "--config", recipe, "--model_name_or_path", run, "--output_dir", tmp_path / "next")
    assert (status, f"Name {run / 'checkpoint-2'}" in err) == (1, True), err
