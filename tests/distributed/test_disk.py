"""A real disk that fills up. It is here because mounting one needs the namespace that these tests run in."""

import subprocess

from launches import accelerate, succeeded
from run_folders import logged_steps, weight_distance

# Leaves room for the step's logs, and not for its checkpoint.
FILL = """
import shutil
disk = Path(__file__).with_name("disk")
(disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 40_000))
"""


def test_a_full_disk_during_a_save_leaves_a_run_that_resumes(steered_recipe, write, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], check=True)
    recipe = steered_recipe(save_steps=1, save_total_limit=1, output_dir=str(disk / "run"))
    succeeded(accelerate("ddp", recipe, "--output_dir", tmp_path / "whole"))
    write("action", FILL)
    failed = accelerate("ddp", recipe)
    assert (failed.returncode != 0, "checkpoint-2 could not be saved" in failed.stderr) == (True, True), failed.stderr
    (disk / "filler").unlink()
    assert "Resuming from" in succeeded(accelerate("ddp", recipe)).stderr
    assert (weight_distance(disk / "run", tmp_path / "whole"), logged_steps(disk / "run")) == (0, [1, 2, 3, 4])


def test_a_disk_too_full_for_the_logs_gets_a_message(cli, steered_recipe, write, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], check=True)
    write("action", FILL.replace(" - 40_000", ""))
    status, _, err = cli("train", "--config", steered_recipe(output_dir=str(disk / "run")))
    assert (status, "Traceback" in err, "error: the disk is full" in err) == (1, False, True), err
