"""The shipped script under a real slurmctld with two slurmd nodes. Run it through `make test-cluster`."""

import json
import os
import re
import socket
import subprocess
from contextlib import ExitStack

import psutil
import pytest
import vllm_stand_in
from launches import ENVIRONMENT, REWARDS, ROOT, WAIT, wait_until
from run_folders import logged_steps, read_lines, rollouts, weight_distance

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
SlurmdUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=5
ReturnToService=2
GresTypes=gpu
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16821 CPUs=4 Gres=gpu:4
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16822 CPUs=4 Gres=gpu:4
PartitionName=all Nodes=n1,n2 Default=YES MaxTime=INFINITE State=UP
"""
AWKWARD = """it's "$$5" ${local_rank} `id` \\ ; *"""


def slurm(*words):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == [], "use `make test-cluster`"
    folder = tmp_path_factory.mktemp("slurm")
    for number in range(4):  # SLURM hands out only devices as GPUs.
        (folder / f"gpu{number}").symlink_to("/dev/null")
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    with pytest.MonkeyPatch.context() as patch, ExitStack() as daemons:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        patch.setenv("PATH", f"{ENVIRONMENT['PATH']}:/usr/sbin")
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for command in (["slurmctld", "-D", "-c"], ["slurmd", "-D", "-N", "n1"], ["slurmd", "-D", "-N", "n2"]):
            daemon = daemons.enter_context(
                subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            )
            daemons.callback(daemon.terminate)
        wait_until(lambda: slurm("sinfo", "--noheader", "--Node", "--format", "%T").split() == ["idle"] * 2, 60)
        yield
        slurm("scancel", "--me")
        wait_until(lambda: not slurm("squeue", "--noheader"), 60)
    wait_until(
        lambda: not [each for each in psutil.process_iter(["name"]) if each.info["name"].startswith("slurm")], 60
    )


class Job:
    def __init__(self, folder, options, *words):
        self.id = slurm("sbatch", "--parsable", "--chdir", folder, *options, ROOT / "slurm/train.slurm", *words)
        self.log = folder / f"slurm-{self.id}.out"

    def __getitem__(self, field):
        return re.search(rf"\b{field}=(\S+)", slurm("scontrol", "show", "job", self.id))[1]

    def end(self):
        wait_until(lambda: self["JobState"] in ("COMPLETED", "FAILED", "CANCELLED"))
        return self["JobState"], self["ExitCode"], self["Restarts"]

    def printed(self):
        return self.log.read_text() if self.log.exists() else ""


TWO_NODES = ["--nodes=2", "--gpus-per-node=1"]


def test_a_signalled_zero3_job_saves_requeues_and_ends_as_if_uninterrupted(steered_recipe, write, model, tmp_path):
    words = ["--config", steered_recipe(), "--accelerator", "zero3", "--system_prompt", AWKWARD]
    whole = Job(tmp_path, TWO_NODES, *words, "--output_dir", "whole")
    assert whole.end() == ("COMPLETED", "0:0", "0"), whole.printed()

    write("action", WAIT)
    job, run = Job(tmp_path, TWO_NODES, *words), tmp_path / "run"
    wait_until((tmp_path / "acting").exists)
    slurm("scancel", "--batch", "--signal=USR1", job.id)
    wait_until(lambda: "SIGUSR1: saving" in job.printed())
    write("go", "")
    assert job.end() == ("COMPLETED", "0:0", "1"), job.printed()
    assert re.search(r"Resuming from \S+checkpoint-2", job.printed())
    assert json.loads((run / "run.json").read_text())["processes"] == 2
    assert weight_distance(run, tmp_path / "whole") == 0 < 1e-3 < weight_distance(run, model)
    assert (logged_steps(run), rollouts(run)) == ([1, 2, 3, 4], rollouts(tmp_path / "whole"))
    assert rollouts(run)[0]["prompt"][0]["content"] == AWKWARD


