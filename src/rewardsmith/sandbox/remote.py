"""The base class of the back ends that run jobs on a remote service, with their retries and capacity checks."""

import json
import logging
import random
import signal
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, get_args

import tenacity

from rewardsmith.sandbox import driver, paths
from rewardsmith.sandbox.jobs import MB, Breach, Job, Limits, Outcome, SandboxError, WorkerLostError

log = logging.getLogger(__name__)

DRIVER = Path(driver.__file__).read_text(encoding="utf-8")
BACKOFF_S = (0.5, 2.0, 8.0)
RECHECK_S = 30.0
_MAX_WAIT_S = 60.0
_ROOM_FOR_PROGRAM = 32 << 10
"""A request and its reply each need this many more bytes, for the program's source or its binary."""
_PROBE = """
import os, sys
if sys.version_info < (3, 11):
    sys.exit("its Python is older than 3.11")
if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < {memory}:
    sys.exit("its machine has less memory than the limit")
sys.stdout.buffer.write(os.urandom({download}))
"""
_SPIN = """
import time
while time.process_time() < {seconds}:
    pass
"""


class BusyError(SandboxError):
    """The service is down, is limiting our rate, or sent a malformed reply. A program can cause none of these."""

    def __init__(self, why: str, wait_s: float = 0.0) -> None:
        super().__init__(why)
        self.wait_s = wait_s


class RefusedError(SandboxError):
    """The service will not take such a request, however often it is asked."""


class MisconfiguredError(RefusedError):
    """The service refuses our key, or lacks what we ask it to run on. The message says what to change."""


class OutputCutError(Exception):
    """The reply was longer than the service allows."""


class _Capacity(NamedTuple):
    """What a job needs from a service, or what a probe has shown that it offers. Sizes are in bytes."""

    cpu_s: float
    memory: int
    upload: int
    download: int

    def covers(self, needs: "_Capacity") -> bool:
        return all(needed <= offered for needed, offered in zip(needs, self, strict=True))


class RemoteSandbox:
    """A sandbox on other machines. A subclass implements `send`, which takes `driver.py` and a job to one of them."""

    name: str
    usual_workers: int
    usual_memory = Limits().memory
    servers: Sequence[str]
    remedy: str
    """This tells the user what to change when the service cannot take a job."""
    is_local = False

    def __init__(self, secret: str) -> None:
        self.secret = secret
        self.passed_probes: dict[_Capacity, Job] = {}
        """Each probe that the servers in use have passed, under the capacity that it shows."""
        self.suspended: set[str] = set()
        """These servers were down during a probe. They get no job until they have passed every probe."""

    def send(self, job: str, limits: Limits, server: str | None) -> str:
        """Run the driver beside a job.json with this text, on that server or any in use. Return what it printed."""
        raise NotImplementedError

    def admit(self, limits: Limits, upload: int, download: int) -> None:
        """Probe each server with a job of this size, unless an earlier probe covers it.

        A service does not publish its limits, and a correct program that hit one would look like a wrong one.
        """
        # A program may write up to twice the expected output.
        needs = _Capacity(limits.cpu_s, limits.memory, upload + _ROOM_FOR_PROGRAM, 2 * download + _ROOM_FOR_PROGRAM)
        capacities = list(self.passed_probes)  # Another thread may add a probe meanwhile.
        if any(capacity.covers(needs) for capacity in capacities):
            return
        probe = _probe_job(limits, needs)
        in_use = [server for server in self.servers if server not in self.suspended]
        down = []
        for server in in_use:
            try:
                self._probe(probe, server)
            except BusyError:
                down.append(server)
                if down == in_use:
                    raise
        self.passed_probes[needs] = probe
        for server in down:  # The others can serve meanwhile.
            self.suspended.add(server)
            threading.Thread(target=self._await_return, args=[server], daemon=True).start()

    def run(self, job: Job) -> Outcome:
        try:
            return self._run(job, None)
        except (OutputCutError, WorkerLostError) as error:
            # The program is to blame only if the service still takes what it was found to take.
            largest_upload = max(self.passed_probes, key=attrgetter("upload"))
            self._probe(self.passed_probes[largest_upload], None)
            largest_download = max(self.passed_probes, key=attrgetter("download"))
            self._probe(self.passed_probes[largest_download], None)
            if isinstance(error, WorkerLostError):
                raise
            return Outcome(exit_code=1, breach="output", stdout=b"", stderr="", collected=b"", cpu_s=0.0)

    def _run(self, job: Job, server: str | None) -> Outcome:
        """Run the job, and try again after each wait of BACKOFF_S unless the service has refused it for good."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_worth_retrying),
            stop=tenacity.stop_after_attempt(len(BACKOFF_S) + 1),
            wait=_seconds_before_retry,
            sleep=time.sleep,
            reraise=True,
        )
        try:
            return retrying(self._attempt, job, server)
        except SandboxError as error:
            raise type(error)(self._without_secret(error)) from None

    def _attempt(self, job: Job, server: str | None) -> Outcome:
        """Run the job. If it timed out while waiting for a core, check the server's load and run it once more."""
        outcome, was_held_up = self._send_job(job, server)
        if not was_held_up:
            return outcome
        # A program can starve itself, so one of ours shows whether the server is short of cores.
        source = _SPIN.format(seconds=0.9 * job.limits.cpu_s)
        busy_loop = Job(("python", "main.py"), {"main.py": source.encode()}, limits=job.limits)
        _, is_overloaded = self._send_job(busy_loop, server)
        if is_overloaded:
            raise BusyError("the server is overloaded: lower `workers`")
        outcome, _ = self._send_job(job, server)
        return outcome

    def _send_job(self, job: Job, server: str | None) -> tuple[Outcome, bool]:
        reply = self.send(_request(job), job.limits, server)
        return _parse_reply(reply, job.limits)

    def _probe(self, probe: Job, server: str | None) -> None:
        """Run a probe, and raise SandboxError, with the remedy, unless all of its output comes back."""
        fault = ""
        try:
            outcome = self._run(probe, server)
            if len(outcome.stdout) != probe.limits.output:
                fault = outcome.last_error or f"it exceeds the {outcome.breach} limit"
        except OutputCutError:
            fault = "it exceeds the output limit"
        except MisconfiguredError:
            raise
        except (WorkerLostError, RefusedError) as error:
            fault = str(error)
        if fault:
            raise SandboxError(
                f"{server or self.name} cannot take a test of {probe.limits.cpu_s:g} s, with "
                f"{len(probe.stdin) >> 10:,} kB in and {probe.limits.output >> 10:,} kB out: {fault}. {self.remedy}"
            )

    def _await_return(self, server: str) -> None:
        """Keep probing a suspended server, and put it back in use once it has passed every probe."""
        passed = 0
        while passed < len(self.passed_probes):  # Another thread may add probes meanwhile.
            probe = list(self.passed_probes.values())[passed]
            try:
                self._probe(probe, server)
                passed += 1
            except BusyError:
                time.sleep(RECHECK_S)
            except SandboxError as error:
                log.warning("%s No more jobs are sent to this server.", error)
                return
        self.suspended.discard(server)

    def converse(self, first: Job, *partners: Job) -> list[Outcome]:
        raise SandboxError(f"{self.name} runs one program at a time")

    def _without_secret(self, error: Exception) -> str:
        message = str(error)
        if self.secret:
            message = message.replace(self.secret, "<key>")
        return message[:300]


