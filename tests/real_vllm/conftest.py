"""Real vLLM, on a CPU. Only its kernels are ours: see plugin/."""

import os
import socket
import subprocess
from contextlib import contextmanager

import pytest
import tiny_model
from launches import BIN, ENVIRONMENT, wait_until
from run_folders import read_lines

from rewardsmith.cluster.processes import is_healthy, started

MAX_MODEL_LENGTH = 128


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """vLLM's CPU attention has no head size below 32."""
    folder = tmp_path_factory.mktemp("model")
    tiny_model.save_model(folder, hidden_size=64)
    return folder


@pytest.fixture
def vllm_recipe(tiny_recipe):
    keys = {"use_vllm": True, "vllm_max_model_length": MAX_MODEL_LENGTH, "eval_samples": 2}
    return lambda **changes: tiny_recipe(**keys | changes)


@pytest.fixture
def rewardsmith():
    """Run the command in a process of its own. It must succeed, with no traceback from any process."""

    def rewardsmith(*words, **variables):
        command = [str(word) for word in (BIN / "rewardsmith", *words)]
        run = subprocess.run(command, env=os.environ | ENVIRONMENT | variables, capture_output=True, text=True)
        assert (run.returncode, "Traceback" in run.stderr) == (0, False), run.stderr[-6000:]
        return run

    return rewardsmith


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """Run the command that a function makes for a port, and yield the port once the server is ready."""

    @contextmanager
    def serve(command_for, **variables):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        log_file = tmp_path_factory.mktemp("server") / "vllm.log"
        command = ["env", *map(str, command_for(port))]
        with log_file.open("wb") as log, started(command, variables, log) as server:
            wait_until(lambda: is_healthy(f"http://127.0.0.1:{port}") or server.poll() is not None)
            assert server.poll() is None, log_file.read_text()[-6000:]
            yield port

    return serve


@pytest.fixture
def follows_the_trainer():
    """Assert that at each step vLLM's log-probabilities were the trainer's.

    At the tests' learning rate, one update moves some log-probability by more than 0.5. test_colocated.py shows it.
    """

    def follows_the_trainer(run, steps, within=0.1):
        gaps = [record["sampling/sampling_logp_difference/max"] for record in read_lines(run / "metrics.jsonl")]
        assert (len(gaps), max(gaps) < within) == (steps, True), gaps

    return follows_the_trainer