def test_sigterm_to_the_steps_requeues_and_scancel_does_not(steered_recipe, write, tmp_path):
    """Pre-emption with a grace time signals every process of a job's steps, and not its script."""
    write("action", "from rewardsmith.cluster.launcher import stopping; stopping.wait()")
    job = Job(tmp_path, TWO_NODES, "--config", steered_recipe(max_steps=9999))
    wait_until((tmp_path / "acting").exists)
    slurm("scancel", "--signal=TERM", job.id)
    wait_until(lambda: "Resuming from" in job.printed() or job["JobState"] == "FAILED")
    assert "checkpoint-2" in job.printed() and "death signal" not in job.printed(), job.printed()
    wait_until(lambda: len(logged_steps(tmp_path / "run")) > 3, 60)
    slurm("scancel", job.id)
    assert job.end()[::2] == ("CANCELLED", "1"), job.printed()


def test_a_crash_fails_the_job_with_its_exit_code(steered_recipe, write, tmp_path):
    write("action", "os._exit(7)")
    job = Job(tmp_path, ["--gpus-per-node=1"], "--config", steered_recipe())
    assert job.end() == ("FAILED", "7:0", "0"), job.printed()


@pytest.mark.parametrize("options", [["--gpus-per-node=2"], TWO_NODES], ids=["one node", "two nodes"])
def test_a_crash_on_one_of_two_ranks_is_not_requeued(steered_recipe, write, tmp_path, options):
    """The other rank is then sent SIGTERM, as it is on pre-emption. It is kept busy, so that it lives to see that."""
    write("action", "os._exit(7)")
    write("busy.py", "import os, time\ndef f(completions, trainer_state):\n"
          "    time.sleep(5 * (trainer_state.global_step == 1 and os.environ['RANK'] == '0'))\n"
          "    return [0] * len(completions)")  # fmt: skip
    rewards = REWARDS | {"busy": {"type": "python", "function": "busy.py:f"}}
    job = Job(tmp_path, options, "--config", steered_recipe(rewards=rewards))
    assert job.end()[::2] == ("FAILED", "0"), job.printed()


def test_the_server_gets_its_own_node_and_is_stopped(tiny_recipe, tmp_path, monkeypatch):
    """The trainer then stops, for want of the real vLLM."""
    monkeypatch.setenv("PATH", vllm_stand_in.install(tmp_path))
    (tmp_path / "modules/vllm").mkdir(parents=True)  # Enough to pass the check of what is installed.
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "modules"))
    recipe = tiny_recipe(use_vllm=True, vllm_mode="server")
    job = Job(tmp_path, TWO_NODES, "--config", recipe, "--rewards.accuracy.column", "gold")
    assert (job.end()[0], "reads the column 'gold'" in job.printed()) == ("FAILED", True), job.printed()
    assert not (tmp_path / "server-started").exists()
    job = Job(tmp_path, TWO_NODES, "--config", recipe)
    assert job.end() == ("FAILED", "1:0", "0"), job.printed()
    assert "is_vllm_available" in job.printed()  # Where TRL first meets the empty package.
    assert "n2 1 serve" in (tmp_path / "run/vllm.log").read_text()
    wait_until(lambda: not os.path.exists(f"/proc/{(tmp_path / 'server-was-ready').read_text()}"), 30)  # noqa: PTH110


@pytest.mark.parametrize(("option", "processes"), [("--gpus-per-node=2", 4), ("--gres=gpu:2", 4), ("--comment=all", 8)])
def test_the_plan_follows_the_allocation(tiny_recipe, tmp_path, option, processes):
    job = Job(tmp_path, ["--nodes=2", option], "--config", tiny_recipe(), "--dry-run")
    assert job.end()[0] == "COMPLETED"
    assert f"Train with {processes} processes (ddp) on n1,n2" in job.printed()


def test_filter_splits_itself_over_an_array(tiny_recipe, write, tmp_path):
    write("odd.py", "def f(completion_ids):\n    return [ids[0] % 2 for ids in completion_ids]")
    tiny_recipe(rewards={"odd": {"type": "python", "function": "odd.py:f", "role": "correctness"}})
    command = "rewardsmith filter --config recipe.yaml -o out --samples 40"
    slurm("sbatch", "--chdir", tmp_path, "--array=1-2", "--wrap", command)
    wait_until(lambda: not slurm("squeue", "--noheader"))
    assert [len(read_lines(file)) for file in tmp_path.glob("out/pass_rates/shard-*")] == [6, 6]
    assert len(read_lines(tmp_path / "out/train.jsonl")) == 12
