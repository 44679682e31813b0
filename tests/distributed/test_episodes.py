"""Episodes on two ranks, whose numbers of turns differ."""

import re

import pytest
import scripted_tools
import tool_model
from launches import ROOT, accelerate, succeeded
from run_folders import rollouts


def test_gradients_equal_those_of_trls_tool_loop(write, tmp_path):
    recipe = write("r.yaml", scripted_tools.recipe_keys(tool_model.recipe_keys(tmp_path, "qwen3")))
    run = succeeded(accelerate("ddp", recipe, script=ROOT / "tests/scripted_tools.py"))
    errors = [float(error) for error in re.findall(r"\[([\d.e-]+), \[", run.stdout)]
    assert (len(errors), max(errors) < 1e-5) == (2, True), errors


def test_groups_may_straddle_the_ranks(write, tmp_path):
    keys = tool_model.recipe_keys(tmp_path) | {
        "per_device_train_batch_size": 3,
        "max_steps": 2,
        "dynamic_sampling": True,
    }
    succeeded(accelerate("ddp", write("r.yaml", keys)))
    assert {line["parts"]["turns"] == len(line["turns"]) for line in rollouts(tmp_path / "run")} == {True}


@pytest.mark.parametrize("config", ["zero3", "fsdp2"])
def test_sharded_ranks_stay_in_step_while_one_waits_for_a_tool(write, tmp_path, config):
    recipe = write("r.yaml", tool_model.recipe_keys(tmp_path) | {"max_steps": 2, "dataset_test_size": 2})
    slow = "import os, time\n    time.sleep(1.2 * int(os.environ['RANK']) * (a == 1))\n    return a + b"
    write("tools.py", (tmp_path / "tools.py").read_text().replace("return a + b", slow))
    script = {"script": ROOT / "tests/distributed/as_if_on_gpus.py"} if config == "fsdp2" else {}
    succeeded(accelerate(config, recipe, **script))
    assert {line["status"] for line in rollouts(tmp_path / "run")} >= {"finished", "out of turns"}
