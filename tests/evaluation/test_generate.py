"""`rewardsmith generate`, and `eval --rollouts`."""

import json
from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest
from run_folders import read_lines
from tool_model import TOOLS, fence

ROWS = [{"question": f"What is {number} ?", "answer": number} for number in range(12)]


@pytest.fixture
def generate(cli, tiny_recipe, write, server, tmp_path):
    """Of any six replies, the teacher gives three distinct right ones. It never solves 0."""
    asked = Counter()

    def answer(request):
        number = int(request["messages"][-1]["content"].split()[2])
        asked[number] += 1
        replies = ["{}", "<think> 1 </think> <answer> {} </answer>", "{} ", "[THINK] = [/THINK] {}", "99", "{}"]
        return replies[asked[number] % 6].format(number or 99)

    def generate(*words, command="generate", **keys):
        keys = {"dataset_name": "rows.jsonl", "dataset_prompt_column": "question", "dataset_test_size": 0} | keys
        recipe = tiny_recipe(**{"rewards": {"accuracy": 1, "format": 1}, "max_completion_length": 16} | keys)
        output = ["-o", tmp_path / "out", "-k", 6] if command == "generate" else []
        return cli(command, "--config", recipe, "--endpoint", server.url, *output, *words)

    server.answer = answer
    write("rows.jsonl", ROWS)
    return generate


def answers(tmp_path, number):
    return [
        line["messages"][-1]["content"] for line in read_lines(tmp_path / "out/train.jsonl") if line["answer"] == number
    ]


def test_distinct_right_completions_are_kept_with_the_best_first(generate, server, tmp_path):
    status, out, err = generate()
    assert (status, "11 solved, 1 never solved. Kept 33 traces." in out) == (0, True), out + err
    best, *others = answers(tmp_path, 5)
    assert (best, sorted(map(str.strip, others))) == (
        "<think> 1 </think> <answer> 5 </answer>",
        ["5", "<think>=</think>5"],
    )
    requests = len(server.requests)
    assert generate("--max-per-prompt", 1)[0] == 0
    assert (answers(tmp_path, 5), answers(tmp_path, 0), len(server.requests)) == ([best], [], requests)


def test_rows_that_repeat_a_prompt_share_its_limit(generate, write, tmp_path):
    write("rows.jsonl", ROWS * 2)
    generate("--max-per-prompt", 2)
    assert len(set(answers(tmp_path, 5))) == len(answers(tmp_path, 5)) == 2


def test_shards_give_what_one_job_does_and_other_settings_are_refused(generate, tmp_path):
    assert "(shards 1)" in generate("--shard", "0/2")[1]
    assert "temperature (1.0 -> 0.5)" in generate("--shard", "1/2", "--temperature", 0.5)[2]
    assert "Kept 33 traces" in generate("--shard", "1/2")[1]
    assert [line["answer"] for line in read_lines(tmp_path / "out/train.jsonl")] == sorted(list(range(1, 12)) * 3)


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet"])
def test_its_recipe_fine_tunes_with_the_same_held_out_prompts(generate, cli, tmp_path, name):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "rows.parquet")
    generate(dataset_name=name, dataset_test_size=3, loss_type="dr_grpo", use_vllm=True)
    status, out, err = cli("train", "--config", tmp_path / "out/recipe.yaml", "--output_dir", tmp_path / "sft")
    assert (status, "Held-out accuracy on 3 prompts" in out) == (0, True), err
    assert {line["learning_rate"] for line in read_lines(tmp_path / "sft/metrics.jsonl")} == {2e-5}


def test_whole_episodes_are_kept_and_trained_on(cli, tool_recipe, server, write, tmp_path):
    def answer(request):
        messages = request["messages"]
        return (
            f"Let me see.{fence('1 + 2')}"
            if len(messages) == 1
            else str(3 + int(messages[0]["content"].split()[-1][:-1]) % 2)
        )

    server.answer = answer
    recipe = tool_recipe(max_completion_length=40)
    write("tools.py", TOOLS + "turns = lambda completions: list(map(len, completions))")
    status, _, err = cli("generate", "--config", recipe, "--endpoint", server.url, "-k", 1, "-o", tmp_path / "out")
    assert status == 0, err
    line = read_lines(tmp_path / "out/train.jsonl")[0]
    _, call, result, _ = line["messages"]
    assert (call["content"], call["tool_calls"][0]["function"]["arguments"]) == ("Let me see.", {"code": "1 + 2"})
    assert (result, len(line["tools"])) == ({"role": "tool", "content": "3", "name": "python"}, 2)
    status, _, err = cli(
        "train", "--config", tmp_path / "out/recipe.yaml", "--output_dir", tmp_path / "sft", "--max_steps", 1
    )
    assert status == 0, err


def test_held_out_completions_can_be_read_scored_again_and_reported(generate, cli, write, tmp_path):
    write("rows.jsonl", [{"question": row["question"], "result": row["answer"], "unread": 1} for row in ROWS])
    file = tmp_path / "held_out.jsonl"
    keys = {"dataset_test_size": 3, "dataset_columns": {"answer": "result"}}
    assert generate("--rollouts", file, "-k", 6, command="eval", **keys)[0] == 0
    lines = read_lines(file)
    assert (len(lines), sum(line["greedy"] for line in lines), "unread" in lines[0]) == (21, 3, False)
    assert all(line["gold"] == line["prompt"][0]["content"].split()[2] for line in lines)

    _, out, _ = cli("score", "--config", tmp_path / "recipe.yaml", file)
    assert [json.loads(line)["reward"] for line in out.splitlines()] == [line["reward"] for line in lines]
    assert cli("report", file, "-o", tmp_path / "page.html")[0] == 0
    right = sum(line["correct"] for line in lines if not line["greedy"])
    assert f"21 held-out completions. Of the sampled ones, {right} right" in (tmp_path / "page.html").read_text()
    assert "was not written by `eval`" in generate("--rollouts", tmp_path / "rows.jsonl", command="eval", **keys)[2]


def test_an_edited_recipe_is_kept_and_an_unedited_one_follows_the_command_line(generate, cli, tmp_path):
    recipe = tmp_path / "out/recipe.yaml"
    generate()
    generate("--learning_rate", "3e-4")
    assert "learning_rate: 3e-4" in recipe.read_text()
    edited = recipe.read_text() + "max_length: 99\n"
    recipe.write_text(edited)
    assert "recipe.new.yaml" in generate()[1]
    assert recipe.read_text() == edited

    status, out, err = cli("check", "--config", tmp_path / "out/recipe.new.yaml", "--eval_samples", 0)
    assert (status, "eval_samples" in out + err, "learning_rate" in out + err) == (1, True, False), out + err
