"""A run that is interrupted loses no step that it finished."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest
from launches import BIN, ROOT, WAIT, wait_until
from run_folders import logged_steps, weight_distance

from rewardsmith.runs.checkpoints import is_complete

ACCELERATE = [BIN / "accelerate", "launch", ROOT / "train_grpo.py"]
KILL_WHILE_SAVING = """
import torch
save = torch.save
torch.save = lambda *arguments: (save(*arguments), os.kill(os.getpid(), signal.SIGKILL))
"""


@contextmanager
def paused_in_step_2(command, recipe, write):
    write("action", f"Path(__file__).with_name('pid').write_text(str(os.getpid()))\n{WAIT}")
    # A shell starts a background job with Ctrl-C ignored, which its children inherit.
    words = ["env", "--default-signal=INT", *command, "--config", recipe]
    with subprocess.Popen(words, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            wait_until(lambda: recipe.with_name("pid").exists() or process.poll() is not None)
            yield process
        finally:
            write("go", "")


def resumes_as_if_uninterrupted(cli, recipe, tmp_path, checkpoint):
    assert checkpoint in cli("train", "--config", recipe)[2]
    cli("train", "--config", recipe, "--output_dir", tmp_path / "whole")
    assert (weight_distance(tmp_path / "run", tmp_path / "whole"), logged_steps(tmp_path / "run")) == (0, [1, 2, 3, 4])


def test_ctrl_c_saves_even_when_the_step_outlasts_accelerate(cli, steered_recipe, write, tmp_path):
    with paused_in_step_2(ACCELERATE, recipe := steered_recipe(), write) as launcher:
        os.killpg(launcher.pid, signal.SIGINT)
        assert launcher.wait() == 130
        write("go", "")
        assert b"Saved and stopped" in launcher.stdout.read()
    resumes_as_if_uninterrupted(cli, recipe, tmp_path, "checkpoint-2")


@pytest.mark.parametrize("command", ["train", "launch"])
def test_sigterm_saves(steered_recipe, write, tmp_path, command):
    with paused_in_step_2([BIN / "rewardsmith", command], steered_recipe(save_strategy="no"), write) as process:
        process.terminate()
        wait_until(lambda: command == "train" or list((tmp_path / "run").glob(".stop*")))
    assert (process.returncode, is_complete(tmp_path / "run/checkpoint-2")) == (143, True)
    assert logged_steps(tmp_path / "run") == [1, 2]


def test_a_trainer_ends_when_the_process_that_accelerate_started_is_killed(steered_recipe, write, tmp_path):
    import psutil

    with paused_in_step_2(ACCELERATE, steered_recipe(), write) as launcher:
        psutil.Process(launcher.pid).children()[0].kill()
        assert (launcher.wait(), launcher.stdout.read()) == (1, b"")
    assert logged_steps(tmp_path / "run") == [1]


def test_a_kill_during_a_save_leaves_the_last_good_checkpoint(cli, steered_recipe, write, tmp_path):
    write("action", KILL_WHILE_SAVING)
    recipe = steered_recipe(save_steps=1, save_total_limit=1)
    assert subprocess.run([BIN / "rewardsmith", "train", "--config", recipe]).returncode == -signal.SIGKILL
    assert (tmp_path / "run/checkpoint-2/model.safetensors").exists()
    resumes_as_if_uninterrupted(cli, recipe, tmp_path, "checkpoint-1")
