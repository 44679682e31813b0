"""What the remote back ends share. Each only gets `driver.py` and a job to a machine, and the driver's reply back."""

import json
import logging
import random
import signal
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import get_args

import tenacity

from rewardsmith.sandbox import driver, paths
from rewardsmith.sandbox.jobs import MB, Breach, Job, Limits, Outcome, SandboxError, WorkerLostError

log = logging.getLogger(__name__)

DRIVER = Path(driver.__file__).read_text(encoding="utf-8")
BACKOFF_S = (0.5, 2.0, 8.0)
RECHECK_S = 30.0
_MAX_WAIT_S = 60.0
_FOR_THE_PROGRAM = 32 << 10
"""Room, each way, for its source or its binary."""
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
    """An outage, a rate limit or a malformed reply, none of which a program can bring about."""

    def __init__(self, why: str, wait_s: float = 0.0) -> None:
        super().__init__(why)
        self.wait_s = wait_s


class RefusedError(SandboxError):
    """The service will not take such a request, however often it is asked."""


class OutputCutError(Exception):
    """The reply was longer than the service allows."""


class RemoteSandbox:
    name: str
    usual_workers: int
    servers: Sequence[str]
    remedy: str
    """What to change when the service cannot take a job."""
    is_local = False

    def __init__(self, secret: str) -> None:
        self.secret = secret
        self.admitted: dict[tuple[float, ...], Job] = {}
        """Each probe that the servers in use have passed, under the needs that it stands for."""
        self.benched: set[str] = set()
        """Servers that were down during a probe. They get no job until they have passed them all."""

    def send(self, job: str, limits: Limits, server: str | None) -> str:
        """Run the driver beside a job.json with this text, on that server or any in use. Return what it printed."""
        raise NotImplementedError

    def admit(self, limits: Limits, upload: int, download: int) -> None:
        """A service does not publish its limits, and a right program that met one would look like a wrong one."""
        upload, download = upload + _FOR_THE_PROGRAM, 2 * download + _FOR_THE_PROGRAM
        needs = (limits.cpu_s, limits.memory, upload, download)
        if any(all(need <= met for need, met in zip(needs, earlier, strict=True)) for earlier in self.admitted):
            return
        files = {"main.py": _PROBE.format(memory=limits.memory, download=download).encode()}
        limits = limits._replace(output=download, memory=max(limits.memory, 2 * download + 64 * MB))
        probe, down = Job(("python", "main.py"), files, random.Random(0).randbytes(upload), limits), []
        in_use = [server for server in self.servers if server not in self.benched]
        for server in in_use:
            try:
                self._probe(probe, server)
            except BusyError:
                down.append(server)
                if down == in_use:
                    raise
        self.admitted[needs] = probe
        for server in down:  # The others can serve meanwhile.
            self.benched.add(server)
            threading.Thread(target=self._await_return, args=[server], daemon=True).start()

    def run(self, job: Job) -> Outcome:
        try:
            return self._run(job, None)
        except (OutputCutError, WorkerLostError) as error:
            # The program is to blame only if the service still takes what it was found to take.
            for traffic in (-2, -1):
                self._probe(self.admitted[max(self.admitted, key=itemgetter(traffic))], None)
            if isinstance(error, WorkerLostError):
                raise
            return Outcome(1, "output", b"", "", b"", 0.0)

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
        def once(job: Job) -> tuple[Outcome, bool]:
            return _outcome(self.send(_request(job), job.limits, server), job.limits)

        outcome, was_held_up = once(job)
        if not was_held_up:
            return outcome
        # A program can starve itself, so one of ours shows whether the server is short of cores.
        spinning = {"main.py": _SPIN.format(seconds=0.9 * job.limits.cpu_s).encode()}
        if once(Job(("python", "main.py"), spinning, limits=job.limits))[1]:
            raise BusyError("the server is overloaded: lower `workers`")
        return once(job)[0]

    def _probe(self, probe: Job, server: str | None) -> None:
        try:
            outcome = self._run(probe, server)
            is_whole = len(outcome.stdout) == probe.limits.output
            fault = "" if is_whole else outcome.last_error or f"a limit on {outcome.breach}"
        except OutputCutError:
            fault = "a limit on output"
        except (WorkerLostError, RefusedError) as error:
            fault = str(error)
        if fault:
            raise SandboxError(
                f"{server or self.name} cannot take a test of {probe.limits.cpu_s:g} s, with "
                f"{len(probe.stdin) >> 10:,} kB in and {probe.limits.output >> 10:,} kB out: {fault}. {self.remedy}"
            )

    def _await_return(self, server: str) -> None:
        passed = 0
        while probes := list(self.admitted.values())[passed:]:
            try:
                self._probe(probes[0], server)
                passed += 1
            except BusyError:
                time.sleep(RECHECK_S)
            except SandboxError as error:
                log.warning("%s It stays out of use.", error)
                return
        self.benched.discard(server)

    def converse(self, first: Job, *partners: Job) -> list[Outcome]:
        raise SandboxError(f"{self.name} runs one program at a time")

    def _without_secret(self, error: Exception) -> str:
        return (str(error).replace(self.secret, "<key>") if self.secret else str(error))[:300]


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


def _request(job: Job) -> str:
    command, files = job.command, dict(job.files)
    if command[:2] == ("python", "-m"):
        files |= dict(_package_of(command[2]))
        command = ("python", "-c", f"import {command[2]} as module; module.main()", *command[3:])
    environment = {name: value for name, value in paths.environment().items() if "PATH" not in name}
    return json.dumps(
        job.limits._asdict()
        | {"wall_s": job.limits.wall_s, "command": command, "environment": environment, "collect": job.collect}
        | {"files": {name: driver.pack(content) for name, content in files.items()}, "stdin": driver.pack(job.stdin)}
    )


def _package_of(module: str) -> Iterator[tuple[str, bytes]]:
    """The files beside one of our modules, in packages that are otherwise empty."""
    folder = Path(*module.split(".")[:-1])
    for file in (paths.PACKAGE.parent / folder).glob("*.py"):
        yield str(folder / file.name), file.read_bytes()
    yield from ((str(parent / "__init__.py"), b"") for parent in folder.parents[:-1])


def _outcome(reply: str, limits: Limits) -> tuple[Outcome, bool]:
    """Also whether it was held up. The program may share a user with the driver, and so may spoil the reply."""
    try:
        told = json.loads(reply)
        stdout, collected = (
            driver.unpack(told[name], max(limits.output, limits.scratch)) for name in ("stdout", "collected")
        )
        if told["breach"] not in (None, *get_args(Breach)) or not -signal.NSIG < told["exit_code"] < 256:
            raise ValueError
        outcome = Outcome(
            int(told["exit_code"]), told["breach"], stdout, str(told["stderr"]), collected, float(told["cpu_s"])
        )
        return outcome, told["was_held_up"] is True
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError, zlib.error):
        raise WorkerLostError(f"the reply is unreadable: {reply[-80:]!r}") from None
