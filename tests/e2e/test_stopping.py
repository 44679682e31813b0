"""A run that is interrupted loses no step that it finished."""

import os
import pty
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest
from launches import BIN, ROOT, WAIT, wait_until
from run_folders import logged_steps, weight_distance

from rewardsmith.runs.checkpoints import is_complete

ACCELERATE = [BIN / "accelerate", "launch", ROOT / "train_grpo.py"]
LAUNCH = [BIN / "rewardsmith", "launch"]
KILL_WHILE_SAVING = """
import torch
save = torch.save
torch.save = lambda *arguments: (save(*arguments), os.kill(os.getpid(), signal.SIGKILL))
"""


@contextmanager
def paused_in_step_2(command, recipe, write, output=None):
    write("action", f"Path(__file__).with_name('pid').write_text(str(os.getpid()))\n{WAIT}")
    # A shell starts a background job with Ctrl-C ignored, which its children inherit.
    words = ["env", "--default-signal=INT,HUP", *command, "--config", recipe]
    with subprocess.Popen(words, stdout=output or subprocess.PIPE, stderr=output, start_new_session=True) as process:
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


@pytest.mark.parametrize("command", [[BIN / "rewardsmith", "train"], LAUNCH, ACCELERATE])
def test_closing_the_terminal_saves(steered_recipe, write, tmp_path, command):
    terminal, its_other_end = pty.openpty()
    with paused_in_step_2(command, steered_recipe(), write, its_other_end) as process:
        os.close(terminal)
        os.killpg(process.pid, signal.SIGHUP)
        wait_until(lambda: command != LAUNCH or list(tmp_path.glob("run/.stop*")))
    os.close(its_other_end)
    wait_until(lambda: is_complete(tmp_path / "run/checkpoint-2"), 60)
    assert logged_steps(tmp_path / "run") == [1, 2]


def test_ctrl_c_saves_although_it_ends_the_tee_that_took_the_output(steered_recipe, write, tmp_path):
    reader, writer = os.pipe()
    with paused_in_step_2([BIN / "rewardsmith", "train"], steered_recipe(), write, writer) as process:
        os.close(reader)
        os.killpg(process.pid, signal.SIGINT)
    os.close(writer)
    assert (process.returncode, is_complete(tmp_path / "run/checkpoint-2")) == (130, True)


def test_a_second_sigterm_gives_up_a_step_that_hangs_and_saves_the_one_before(cli, steered_recipe, write, tmp_path):
    with paused_in_step_2([BIN / "rewardsmith", "train"], recipe := steered_recipe(), write) as process:
        process.terminate()
        time.sleep(1)
        process.terminate()
        assert process.wait(60) == 143
    resumes_as_if_uninterrupted(cli, recipe, tmp_path, "checkpoint-1")
