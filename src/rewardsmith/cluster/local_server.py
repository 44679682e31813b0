"""Serve a model with vLLM on this machine's GPUs, for as long as `eval` or `filter` needs it."""

import logging
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rewardsmith.cluster.access import PASSWORD_VARIABLE, new_password, url_with_password
from rewardsmith.cluster.parallelism import Parallelism
from rewardsmith.cluster.processes import server_failure, started, wait_until_ready
from rewardsmith.cluster.vllm import base_command
from rewardsmith.errors import EndpointError
from rewardsmith.wording import pluralize

log = logging.getLogger(__name__)

_HOST = "127.0.0.1"


@contextmanager
def serving(
    trl: Mapping[str, Any], parallelism: Parallelism, options: Sequence[str], deadline_s: float
) -> Iterator[str]:
    """Yield the URL of a server that is ready. `options` are further words of its command."""
    with socket.create_server((_HOST, 0)) as free:
        port = free.getsockname()[1]
    password = new_password()
    command = [*base_command(trl, _HOST, port, parallelism), *options]
    replicas = pluralize(parallelism.replicas, "replica")
    log.info("Starting vLLM: %s, with a tensor parallelism of %d.", replicas, parallelism.tensor)

    with tempfile.TemporaryDirectory(prefix="rewardsmith-") as folder:
        log_file = Path(folder, "vllm.log")
        with log_file.open("wb") as output, started(command, {PASSWORD_VARIABLE: password}, output) as server:
            wait_until_ready(f"http://{_HOST}:{port}", server, deadline_s, log_file)
            try:
                yield url_with_password(_HOST, port, password)
            except EndpointError:
                if server.poll() is None:
                    raise
                raise server_failure(f"exited with {server.returncode}", log_file) from None
