"""The server's life cycle, against a stand-in on loopback. The trainer is a line of Python."""

import json
import signal
import socket
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import vllm_stand_in

from rewardsmith.cluster.allocation import Allocation
from rewardsmith.cluster.launcher import stop_signals
from rewardsmith.cluster.plan import plan_launch
from rewardsmith.cluster.supervisor import Supervisor
from rewardsmith.errors import EndpointError
from rewardsmith.recipe.load import load_recipe
from rewardsmith.training.trl_config.keys import read_trl_settings

FINISH = f"open('run/run.json', 'w').write({json.dumps({'format_version': 1, 'finished': True})!r})"


@pytest.fixture
def supervise(tiny_recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", vllm_stand_in.install(tmp_path))
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in stop_signals()}

    def supervise(trainer, stand_in="", **keys):
        monkeypatch.setenv("STAND_IN", stand_in)
        with socket.create_server(("127.0.0.1", 0)) as free:
            keys |= {"use_vllm": True, "vllm_mode": "server", "vllm_server_port": free.getsockname()[1]}
        trl = read_trl_settings(load_recipe(tiny_recipe(**keys)))
        plan = plan_launch(Allocation({"localhost": "127.0.0.1"}, ("0", "1")), trl.complete, trl.given, None, [])
        stop_file = plan.stop_file.path
        script = f"import os, time; open('trainer', 'w').write(str(os.getpid())); stop = {str(stop_file)!r}\n"
        return Supervisor().run(replace(plan, trainer=[sys.executable, "-c", script + trainer]))

    yield supervise
    for number, handler in handlers.items():
        signal.signal(number, handler)
    assert not [
        file
        for file in (Path("server-started"), Path("trainer"))
        if file.exists() and psutil.pid_exists(int(file.read_text()))
    ]


def test_training_starts_once_the_server_is_healthy(supervise):
    assert supervise(f"assert os.path.exists('server-was-ready'); {FINISH}") == 0


def test_the_exit_code_is_the_trainers(supervise):
    assert supervise("raise SystemExit(7)") == 7


def test_a_server_that_dies_at_once_fails_the_job_with_its_log(supervise):
    with pytest.raises(EndpointError, match=r"(?s)before it was ready.*CUDA out of memory"):
        supervise(FINISH, "dies at once")
    assert not Path("trainer").exists()


def test_a_server_that_is_never_ready_has_a_deadline(supervise):
    with pytest.raises(EndpointError, match="vllm_server_timeout, 2 s"):
        supervise(FINISH, "never ready", vllm_server_timeout=2)


def test_a_server_that_dies_later_ends_the_trainer(supervise):
    with pytest.raises(EndpointError, match=r"(?s)during training.*lost its GPU"):
        supervise("time.sleep(600)", "dies later")


def test_a_trainer_that_ends_unasked_and_unfinished_has_failed(supervise):
    assert supervise("pass") == 1


def test_a_trainer_may_finish_its_step_after_sigterm_has_ended_the_server(supervise):
    pre_empted = "open(stop, 'w').write('terminated'); os.kill(int(open('server-started').read()), 15)"
    assert (supervise(f"{pre_empted}; time.sleep(4); open('saved', 'w')"), Path("saved").exists()) == (143, True)


def test_ctrl_c_becomes_a_stop_file(supervise):
    assert supervise("os.kill(os.getppid(), 2)\nwhile not os.path.exists(stop): time.sleep(0.05)") == 130
    assert not list(Path("run").glob(".stop*"))
