"""The guides' own files and commands work, with a tiny model."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from launches import ROOT

from rewardsmith.recipe.defaults import OUR_DEFAULTS, TRL_DEFAULTS
from rewardsmith.recipe.load import OUR_KEYS
from rewardsmith.training.trl_config.fields import trl_keys

FROM_TRL, FROM_VERL, NOT_LEARNING = (ROOT / "docs" / f"{name}.md" for name in ("from-trl", "from-verl", "not-learning"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def files_in(page):
    """Return the blocks whose first line is a comment with a file's name, by that name."""
    texts = blocks(page, "python") + blocks(page, "yaml")
    return {text.split()[1]: text for text in texts if text.startswith("# ")}


def table(page, heading):
    """Return the cells of each row of the table under a heading."""
    section = page.read_text(encoding="utf-8").split(f"\n## {heading}\n")[1].split("\n#")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in row] for row in rows[2:]]


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(cli):
    """Run a block of commands, and return what they printed to stdout."""

    def run(block):
        printed = ""
        for line in block.replace("\\\n", "").splitlines():
            program, *words = shlex.split(line, comments=True)
            if program == "rewardsmith":
                code, out, err = cli(*words)
                assert code == 0, (line, out, err)
            else:
                out = subprocess.run(["bash", "-c", line], check=True, capture_output=True, text=True).stdout
            printed += out
        return printed

    return run


@pytest.fixture
def write_small(write, model):
    """Write a file. A recipe gets the tiny model, and two steps."""
    small = {"model_name_or_path": str(model), "max_steps": 2, "max_completion_length": 8, "eval_max_prompts": 4}

    def write_small(name, text):
        write(name, yaml.safe_load(text) | small | {"bf16": False} if name.endswith(".yaml") else text)

    return write_small


def test_the_trl_script_and_its_recipe_train_on_the_same_rewards(run, write_small, model, tmp_path, monkeypatch):
    files = files_in(FROM_TRL)
    for name, text in files.items():
        write_small(name, text)
    run(*blocks(FROM_TRL, "bash"))
    assert {"accuracy", "rewards/solved/mean", "rewards/short/mean"} <= json_lines("runs/from_trl/metrics.jsonl")[
        0
    ].keys()

    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.syspath_prepend(tmp_path)

    def first_step_of(script):
        names = {}
        script = script.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(model))
        try:
            exec(script.replace("max_steps=20", "max_steps=2, logging_steps=1"), names)
        finally:
            sys.modules.pop("my_rewards", None)
        return names["trainer"].state.log_history[0]

    setup = files["train.py"].split("trainer = ")[0].replace("reward_weights=[1.0, 0.1], ", "")
    stock = first_step_of(files["train.py"])
    with_signal = first_step_of(setup + blocks(FROM_TRL, "python")[-1])
    assert with_signal["reward"] == pytest.approx(stock["reward"])
    assert with_signal["rewards/short/mean"] == pytest.approx(stock["rewards/short/mean"])
    assert stock["reward"] > 0


def test_a_reward_of_trls_own_needs_no_file(score):
    (function,) = re.findall(r"`function: (trl\.\S+)`", FROM_TRL.read_text(encoding="utf-8"))
    rows = [{"completion": [{"role": "assistant", "content": text}]} for text in ("<think>Hm.</think> 7", "7")]
    assert [result.reward for result in score({"own": {"type": "python", "function": function}}, *rows)] == [1, 0]


def test_every_default_that_differs_from_trls_is_listed():
    rows = table(FROM_TRL, "Defaults that differ")
    listed = {quoted(key)[0]: (quoted(ours)[0], quoted(trls)[0]) for key, ours, trls in rows}
    for key, ours in OUR_DEFAULTS.items():
        assert listed[key] == (str(ours), str(TRL_DEFAULTS[key]))


def test_verls_files_train_and_its_batch_sizes_convert(run, write_small):
    for name, text in files_in(FROM_VERL).items():
        write_small(name, text)
    Path("data/gsm8k").mkdir(parents=True)
    for split, numbers in {"train": range(256), "test": range(256, 260)}.items():
        rows = [
            {
                "data_source": "openai/gsm8k",
                "prompt": [{"role": "user", "content": f'What is {number} + 1 ? Give the answer after "####".'}],
                "ability": "math",
                "reward_model": {"style": "rule", "ground_truth": str(number + 1)},
                "extra_info": {"split": split, "index": number},
            }
            for number in numbers
        ]
        pq.write_table(pa.Table.from_pylist(rows), f"data/gsm8k/{split}.parquet")

    training, planning = blocks(FROM_VERL, "bash")
    plan = run(planning)
    for _, _, key, _, result in table(FROM_VERL, "Batch sizes"):
        assert key == "`num_iterations`" or f"--{quoted(key)[0]} {result}" in planning
    assert "Step: 64 prompts x 8" in plan
    assert "generated 2,048 at a time" in plan

    run(training)
    rollout = json_lines("runs/from_verl/rollouts/step-000002.jsonl")[0]
    assert (rollout["task"], rollout["parts"], rollout["correct"]) == ("openai/gsm8k", {"solved": 0}, False)
    assert "openai/gsm8k" in Path("runs/from_verl/eval.json").read_text(encoding="utf-8")


def test_each_key_that_the_guides_translate_to_exists():
    cells = [row[1] for row in table(FROM_TRL, "Where each argument goes") + table(FROM_VERL, "Other keys")]
    names = {word.split(":")[0] for cell in cells for word in quoted(cell) if re.match(r"[a-z_\d]+(:|$)", word)}
    not_recipe_keys = {"weight", "kwargs", "soft_overlong_punishment", "launch", "save_to_disk", "low_var_kl"}
    assert names - {*OUR_KEYS, *trl_keys("sync")} == not_recipe_keys


def test_the_commands_for_a_run_that_is_not_learning_work(run, write_small):
    run("rewardsmith init quickstart")
    write_small("recipe.yaml", Path("recipe.yaml").read_text(encoding="utf-8"))
    run("rewardsmith train --config recipe.yaml")

    first_commands, one_rollout, own_completion, replay = blocks(NOT_LEARNING, "bash")
    assert "pass@8" in run(first_commands)
    assert "High total but wrong" in Path("report.html").read_text(encoding="utf-8")
    assert {"parts", "why"} <= json.loads(run(one_rollout)).keys()
    assert json.loads(run(own_completion))["correct"] is False
    assert run(replay)

    named = {name for row in table(NOT_LEARNING, "Symptoms") for name in quoted(row[1]) if ":" not in name}
    logged = {
        name.replace("/accuracy/", "/NAME/") for line in json_lines("runs/quickstart/metrics.jsonl") for name in line
    }
    # These need groups that differ, a function that fails, and vLLM.
    not_in_this_run = {"rewards/NAME/advantage_share", "rewards/NAME/failed", "sampling/importance_sampling_ratio/mean"}
    assert named - logged <= not_in_this_run
