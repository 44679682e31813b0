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
from rewardsmith.sandbox.jobs import MB, Limits, WorkerLostError
from rewardsmith.sandbox.remote import DRIVER, BusyError, MisconfiguredError, RemoteSandbox

_IDLE_S = 300
"""A machine ends this long after its last job, so that a killed trainer leaves none running for long."""
_DRIVER_S = 30
"""The driver gets this much time beyond the job's."""
_MEMORY_ON_THE_BASE_TEMPLATE = 320 * MB
"""That machine has 512 MB, of which its system and the driver need some."""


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
        self.template = os.environ.get("E2B_TEMPLATE", "").strip() or None
        if self.template in (None, "base"):
            self.usual_memory = _MEMORY_ON_THE_BASE_TEMPLATE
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
        machine = machine or self._new_machine()
        try:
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

    def _new_machine(self) -> Any:
        try:
            return self.sdk.Sandbox.create(
                template=self.template, timeout=_IDLE_S, allow_internet_access=False, api_key=self.secret
            )
        except self.sdk.AuthenticationException as error:
            raise MisconfiguredError(f"E2B refuses the key. Check E2B_API_KEY. ({error})") from None
        except Exception as error:
            is_missing = isinstance(error, self.sdk.TemplateException | self.sdk.NotFoundException)
            if is_missing or str(error).startswith(("400:", "403:", "404:")):
                raise MisconfiguredError(
                    f"E2B cannot start the template {self.template or 'base'!r}. Check E2B_TEMPLATE. ({error})"
                ) from None
            raise BusyError(f"{type(error).__name__}: {error}") from None


def _discard(machine: Any) -> None:
    with suppress(Exception):  # It ends by itself in any case.
        machine.kill()
