"""Real training on episodes, with the model of tool_model.py."""

import json
import os
import signal
import subprocess

import pytest
import scripted_tools
import tool_model
import torch
from launches import BIN
from run_folders import read_lines, rollouts, weight_distance
from safetensors.torch import load_file

from rewardsmith.generation.local import decode
from rewardsmith.rollouts.tokens import token_row
from rewardsmith.training import grpo

TOOL_DOC = repr("Add.\n\nArgs:\n    a: One.\n    b: The other.")


@pytest.fixture
def train(cli, tool_recipe, tmp_path):
    def train(*words, name="run", **keys):
        status, _, err = cli("train", "--config", tool_recipe(output_dir=str(tmp_path / name), **keys), *words)
        assert status == 0, err
        return tmp_path / name

    return train


@pytest.mark.parametrize(
    ("template", "keys"), [("qwen2_5", {}), ("qwen3", {"loss_type": "bnpo"}), ("qwen3", {"beta": 0.1})]
)
def test_gradients_equal_those_of_trls_tool_loop(write, tmp_path, template, keys):
    recipe = scripted_tools.recipe_keys(tool_model.recipe_keys(tmp_path, template))
    error, (our_calls, their_calls) = scripted_tools.compare(write("r.yaml", recipe | keys))
    assert (error < 1e-5, our_calls, our_calls > 1) == (True, their_calls, True), error


@pytest.mark.parametrize("keys", [{}, {"template": "qwen3"}, {"savings": False}, {"dynamic_sampling": True}])
def test_a_run_records_its_episodes(train, keys):
    run = train(max_steps=2, **keys)
    lines = rollouts(run)
    assert {line["status"] for line in lines} > {"finished"}
    results = {turn["content"] for line in lines for turn in line["turns"] if turn["role"] == "tool"}
    assert results >= {"3", "4030"}
    for line in lines:
        last = [turn for turn in line["turns"] if turn["role"] == "assistant"][-1]
        assert (line["completion"], line["parts"]["turns"], line["tokens"] <= 12) == (
            last["content"],
            len(line["turns"]),
            True,
        )
        assert not (last.get("tool_calls") and line["correct"])

    first = [line for line in lines if line["step"] == 1]
    metrics = read_lines(run / "metrics.jsonl")[0]
    calls = sum(len(turn.get("tool_calls", ())) for line in first for turn in line["turns"])
    assert metrics["tools/call_frequency"] == pytest.approx(calls / len(first))
    assert json.loads((run / "eval.json").read_text())["after"]["episodes"]["episodes/turns"] > 1
    if not keys.get("dynamic_sampling"):
        assert metrics["completions/mean_length"] == pytest.approx(sum(line["tokens"] for line in first) / len(first))


def test_no_token_is_read_twice(train, monkeypatch):
    read, rows = [], []
    forward = decode._forward

    def counting(model, tokens, *arguments, **options):
        read.append(tokens.numel())
        return forward(model, tokens, *arguments, **options)

    monkeypatch.setattr(decode, "_forward", counting)
    monkeypatch.setattr(grpo, "token_row", lambda episode: rows.append(token_row(episode)) or rows[-1])
    train(max_steps=1, dataset_test_size=0)
    prompts = {tuple(row.prompt_ids) for row in rows}
    assert sum(0 in row.env_mask[:-1] for row in rows) > 2
    assert sum(read) <= sum(map(len, prompts)) + sum(len(row.completion_ids) for row in rows)


def test_a_resumed_run_ends_with_the_same_weights_though_its_tools_are_slower(train, tmp_path, monkeypatch):
    whole = train(name="whole")
    train(max_steps=2)
    monkeypatch.setattr("rewardsmith.rollouts.loop.LEAST_PATIENCE_S", 0.0)  # Batches then form by the clock.
    resumed = train()
    assert [line["turns"] for line in rollouts(resumed)] == [line["turns"] for line in rollouts(whole)]
    ours, theirs = (load_file(run / "model.safetensors") for run in (resumed, whole))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)


def test_a_run_that_is_killed_within_a_tool_resumes_to_the_same_weights(train, tool_recipe, write, tmp_path):
    killer = f"""
import os, pathlib
def add(a: int, b: int) -> int:
    {TOOL_DOC}
    if os.environ.get("KILL") and pathlib.Path({str(tmp_path / "run/checkpoint-2")!r}).exists():
        os.kill(os.getpid(), 9)
    return a + b
"""
    keys = {"tools": {"add": f"{write('killer.py', killer)}:add", "python": None}}
    command = [BIN / "rewardsmith", "train", "--config", tool_recipe(output_dir=str(tmp_path / "run"), **keys)]
    killed = subprocess.run(command, env=os.environ | {"KILL": "1"}, capture_output=True, text=True, timeout=300)
    assert killed.returncode == -signal.SIGKILL, killed.stderr

    resumed, whole = train(**keys), train(name="whole", **keys)
    assert [line["turns"] for line in rollouts(resumed)] == [line["turns"] for line in rollouts(whole)]
    assert weight_distance(resumed, whole) == 0


def test_an_edited_tool_is_noticed(train, cli, tmp_path):
    train(max_steps=2)
    (tmp_path / "tools.py").write_text((tmp_path / "tools.py").read_text().replace("a + b", "a - b"))
    status, _, err = cli("train", "--config", tmp_path / "recipe.yaml", "--max_steps", 4)
    assert (status, "the code in 0.tools.add/tools.py" in err) == (1, True), err


@pytest.mark.parametrize("keys", [{"max_episode_length": 30}, {"positions": 640}, {"positions": 640, "savings": False}])
def test_an_episode_that_fills_its_room_is_cut_off_and_graded(train, keys):
    run = train(max_steps=1, **keys)
    lines = rollouts(run)
    cut_off = [line for line in lines if line["status"] == "out of tokens"]
    assert (any(line["tokens"] < 12 for line in cut_off), {line["reward"] is None for line in lines}) == (True, {False})
    assert read_lines(run / "metrics.jsonl")[0]["completions/clipped_ratio"] == len(cut_off) / len(lines)


def test_an_environment_that_cannot_be_reset_spoils_only_its_own_episodes(train, write, tmp_path):
    """The rows have no prompt, and one source has no environment."""
    write(
        "game.py",
        "class Game:\n    def reset(s, n): return str(6 // n)\n    def step(s, t): return 'On.', len(t) / 99, 0\n",
    )
    games = {
        "name": str(write("games.jsonl", [{"n": n % 3 and n} for n in range(1, 25)])),
        "environment": "game.py:Game",
    }
    sums = {"name": str(tmp_path / "rows.jsonl"), "task": "sums"}
    keys = {"datasets": [games, sums], "dataset_name": None, "tools": None, "rewards": {"accuracy": {"tasks": "sums"}}}
    lines = rollouts(train(max_steps=8, **keys))
    seen = {(line["task"], line["status"] == "failed", line["reward"] is None, "turns" in line) for line in lines}
    assert seen == {("sums", False, False, False), (None, False, False, True), (None, True, True, True)}