def _is_worth_retrying(error: BaseException) -> bool:
    return isinstance(error, SandboxError) and not isinstance(error, RefusedError)


def _seconds_before_retry(state: tenacity.RetryCallState) -> float:
    """Return the next wait of BACKOFF_S with jitter, or the server's Retry-After if that is longer, up to a cap."""
    if state.attempt_number > len(BACKOFF_S):
        return 0.0  # tenacity also asks after the last attempt, and then does not wait.
    jitter = random.SystemRandom().uniform(0.5, 1.5)
    wait_s = BACKOFF_S[state.attempt_number - 1] * jitter
    error = state.outcome and state.outcome.exception()
    if isinstance(error, BusyError):
        wait_s = max(wait_s, error.wait_s)
    return min(wait_s, _MAX_WAIT_S)


def _probe_job(limits: Limits, needs: _Capacity) -> Job:
    """Build a job that checks the machine's Python and memory, and moves as many random bytes each way as needed."""
    source = _PROBE.format(memory=needs.memory, download=needs.download)
    stdin = random.Random(0).randbytes(needs.upload)
    memory = max(needs.memory, 2 * needs.download + 64 * MB)
    limits = limits._replace(output=needs.download, memory=memory)
    return Job(("python", "main.py"), {"main.py": source.encode()}, stdin, limits)


def _request(job: Job) -> str:
    """Return the text of the job.json that the driver reads."""
    command = job.command
    files = dict(job.files)
    if command[:2] == ("python", "-m"):
        module = command[2]
        files.update(_package_files(module))
        command = ("python", "-c", f"import {module} as module; module.main()", *command[3:])
    request = {
        **job.limits._asdict(),
        "wall_s": job.limits.wall_s,
        "command": command,
        "environment": {name: value for name, value in paths.environment().items() if "PATH" not in name},
        "collect": job.collect,
        "files": {name: driver.pack(content) for name, content in files.items()},
        "stdin": driver.pack(job.stdin),
    }
    return json.dumps(request)


def _package_files(module: str) -> Iterator[tuple[str, bytes]]:
    """Yield the path and content of each file in a module's package, and an empty `__init__.py` for each parent."""
    folder = Path(*module.split(".")[:-1])
    for file in (paths.PACKAGE.parent / folder).glob("*.py"):
        yield str(folder / file.name), file.read_bytes()
    for parent in folder.parents[:-1]:
        yield str(parent / "__init__.py"), b""


def _parse_reply(reply: str, limits: Limits) -> tuple[Outcome, bool]:
    """Return the outcome that the driver printed, and whether the job timed out while waiting for a core.

    The reply is not trusted: the program may share a user with the driver, and so may spoil it.
    """
    max_bytes = max(limits.output, limits.scratch)
    try:
        fields = json.loads(reply)
        stdout = driver.unpack(fields["stdout"], max_bytes)
        collected = driver.unpack(fields["collected"], max_bytes)
        breach = fields["breach"]
        exit_code = fields["exit_code"]
        if breach not in (None, *get_args(Breach)) or not -signal.NSIG < exit_code < 256:
            raise ValueError
        times = float(fields["cpu_s"]), float(fields.get("asleep_s", 0))
        outcome = Outcome(int(exit_code), breach, stdout, str(fields["stderr"]), collected, *times)
        return outcome, fields["was_held_up"] is True
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError, zlib.error):
        raise WorkerLostError(f"the reply is unreadable: {reply[-80:]!r}") from None
