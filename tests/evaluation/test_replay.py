import json
import re
import subprocess
import sys
from itertools import groupby

import pytest
import tiny_model
from run_folders import HOSTILE, edit_rollouts, read_lines, rollouts

SEVENS = {"type": "python", "function": "own.py:sevens"}
REWARDS = {"accuracy": 1.0, "sevens": SEVENS, "tag_count": 0.5}


@pytest.fixture
def replay(cli, write):
    def replay(run, rewards, **keys):
        code, out, err = cli("score", "--config", write("edited.yaml", {"rewards": rewards, **keys}), run)
        return [json.loads(line) for line in out.splitlines()] if code == 0 else code, err

    return replay


def test_the_same_recipe_gives_the_same_scores_even_when_all_are_found_again(trained, replay, write):
    body = "[len(c[0]['content']) + sum(i) for c, i in zip(completions, completion_ids)]"
    write("sees.py", f"def f(completions, completion_ids):\n    return {body}")
    rewards = {"sees": {"type": "python", "function": "sees.py:f"}, "length": 1, "accuracy": 1}
    rewards |= {"tag_count": {"weight": {"start": 0, "end": 1, "end_step": 3}}}
    run = trained(rewards=rewards, chat_template=tiny_model.TEMPLATE + "<think>")
    renamed = {f"{name}_again": {"type": name} | (entry if entry != 1 else {}) for name, entry in rewards.items()}
    for each in (rewards, renamed):
        records, err = replay(run, each)
        assert [record["reward"] for record in records] == [rollout["reward"] for rollout in rollouts(run)]
        assert "0 of 16 groups change" in err


@pytest.mark.parametrize("aggregation", ["sum_then_normalize", "normalize_then_sum"])
def test_it_counts_the_groups_whose_best_completion_changes_in_a_real_run(trained, replay, aggregation):
    """Under a learning rate of 0, a run with the edited recipe has the same completions, and TRL's advantages."""
    keys, edited = {"learning_rate": 0, "multi_objective_aggregation": aggregation}, REWARDS | {"tag_count": -9}
    first, second = trained("first", **keys, max_steps=1), trained("second", **keys, max_steps=1, rewards=edited)

    def best(run):
        groups = ([each["advantage"] for each in group] for _, group in groupby(rollouts(run), lambda r: r["group"]))
        return [[advantage > max(group) - 1e-5 for advantage in group] for group in groups]

    changed = sum(old != new for old, new in zip(best(first), best(second), strict=True))
    _, err = replay(first, edited)
    assert changed and f"{changed} of 4 groups change" in err
    shares = [read_lines(run / "metrics.jsonl")[0]["rewards/tag_count/advantage_share"] for run in (first, second)]
    assert re.search(rf"tag_count +{shares[0]:.1%} +{shares[1]:.1%}", err)
    assert "best before" in err


def test_a_bonus_that_was_withheld_is_graded_once_its_gate_is_gone(trained, replay):
    run = trained(rewards=REWARDS | {"tag_count": {"requires": "accuracy"}})
    reused, fresh = (replay(run, {name: {"type": "tag_count"}})[0] for name in ("tag_count", "other"))
    assert [each["reward"] for each in reused] == [each["reward"] for each in fresh]
    assert sum(each["reward"] for each in reused) > sum(each["parts"]["tag_count"] for each in rollouts(run))


def test_changed_data_is_refused_and_moved_or_widened_data_is_not(trained, replay, write, tmp_path):
    run, rows = trained(), read_lines(tmp_path / "sums.jsonl")
    write("moved.jsonl", [row | {"level": 1} for row in rows])
    assert len(replay(run, REWARDS, dataset_name="moved.jsonl")[0]) == 64
    for changed, cause in (
        ([rows[0] | {"answer": 5}, *rows[1:]], "its column 'answer' holds other values"),
        ([{"prompt": row["prompt"], "solution": 9} for row in rows], "its column 'answer' is gone"),
        (rows[::-1], "its column 'prompt'"),
        (rows[1:], "it had 16 rows, and now has 15"),
    ):
        write("sums.jsonl", changed)
        code, err = replay(run, REWARDS)
        assert (code, "the data has changed since the run" in err, cause in err) == (1, True, True)


def test_a_new_gold_column_is_read_and_unset_lengths_are_the_runs(trained, replay, write, tmp_path):
    rows = [{"prompt": f"What is {number} ?", "solution": 1} for number in range(16)]
    rewards = {"accuracy": 1, "soft_overlong_punishment": 1}
    run = trained(dataset_name=str(write("d.jsonl", rows)), rewards=rewards)
    write("d.jsonl", [row | {"answer": 12345} for row in rows])
    records, _ = replay(run, rewards, dataset_name="d.jsonl")
    assert any("gold 12345" in record["why"]["accuracy"] for record in records)
    assert [each["parts"] for each in records] == [each["parts"] | {"accuracy": 0} for each in rollouts(run)]


def test_a_function_that_needs_ids_which_were_not_kept_grades_nothing(trained, replay, write):
    write("ids.py", "def f(completion_ids):\n    return [sum(ids) for ids in completion_ids]")
    records, err = replay(trained(rewards={"tag_count": 1}), {"ids": {"type": "python", "function": "ids.py:f"}})
    assert ({record["reward"] for record in records}, "the run kept no token ids" in err) == ({None}, True)


def test_it_needs_no_model_and_shows_a_models_text_as_text(trained, write):
    run = trained(rewards={"tag_count": 1, "verifier": {}})
    edit_rollouts(run, lambda rollout: {"completion": HOSTILE})
    with max(run.glob("rollouts/*")).open("a") as log:
        log.write('{"step": 4, "gro')
    edited = write("edited.yaml", {"rewards": {"tag_count": -1, "verifier": {}}, "model_name_or_path": "gone"})
    program = "import sys; sys.modules['torch'] = None; from rewardsmith.cli import main; main()"
    words = [sys.executable, "-c", program, "score", "--config", edited, run]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 64), done.stderr
    assert repr(HOSTILE) in done.stderr


def test_a_folder_that_is_not_a_run_is_named(replay, tmp_path):
    assert "is not a run" in replay(tmp_path, {"format": 1})[1]


def test_a_run_takes_no_step(trained, cli, tmp_path):
    run = trained(max_steps=1)
    code, _, err = cli("score", "--config", tmp_path / "recipe.yaml", run, "--step", 3)
    assert (code, "--step is for a file" in err) == (1, True)
