"""Which rows a run trains on, and what it says about its held-out figures."""

import json
import time

import pyarrow.parquet
import pytest
from run_folders import read_lines, rollouts
from safetensors.torch import load_file

from rewardsmith import load_signal
from rewardsmith.probes import gradable_rows


def sums(count):
    return [{"prompt": f"What is {n // 10} + {n % 10} ?", "answer": n // 10 + n % 10} for n in range(count)]


def weights(run):
    return {name: tensor.tolist() for name, tensor in load_file(run / "model.safetensors").items()}


def test_the_rows_depend_on_neither_the_machines_speed_nor_a_resume(cli, tiny_recipe, write, tmp_path, monkeypatch):
    monkeypatch.setattr("rewardsmith.preflight.rows._ROWS_AT_START_UP", 10)
    rows = [row | {"answer": ""} if n % 3 == 0 else row for n, row in enumerate(sums(60))]
    write("rows.jsonl", rows)
    recipe = tiny_recipe(dataset_name="rows.jsonl", guards={"screening_s": 0.001})
    assert cli("train", "--config", recipe)[0] == 0

    def slow_clock():
        return 1000 * time.monotonic()

    monkeypatch.setattr(gradable_rows, "time", type("Clock", (), {"monotonic": slow_clock}))
    for steps in (2, 4):
        assert cli("train", "--config", recipe, "--output_dir", tmp_path / "slow", "--max_steps", steps)[0] == 0
    assert weights(tmp_path / "run") == weights(tmp_path / "slow")

    trained = {int(rollout["row_id"].rpartition("/")[2]) for rollout in rollouts(tmp_path / "run")}
    assert all(rows[index]["answer"] != "" for index in trained)
    left_out = read_lines(tmp_path / "run/left_out.jsonl")
    assert {"step" in record for record in left_out} == {False, True}
    assert {record["row_id"] for record in left_out} == {
        record["row_id"] for record in read_lines(tmp_path / "slow/left_out.jsonl")
    }


def test_overlap_and_empty_prompts_are_listed_and_a_figure_says_what_it_is_from(cli, tiny_recipe, write, tmp_path):
    write("set/train.jsonl", [*sums(30)[8:], {"prompt": "", "answer": 1}])
    write("set/test.jsonl", sums(10))
    write("set/val.jsonl", sums(2))
    recipe = tiny_recipe(dataset_name="set", eval_max_prompts=3, max_steps=1)
    status, out, err = cli("train", "--config", recipe)
    assert (status, "on 3 of 10 prompts" in out, "not used: val.jsonl" in err) == (0, True, True), err
    reasons = {record["row_id"]: record["why"] for record in read_lines(tmp_path / "run/left_out.jsonl")}
    assert reasons == {
        "0/train/22": "the prompt is empty",
        "0/train/0": f"its prompt equals that of {tmp_path}/set/test.jsonl, line 9",
        "0/train/1": f"its prompt equals that of {tmp_path}/set/test.jsonl, line 10",
    }
    assert "3 of 10 prompts" in (tmp_path / "run/report.html").read_text()


def test_eval_takes_a_whole_benchmark_and_shows_what_was_not_graded(cli, tiny_recipe, write, tmp_path, monkeypatch):
    monkeypatch.setattr("rewardsmith.recipe.schema.USUAL_EVAL_PROMPTS", 4)
    write("bench.jsonl", [*sums(30)[20:], {"prompt": "What is 9 ?", "answer": ""}])
    recipe = tiny_recipe(dataset_test_name="bench.jsonl", rewards={"accuracy": 1})
    _, out, _ = cli("eval", "--config", recipe)
    assert "\n11 held-out prompts" in out and "4 of 44 samples ungraded" in out
    assert "5 of 11 held-out prompts" in cli("eval", "--config", recipe, "--eval_max_prompts", 5)[1]
    assert cli("train", "--config", recipe, "--max_steps", 1)[0] == 0
    assert json.loads((tmp_path / "run/eval.json").read_text())["after"]["out_of"] == 11
    assert "\n11 held-out prompts" in cli("eval", "--config", tmp_path / "run/recipe.yaml")[1]


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"dataset_columns": {"answer": "reward_model.ground_truth"}},
        {"rewards": {"accuracy": {"column": "reward_model.ground_truth"}}},
    ],
    ids=range(3),
)
def test_verls_parquet_files_train_as_they_are(cli, tiny_recipe, tmp_path, keys):
    rows = [
        {"prompt": [{"role": "user", "content": row["prompt"]}], "reward_model": {"ground_truth": str(row["answer"])}}
        for row in sums(16)
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "train.parquet")
    recipe = tiny_recipe(**{"dataset_name": "train.parquet", "rewards": {"accuracy": 1}, "max_steps": 1} | keys)
    status, _, err = cli("train", "--config", recipe)
    assert (status, "all 16 rows were tried, and all can be graded" in err) == (0, True), err
    if keys:
        assert load_signal(recipe)(["7", "8"], reward_model=[{"ground_truth": "7"}] * 2) == [1, 0]


def test_a_row_that_ends_in_the_assistants_answer_gives_its_prompt(cli, tiny_recipe, write, tmp_path):
    rows = [
        {"messages": [{"role": "user", "content": row["prompt"]}, {"role": "assistant", "content": f"{row['answer']}"}]}
        for row in sums(16)
    ]
    write("rows.jsonl", rows)
    columns = {"dataset_prompt_column": "messages", "dataset_columns": {"answer": "messages.-1.content"}}
    status, _, err = cli("train", "--config", tiny_recipe(dataset_name="rows.jsonl", max_steps=1, **columns))
    assert (status, "dropped from 16 prompts" in err) == (0, True), err
    assert {rollout["prompt"][-1]["role"] for rollout in rollouts(tmp_path / "run")} == {"user"}
