"""Run a job again when its worker fails, and find out whether the program or the sandbox is to blame."""

import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from rewardsmith.sandbox.jobs import Job, Limits, Outcome, Sandbox, SandboxError, WorkerLostError

# A scheduler sends these to every process of a job, and the kernel sends the first when the node is out of memory.
_FROM_OUTSIDE = {-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP, -signal.SIGUSR1, -signal.SIGUSR2}


class BroughtDownError(Exception):
    """A job keeps killing its worker, though a known-good program runs."""


class Retrying:
    """Wraps a sandbox so that a SandboxError is never the program's fault. That case raises BroughtDownError."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.name = sandbox.name
        self.is_local = sandbox.is_local
        self.usual_workers = sandbox.usual_workers
        self.usual_memory = sandbox.usual_memory

    def admit(self, limits: Limits, upload: int, download: int) -> None:
        self.sandbox.admit(limits, upload, download)

    def run(self, job: Job) -> Outcome:
        return self._with_retries(lambda: [self.sandbox.run(job)], job)[0]

    def converse(self, first: Job, *partners: Job) -> list[Outcome]:
        return self._with_retries(lambda: self.sandbox.converse(first, *partners), first, *partners)

    def _with_retries(self, attempt: Callable[[], list[Outcome]], *jobs: Job) -> list[Outcome]:
        """Make up to three attempts. Before the last, a known-good program shows whether the sandbox works at all."""
        with suppress(SandboxError):
            outcomes = attempt()
            if not any(map(_was_killed_from_outside, outcomes)):
                return outcomes
        with suppress(WorkerLostError):
            return attempt()
        for job in jobs:
            known_good = Job(("python", "main.py"), {"main.py": b"print(42)"}, limits=Limits(0.5), runtime=job.runtime)
            if self.sandbox.run(known_good).stdout != b"42\n":
                raise SandboxError("a known-good program fails")
        try:
            return attempt()  # An outage may have ended just now.
        except WorkerLostError as error:
            raise BroughtDownError(str(error)) from None


def retry_after_s(headers: Mapping[str, Any]) -> float:
    """Return the seconds that a response's Retry-After header asks for, or 0 if it gives no whole number."""
    seconds = str(headers.get("Retry-After", ""))
    return float(seconds) if seconds.isdecimal() else 0.0


def _was_killed_from_outside(outcome: Outcome) -> bool:
    return not outcome.breach and outcome.exit_code in _FROM_OUTSIDE
