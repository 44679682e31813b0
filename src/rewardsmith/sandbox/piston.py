"""Piston (github.com/engineer-man/piston), through version 2 of its API."""

import math
import os
import threading
from collections import Counter
from typing import Any

import httpx

from rewardsmith.errors import InputError
from rewardsmith.sandbox.jobs import Limits, WorkerLostError
from rewardsmith.sandbox.remote import DRIVER, BusyError, OutputCutError, RefusedError, RemoteSandbox

_WORKERS_PER_ENDPOINT = 4
_DRIVER_S = 2
_QUEUE_S = 120
"""A busy server holds a request until one of its slots is free."""


class Piston(RemoteSandbox):
    name = "piston"
    remedy = "docs/sandbox.md shows how to set the server up."

    def __init__(self) -> None:
        super().__init__(os.environ.get("PISTON_API_KEY", "").strip())
        if not (self.secret.isascii() and self.secret.isprintable()):
            raise InputError("PISTON_API_KEY holds characters that a header cannot. Check it.")
        self.endpoints = [_endpoint(each) for each in os.environ.get("PISTON_ENDPOINTS", "").replace(",", " ").split()]
        if not self.endpoints:
            raise InputError(
                "PISTON_ENDPOINTS is not set. Set it to a list such as http://node1:2000,http://node2:2000."
            )
        self.servers = [endpoint.netloc.decode() for endpoint in self.endpoints]
        self.usual_workers = _WORKERS_PER_ENDPOINT * len(self.endpoints)
        self.busy: Counter[httpx.URL] = Counter()
        self.failures: Counter[httpx.URL] = Counter()
        self.lock = threading.Lock()
        headers = {"Authorization": self.secret} if self.secret else {}
        self.client = httpx.Client(headers=headers, limits=httpx.Limits(max_connections=None))

    def send(self, job: str, limits: Limits, server: str | None) -> str:
        """Try each endpoint in turn, the least busy first. A recent failure counts as a request under way."""
        wanted = {server} if server else set(self.servers) - self.benched
        untried = [each for each in self.endpoints if each.netloc.decode() in wanted]
        while True:
            with self.lock:
                endpoint = min(untried, key=lambda each: self.busy[each] + self.failures[each])
                self.busy[endpoint] += 1
            untried.remove(endpoint)
            try:
                reply = _read(self._post(endpoint, job, limits))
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
        # The input travels in a file, because Piston adds a line end to stdin, and may cut a long one short.
        request = {
            "language": "python",
            "version": "3.x",
            "files": [{"name": "driver.py", "content": DRIVER}, {"name": "job.json", "content": job}],
            "run_timeout": math.ceil(1000 * (limits.wall_s + 1)),
            "run_cpu_time": math.ceil(1000 * min(limits.cpu_s + 2 + _DRIVER_S, limits.wall_s + 1)),
        }
        try:
            return self.client.post(endpoint, json=request, timeout=httpx.Timeout(limits.wall_s + _QUEUE_S, connect=10))
        except httpx.HTTPError as error:
            raise BusyError(f"{type(error).__name__}: {error}") from None


def _endpoint(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL:
        raise InputError("an entry of PISTON_ENDPOINTS is not a URL. Write it as http://node1:2000.") from None
    return url.copy_with(path=f"{url.path.rstrip('/').removesuffix('/execute') or '/api/v2'}/execute")


def _read(response: httpx.Response) -> str:
    if response.status_code == 413 or (response.status_code == 400 and "PayloadTooLarge" in response.text):
        # A program can bring this about, by its size. A known-good one then shows who is to blame.
        raise WorkerLostError("the request is too large")
    if response.status_code in (400, 401, 403, 404):
        raise RefusedError(f"HTTP {response.status_code}: {' '.join(response.text.split())}")
    if response.status_code != 200:
        asked = response.headers.get("Retry-After", "")
        raise BusyError(
            f"HTTP {response.status_code} {response.reason_phrase}", float(asked) if asked.isdecimal() else 0
        )
    try:
        run: Any = response.json()["run"]
        stdout, status = run["stdout"], run.get("status")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BusyError("the reply is malformed") from None
    if status == "XX" or not isinstance(stdout, str):
        raise BusyError(f"the server failed: {run.get('message')}")
    if status == "OL":
        raise OutputCutError
    if run.get("code") != 0:
        raise WorkerLostError(f"the driver ended early: {run.get('message') or run.get('signal') or run.get('stderr')}")
    return stdout
