"""Start a server or a trainer, see whether a server is ready, and end either with all of its children."""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import httpx
import psutil

from rewardsmith.errors import EndpointError
from rewardsmith.sandbox import linux

POLL_S = 0.2
_GRACE_S = 15
"""How long a server or srun gets to end by itself before it is killed."""
_LOG_LINES = 30


@contextmanager
def started(
    command: list[str], variables: Mapping[str, str], output: IO[bytes] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a command in its own session, so that Ctrl-C reaches only us. It and its children end with the block."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env=os.environ | {"PATH": path, **variables},
        start_new_session=True,
        preexec_fn=_end_with_us if output and sys.platform == "linux" else None,
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            # A server frees its GPUs if it is given time. A trainer would take the signal as a request to save.
            is_server = output is not None
            grace_s = _GRACE_S if is_server or command[0] == "srun" else 0
            _end_process_tree(process, grace_s)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _end_with_us() -> None:
    """Have the kernel terminate this child when its parent dies, so that a server does not keep its GPUs."""
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGTERM)


def _end_process_tree(process: subprocess.Popen[bytes], grace_s: float) -> None:
    """Terminate a process, give it `grace_s` to end, and then kill it and its descendants."""
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(grace_s)
    for member in (process, *descendants):
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def is_healthy(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", timeout=5, trust_env=False).status_code == 200
    except httpx.HTTPError:
        return False


def wait_until_ready(
    url: str,
    server: subprocess.Popen[bytes],
    deadline_s: float,
    log_file: Path,
    is_called_off: Callable[[], bool] = lambda: False,
) -> bool:
    """Return True once the server is healthy, or False if the wait is called off. A server that fails raises."""
    deadline = time.monotonic() + deadline_s
    while not is_healthy(url):
        has_exited = server.poll() is not None  # Seen first, so that `is_called_off` can explain the exit.
        if is_called_off():
            return False
        if has_exited:
            raise server_failure(f"exited with {server.returncode} before it was ready", log_file)
        if time.monotonic() > deadline:
            raise server_failure(f"was not ready within vllm_server_timeout, {deadline_s:g} s", log_file)
        time.sleep(POLL_S)
    return True


def server_failure(what: str, log_file: Path) -> EndpointError:
    with log_file.open(encoding="utf-8", errors="replace") as lines:
        last_lines = "".join(deque(lines, maxlen=_LOG_LINES))
    return EndpointError(f"the vLLM server {what}. The end of {log_file}:\n{last_lines}")
