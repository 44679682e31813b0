"""A Python interpreter in the sandbox that keeps its variables and files from one piece of code to the next.

    with closing(Session(sandbox, Limits(cpu_s=5, per_request=True))) as session:
        session.run("x = 6")
        session.run("x * 7").output  # "42"

Between requests its processes are stopped, so that they use no time. `repl.py` is the side that runs in the sandbox.
"""

import os
import select
from contextlib import ExitStack, suppress
from typing import NamedTuple

from rewardsmith.sandbox import repl
from rewardsmith.sandbox.jobs import END, PAUSE, RESUME, Job, Limits, Outcome, Runtime, SandboxError, WorkerLostError
from rewardsmith.sandbox.local import LocalSandbox, open_memory_file, open_pipe

_RUNTIME = Runtime(modules=(repl.__name__,))
_STUCK_S = 60.0
_MAX_SLOWDOWN = 20
"""On a crowded machine, a request may take this many times its time limit on the clock."""


class Reply(NamedTuple):
    """The result of running one piece of code."""

    output: str
    """What the code printed, with the value of its last expression or its traceback."""
    raised: bool = False
    was_interrupted: bool = False
    """The code ran out of time, but the interpreter can take more."""
    ending: Outcome | None = None
    """How the interpreter ended, if it did. The session then takes no more code."""


class Session:
    """One interpreter, which holds a worker until it is closed. Its methods raise SandboxError if the sandbox fails."""

    def __init__(self, sandbox: LocalSandbox, limits: Limits) -> None:
        self._limits = limits
        self._has_ended = False
        with ExitStack() as cleanup, ExitStack() as jobs_ends:
            self._worker = cleanup.enter_context(sandbox.lend_worker(_RUNTIME))
            self._code = open_memory_file(cleanup)
            self._output = open_memory_file(cleanup)
            # We keep this pipe's other end too, so that writing to it never fails.
            wake_up, self._wake = open_pipe(cleanup)
            self._done, done = os.pipe()
            cleanup.callback(os.close, self._done)
            jobs_ends.callback(os.close, done)
            job = Job(("python", "-m", repl.__name__), limits=limits, runtime=_RUNTIME, has_channels=True)
            channels = [self._code, self._output, wake_up, done]
            self._wait_for_outcome = self._worker.start(job, cleanup, pipes=channels)
            self._order(PAUSE)
            self._cleanup = cleanup.pop_all()

    def run(self, code: str) -> Reply:
        try:
            return self._run(code)
        except SandboxError:
            self._has_ended = True
            self._worker.stop()
            raise

    def close(self) -> None:
        """End the interpreter's processes, and delete its files."""
        with suppress(SandboxError), self._cleanup:
            if not self._has_ended:
                self._end()

    def _run(self, code: str) -> Reply:
        os.ftruncate(self._code, 0)
        os.pwrite(self._code, code.encode(errors="replace"), 0)
        os.ftruncate(self._output, 0)
        os.lseek(self._output, 0, os.SEEK_SET)
        os.write(self._wake, b".")
        self._order(RESUME)

        events = select.poll()
        for descriptor in (self._done, self._worker.control):
            events.register(descriptor, select.POLLIN)
        ready = dict(events.poll(1000 * (_STUCK_S + _MAX_SLOWDOWN * self._limits.wall_s)))
        if not ready:
            raise WorkerLostError("a worker hung")
        status = os.read(self._done, 1) if self._done in ready else b""
        if status:
            self._order(PAUSE)
            return Reply(self._printed(), status != repl.RETURNED, status == repl.INTERRUPTED)
        self._has_ended = True
        ending = self._wait_for_outcome()
        return Reply(self._printed(), raised=True, ending=ending)

    def _end(self) -> None:
        self._order(END)
        self._wait_for_outcome()

    def _order(self, order: bytes) -> None:
        try:
            self._worker.control.send(order)
        except OSError as error:
            raise WorkerLostError(f"a worker died: {error}") from None

    def _printed(self) -> str:
        return os.pread(self._output, os.fstat(self._output).st_size, 0).decode(errors="replace")
