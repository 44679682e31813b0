"""The back end that runs jobs on Piston servers (github.com/engineer-man/piston), through version 2 of their API."""

import math
import os
import re
import subprocess
import threading
from collections import Counter
from typing import Any

import httpx

from rewardsmith.errors import InputError
from rewardsmith.sandbox.jobs import Limits, WorkerLostError
from rewardsmith.sandbox.remote import DRIVER, BusyError, OutputCutError, RefusedError, RemoteSandbox
from rewardsmith.sandbox.retry import retry_after_s

_WORKERS_PER_ENDPOINT = 4
_DRIVER_S = 2
"""The driver gets this much CPU time beyond the job's."""
_QUEUE_S = 120
"""A busy server holds a request until one of its slots is free."""
_RUNTIMES = (("python", "3.x"), ("python3", "*"))
"""The name and the version of Python on a stock server, and on Open R1's workers."""
_WORKER_JOB = re.compile(r"^piston-worker-(\d+) (\S+)$", re.MULTILINE)


class Piston(RemoteSandbox):
    """Jobs are spread over the servers that PISTON_ENDPOINTS lists."""

    name = "piston"
    remedy = "docs/sandbox.md shows how to set the server up."

    def __init__(self) -> None:
        super().__init__(os.environ.get("PISTON_API_KEY", "").strip())
        if not (self.secret.isascii() and self.secret.isprintable()):
            raise InputError("PISTON_API_KEY has characters that are not allowed in an HTTP header. Check it.")
        addresses = os.environ.get("PISTON_ENDPOINTS", "").replace(",", " ").split()
        if addresses == ["slurm"]:
            addresses = _workers_under_slurm()
        self.endpoints = [_execute_url(address) for address in addresses]
        if not self.endpoints:
            raise InputError(
                "PISTON_ENDPOINTS is not set. Set it to a list such as http://node1:2000,http://node2:2000."
            )
        self.servers = [endpoint.netloc.decode() for endpoint in self.endpoints]
        self.usual_workers = _WORKERS_PER_ENDPOINT * len(self.endpoints)
        self.busy: Counter[httpx.URL] = Counter()
        self.failures: Counter[httpx.URL] = Counter()
        self.runtimes = dict.fromkeys(self.endpoints, _RUNTIMES[0])
        self.lock = threading.Lock()
        headers = {"Authorization": self.secret} if self.secret else {}
        self.client = httpx.Client(headers=headers, limits=httpx.Limits(max_connections=None))

    def send(self, job: str, limits: Limits, server: str | None) -> str:
        """Try each endpoint in turn, the least busy first. A recent failure counts as a request under way."""
        wanted = {server} if server else set(self.servers) - self.suspended
        untried = [endpoint for endpoint in self.endpoints if endpoint.netloc.decode() in wanted]
        while True:
            with self.lock:
                endpoint = min(untried, key=lambda url: self.busy[url] + self.failures[url])
                self.busy[endpoint] += 1
            untried.remove(endpoint)
            try:
                reply = _driver_output(self._post(endpoint, job, limits))
                self.failures[endpoint] = 0
                return reply
            except (BusyError, RefusedError) as error:
                self.failures[endpoint] = min(self.failures[endpoint] + 1, _WORKERS_PER_ENDPOINT - 1)
                if not untried:
                    error.args = (f"{endpoint.netloc.decode()}: {error}",)
                    raise
            finally:
                with self.lock:
                    self.busy[endpoint] -= 1

    def _post(self, endpoint: httpx.URL, job: str, limits: Limits) -> httpx.Response:
        """Send the job to the endpoint's Python, under whichever name the endpoint knows it by."""
        known = self.runtimes[endpoint]
        for runtime in dict.fromkeys([known, *_RUNTIMES]):
            response = self._post_to(runtime, endpoint, job, limits)
            if response.status_code != 400 or "runtime is unknown" not in response.text:
                self.runtimes[endpoint] = runtime
                break
        return response

    def _post_to(self, runtime: tuple[str, str], endpoint: httpx.URL, job: str, limits: Limits) -> httpx.Response:
        language, version = runtime
        # The input travels in a file, because Piston adds a line end to stdin, and may cut a long one short.
        request = {
            "language": language,
            "version": version,
            "files": [{"name": "driver.py", "content": DRIVER}, {"name": "job.json", "content": job}],
            "run_timeout": math.ceil(1000 * (limits.wall_s + 1)),
            "run_cpu_time": math.ceil(1000 * min(limits.cpu_s + 2 + _DRIVER_S, limits.wall_s + 1)),
        }
        try:
            return self.client.post(endpoint, json=request, timeout=httpx.Timeout(limits.wall_s + _QUEUE_S, connect=10))
        except httpx.HTTPError as error:
            raise BusyError(f"{type(error).__name__}: {error}") from None


def _workers_under_slurm() -> list[str]:
    """Find Open R1's workers. Each is a job that has its port in its name."""
    command = ["squeue", "--noheader", "--states=RUNNING", "--format=%j %N"]
    try:
        jobs = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise InputError(f"PISTON_ENDPOINTS is slurm, but squeue failed: {error}") from None
    addresses = sorted(f"{node}:{port}" for port, node in _WORKER_JOB.findall(jobs))
    if not addresses:
        raise InputError("PISTON_ENDPOINTS is slurm, but no job named piston-worker-PORT is running. Start some.")
    return addresses


def _execute_url(address: str) -> httpx.URL:
    """Complete an entry of PISTON_ENDPOINTS, which may lack its scheme and its path."""
    if "://" not in address:
        address = f"http://{address}"
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        raise InputError("an entry of PISTON_ENDPOINTS is not a URL. Write it as http://node1:2000.") from None
    api_path = url.path.rstrip("/").removesuffix("/execute") or "/api/v2"
    return url.copy_with(path=f"{api_path}/execute")


def _driver_output(response: httpx.Response) -> str:
    """Return what the driver printed, or raise the error that fits Piston's response."""
    if response.status_code == 413 or (response.status_code == 400 and "PayloadTooLarge" in response.text):
        # A program can bring this about, by its size. A known-good one then shows who is to blame.
        raise WorkerLostError("the request is too large")
    if response.status_code in (400, 401, 403, 404):
        raise RefusedError(f"HTTP {response.status_code}: {' '.join(response.text.split())}")
    if response.status_code != 200:
        raise BusyError(f"HTTP {response.status_code} {response.reason_phrase}", retry_after_s(response.headers))
    try:
        run: Any = response.json()["run"]
        stdout = run["stdout"]
        status = run.get("status")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BusyError("the reply is malformed") from None
    if status == "XX" or not isinstance(stdout, str):  # XX is an internal error.
        raise BusyError(f"the server failed: {run.get('message')}")
    if status == "OL":  # The output limit was exceeded.
        raise OutputCutError
    if run.get("code") != 0:
        raise WorkerLostError(f"the driver ended early: {run.get('message') or run.get('signal') or run.get('stderr')}")
    return stdout
