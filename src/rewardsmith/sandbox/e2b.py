"""The back end that runs jobs on the virtual machines of E2B (e2b.dev), through its SDK."""

import atexit
import math
import os
import uuid
from collections import deque
from contextlib import suppress
from typing import Any

from rewardsmith.errors import InputError
from rewardsmith.installation import install_command
from rewardsmith.sandbox.jobs import Limits, WorkerLostError
from rewardsmith.sandbox.remote import DRIVER, BusyError, RemoteSandbox

_IDLE_S = 300
"""A machine ends this long after its last job, so that a killed trainer leaves none running for long."""
_DRIVER_S = 30
"""The driver gets this much time beyond the job's."""


class E2B(RemoteSandbox):
    """Each worker keeps a machine, on which every job runs as a new user."""

    name = "e2b"
    usual_workers = 8
    servers = ("e2b",)
    remedy = "Name a template with more memory, Python 3.11 and g++ in E2B_TEMPLATE, or lower the limits."

    def __init__(self) -> None:
        super().__init__(os.environ.get("E2B_API_KEY", "").strip())
        try:
            import e2b
        except ImportError:
            raise InputError(f"sandbox: e2b needs its SDK. Run: {install_command('e2b')}") from None
        if not self.secret:
            raise InputError("E2B_API_KEY is not set. Set it in the environment, and never in a recipe.")
        self.sdk = e2b
        self.idle: deque[Any] = deque()
        atexit.register(self.close)

    def send(self, job: str, limits: Limits, server: str | None) -> str:
        # An idle machine may have expired. That is no reason to wait, so a new one is tried at once.
        with suppress(IndexError, BusyError):
            return self._send_to(self.idle.pop(), job, limits)
        return self._send_to(None, job, limits)

    def close(self) -> None:
        while self.idle:
            _discard(self.idle.pop())

    def _send_to(self, machine: Any, job: str, limits: Limits) -> str:
        """Run the driver on this machine, or on a new one if it is None. The machine is kept only if that works."""
        folder = f"/root/{uuid.uuid4().hex}"
        seconds = math.ceil(limits.wall_s) + _DRIVER_S
        try:
            machine = machine or self.sdk.Sandbox.create(
                template=os.environ.get("E2B_TEMPLATE"),
                timeout=_IDLE_S,
                allow_internet_access=False,
                api_key=self.secret,
            )
            machine.set_timeout(seconds + _IDLE_S)
            files = [{"path": f"{folder}/driver.py", "data": DRIVER}, {"path": f"{folder}/job.json", "data": job}]
            machine.files.write_files(files, user="root")
            command = 'python3 driver.py --own-user && rm -r "$PWD"'
            reply: str = machine.commands.run(command, user="root", cwd=folder, timeout=seconds).stdout
        except self.sdk.CommandExitException as error:
            _discard(machine)
            raise WorkerLostError(f"the driver ended early: {error.stderr.strip()[-200:]}") from None
        except Exception as error:  # The SDK's errors, and those of its HTTP clients, have no common base.
            _discard(machine)
            raise BusyError(f"{type(error).__name__}: {error}") from None
        self.idle.append(machine)
        return reply


def _discard(machine: Any) -> None:
    with suppress(Exception):  # It ends by itself in any case.
        machine.kill()
