"""A run that goes on is the run that it was: the same code, the same base model, and the same defaults."""

import shutil

import pytest
import tiny_model
import yaml
from run_folders import forget_functions, read_lines, weight_distance

from rewardsmith.recipe.load import load_recipe
from rewardsmith.training.trl_config.keys import read_trl_settings

OWN = "import scale_of_{name}\n\ndef f(completion_ids):\n    return [ids[0] % 2 * scale_of_{name}.SCALE for ids in completion_ids]\n"  # noqa: E501


@pytest.fixture
def own(write, tmp_path):
    """A function, with a file beside it that it imports."""
    name = tmp_path.name[-12:]
    files = write("coin.py", OWN.format(name=name)), write(f"scale_of_{name}.py", "SCALE = 1\n")
    return {"coin": {"type": "python", "function": "coin.py:f", "role": "correctness"}}, *files


@pytest.mark.parametrize("edited", [1, 2])
def test_an_edit_to_a_rewards_code_is_refused_by_name_until_it_is_allowed(cli, tiny_recipe, trained, own, edited):
    run, file = trained(rewards=own[0], max_steps=1), own[edited]
    original = file.read_text()
    assert (run / "reward_code/coin" / file.name).read_text() == original
    file.write_text(f"{original}\nEXTRA = 2\n")
    forget_functions()
    recipe = tiny_recipe(rewards=own[0], max_steps=2)
    for command in ("check", "train"):
        status, _, err = cli(command, "--config", recipe)
        assert (status, f"the code in coin/{file.name}" in err) == (1, True), err
    assert cli("train", "--config", recipe, "--allow_reward_edits")[0] == 0
    assert (run / "earlier/until-step-1-1/reward_code/coin" / file.name).read_text() == original
    assert "EXTRA" in (run / "reward_code/coin" / file.name).read_text()


def test_a_comment_or_a_longer_time_limit_is_no_change(trained, own):
    trained(rewards=own[0], max_steps=1)
    own[1].write_text(f"# A coin.\r\n{own[1].read_text()}")
    trained(rewards={"coin": own[0]["coin"] | {"timeout_s": 999}}, max_steps=2)


def test_a_head_that_is_tied_to_the_embeddings_resumes_and_is_not_called_missing(trained, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("transformers.trainer.logger.warning", warnings.append)
    tiny_model.save_model(tmp_path / "tied", tie_word_embeddings=True)
    keys = {"model_name_or_path": str(tmp_path / "tied")}
    trained(**keys, max_steps=2)
    assert weight_distance(trained(**keys), trained("whole", **keys)) == 0
    assert [warning for warning in warnings if "missing keys" in warning] == []


def test_check_says_where_training_would_start(cli, tiny_recipe, trained):
    assert "Start:" not in cli("check", "--config", tiny_recipe())[1]
    run = trained(max_steps=2)
    assert "Start: the run in output_dir is finished." in cli("check", "--config", tiny_recipe(max_steps=2))[1]
    assert f"Start: from {run / 'checkpoint-2'}." in cli("check", "--config", tiny_recipe())[1]


def test_filter_notices_an_edit_too(cli, tiny_recipe, own, tmp_path):
    words = ["filter", "--config", tiny_recipe(rewards=own[0]), "-o", tmp_path / "out"]
    assert cli(*words)[0] == 0
    own[1].write_text(own[1].read_text().replace("% 2", "% 3"))
    status, _, err = cli(*words)
    assert (status, "the code in coin/coin.py" in err) == (1, True), err


@pytest.mark.parametrize(("keys", "status"), [({"use_peft": True}, 1), ({"beta": 0.1}, 1), ({}, 0)])
def test_replaced_base_weights_are_refused_where_the_run_loads_them(
    cli, tiny_recipe, trained, model, tmp_path, keys, status
):
    base = shutil.copytree(model, tmp_path / "base")
    keys = keys | {"model_name_or_path": str(base)}
    trained(max_steps=1, **keys)
    (base / "model.safetensors").touch()
    trained(max_steps=2, **keys)
    shutil.copy(trained("other", max_steps=1) / "model.safetensors", base)
    code, _, err = cli("train", "--config", tiny_recipe(max_steps=3, **keys))
    assert (code, f"the base weights in {base}" in err) == (status, status == 1), err


def test_a_new_commit_of_a_hub_model_is_refused_until_the_old_one_is_pinned(
    cli, tiny_recipe, trained, model, tmp_path, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository, (old, new) = tmp_path / "hub/models--team--tiny", ("a" * 40, "b" * 40)
    for commit in (old, new):
        shutil.copytree(model, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    keys = {"model_name_or_path": "team/tiny", "use_peft": True}
    (repository / "refs/main").write_text(old)
    trained(max_steps=1, **keys)
    (repository / "refs/main").write_text(new)
    status, _, err = cli("train", "--config", tiny_recipe(max_steps=2, **keys))
    assert (status, f"set model_revision: {old}" in err) == (1, True), err
    trained(max_steps=2, model_revision=old, **keys)


DEFAULTS = ("scale_rewards", "lr_scheduler_type", "lora_dropout", "vllm_importance_sampling_mode")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"rewards": {"accuracy": 1}}, ["none", "constant", 0, "token_truncate"]),
        ({"rewards": {"accuracy": 1}, "warmup_steps": 5}, ["none", "constant_with_warmup", 0, "token_truncate"]),
        ({"reward_funcs": ["accuracy"]}, ["group", "linear", 0.05, "sequence_mask"]),
    ],
)
def test_our_defaults_hold_except_in_open_r1s_recipes(write, keys, expected):
    recipe = load_recipe(write("r.yaml", {"model_name_or_path": "a/b", "output_dir": "run"} | keys))
    assert [read_trl_settings(recipe).complete[key] for key in DEFAULTS] == expected
    assert recipe.scaling == ("nothing" if expected[0] == "none" else "the total")


def test_a_run_trains_with_our_defaults_and_stores_them(trained):
    run = trained(use_peft=True)
    stored = yaml.safe_load((run / "recipe.yaml").read_text())
    assert [stored[key] for key in DEFAULTS[:3]] == ["none", "constant", 0]
    assert {record["learning_rate"] for record in read_lines(run / "metrics.jsonl")} == {0.01}
    assert yaml.safe_load((run / "adapter_config.json").read_text())["lora_dropout"] == 0


def test_a_run_whose_epochs_end_on_a_short_step_resumes_exactly(trained):
    """An epoch has 3 batches of 6 passes, and so 5 steps of at most 4."""
    keys = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4, "steps_per_generation": 6}
    keys |= {"dataset_test_size": 7, "save_steps": 1}
    whole = trained("whole", max_steps=10, **keys)
    assert sorted(int(path.name.partition("-")[2]) for path in whole.glob("checkpoint-*")) == [3, 5, 8, 10]
    trained("parts", max_steps=8, **keys)
    assert weight_distance(whole, trained("parts", max_steps=10, **keys)) == 0


def test_an_interruption_during_grading_allows_no_edit(cli, tiny_recipe, write, tmp_path):
    write("halt.py", "def f(completions, trainer_state):\n    if trainer_state.global_step == 2:\n"
          "        raise KeyboardInterrupt\n    return [0] * len(completions)")  # fmt: skip
    assert (
        cli("train", "--config", tiny_recipe(rewards={"halt": {"type": "python", "function": "halt.py:f"}}))[0] == 130
    )
    assert "stopped_by_rewards" not in (tmp_path / "run/run.json").read_text()
