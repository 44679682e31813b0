"""The package as a stranger gets it: in a new environment, and an empty folder. Run it through `make test-install`."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from launches import ROOT, succeeded
from run_folders import logged_steps

FEW = "--max_steps 2 --eval_max_prompts 4"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_installs_trains_and_then_works_with_the_hub_switched_off(tmp_path, origin):
    work, venv = tmp_path / "work", tmp_path / "venv"
    work.mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def run(command, **variables):
        words = shlex.split(command)
        return subprocess.run(words, cwd=work, env=environment | variables, capture_output=True, text=True)

    succeeded(run(f"{shlex.quote(sys.executable)} -m venv ../venv"))
    source = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        succeeded(run(f"pip wheel --no-deps --wheel-dir .. {shlex.quote(str(ROOT))}"))
        source = str(next(tmp_path.glob("*.whl")))
    pinned = f"--no-compile --constraint {shlex.quote(str(ROOT / 'constraints.txt'))}"
    succeeded(run(f"pip install {pinned} {shlex.quote(source)}"))
    succeeded(run("rewardsmith init quickstart"))
    assert (
        "Held-out accuracy on 4 of 64 prompts" in succeeded(run(f"rewardsmith train --config recipe.yaml {FEW}")).stdout
    )

    for command in (
        f"accelerate launch train_grpo.py --config recipe.yaml {FEW} --max_steps 3",
        "bash slurm/train.slurm --dry-run --nodes 2 --accelerator zero3",
        "rewardsmith audit --config recipe.yaml",
        "rewardsmith score --config recipe.yaml runs/quickstart",
        f"rewardsmith eval --config recipe.yaml {FEW}",
        "rewardsmith report runs/quickstart",
    ):
        succeeded(run(command, HF_HUB_OFFLINE="1"))
    assert logged_steps(work / "runs/quickstart") == [1, 2, 3]

    refusal = run("rewardsmith audit --config recipe.yaml --rewards.code_execution.sandbox e2b").stderr
    advice = re.search(r"Run: (pip install .*\[e2b\].*)", refusal)[1]
    assert re.search(r"Would install.* e2b-", succeeded(run(f"{advice} --dry-run")).stdout)
