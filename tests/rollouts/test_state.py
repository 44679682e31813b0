"""A user's function gets a whole trainer state from every command."""

import json

from rewardsmith import load_signal

PROGRESS = """
def progress(completions, trainer_state):
    assert trainer_state.epoch >= 0 and trainer_state.is_world_process_zero
    return [trainer_state.max_steps + trainer_state.global_step / 10] * len(completions)
"""
REWARDS = {"accuracy": 1, "progress": {"type": "python", "function": "progress.py:progress"}}


def parts(out):
    return {json.loads(line)["parts"]["progress"] for line in out.splitlines()}


def test_max_steps_is_the_recipes_in_every_command(cli, trained, write, tmp_path):
    write("progress.py", PROGRESS)
    run, recipe = trained(rewards=REWARDS, max_steps=2), tmp_path / "recipe.yaml"
    samples = write("samples.jsonl", [{"completion": "2", "answer": 2}])

    assert parts(cli("score", "--config", recipe, samples, "--step", 1)[1]) == {2.1}
    assert parts(cli("score", "--config", recipe, run)[1]) == {2, 2.1}
    assert load_signal(recipe)(completions=["2"], answer=[2]) == [3]

    assert cli("eval", "--config", recipe, "-o", tmp_path / "out.json")[0] == 0
    assert json.loads((tmp_path / "out.json").read_text())["models"][0]["figures"]["rewards/progress"]["mean"] == 2

    status, out, _ = cli("audit", "--config", recipe)
    assert (status, " 2.00" in out, "ungraded" in out) == (0, True, False), out


def test_a_schedule_of_a_functions_own_is_replayed(cli, trained, write):
    write("progress.py", "def progress(completions, trainer_state):\n"
          "    return [trainer_state.epoch + 10 * trainer_state.num_train_epochs] * len(completions)")  # fmt: skip
    run = trained(rewards=REWARDS, max_steps=5)
    replayed = [json.loads(line) for line in cli("score", "--config", run / "recipe.yaml", run)[1].splitlines()]
    assert [line["reward"] for line in replayed] == [line["was"] for line in replayed]
