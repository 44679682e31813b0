"""The local worker process: a warm interpreter that forks once per job, watches the fork, and cleans up after it.

A job's program, input and output reach it only as descriptors, which it never reads. So no later fork can find them in
its memory. It ends when the trainer's end of its socket closes, however the trainer went.
"""

import gc
import marshal
import math
import os
import resource
import select
import signal
import site
import socket
import stat
import sys
import time
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from rewardsmith.sandbox import linux
from rewardsmith.sandbox.interpreter import run_python
from rewardsmith.sandbox.isolation import Isolation
from rewardsmith.sandbox.jobs import END, FIRST_CHANNEL, MAX_PARTNERS, MB, PAUSE, RESUME, Breach, Limits
from rewardsmith.sandbox.usage import POLL_INTERVAL_S, Meter, measure

MAX_MESSAGE = 1 << 16
_MAX_DESCRIPTORS = 6 + 2 * MAX_PARTNERS
"""A job comes with its request, three standard streams, the file to collect, a heartbeat, and two pipes a partner."""
_MAX_OPEN_FILES = 256
_SPARE_ADDRESS_SPACE = 1024 * MB
"""Room for what is reserved and never touched, such as `threading.stack_size(1 << 29)`. A compiled program
gets more, since a refused allocation would only crash it, where the meter names the limit."""
_GRACE_S = 0.5
"""A session's job has this long to give up a request that is out of time, and so keep its state."""
_STOP_AGAIN_S = 0.25
_SESSION_CPU_S = 3600
_CONTROL = 3
"""The socket's descriptor. A fork keeps it until set up, so that a fault of ours is never taken for the program's."""


def main() -> None:
    """Read the configuration that `local.Worker` sends, set the process up, and serve jobs."""
    # The socket arrives as stdin, which each job needs for itself.
    control = socket.socket(fileno=os.dup2(0, _CONTROL, inheritable=False))
    os.dup2(1, 0)
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", newline="\n", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    isolation_class, settings, site_packages, modules = marshal.loads(control.recv(MAX_MESSAGE))
    module_name, class_name = isolation_class
    isolation = getattr(import_module(module_name), class_name)(*settings)
    # The first entry led only to this package. Beside it may lie a project's own files.
    sys.path = [*sys.path[1:], *site_packages]
    site.setquit()
    os.cpu_count = lambda: 2  # A pool with a process for each of the node's cores would exceed the limit.
    for module in modules:
        import_module(module)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")  # If the node runs out of memory, the kernel takes a job before the trainer.
    # Process 1 gets only the signals that it handles, and Python handles SIGINT.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGCHLD, signal.SIGINT))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # This ends a flood that swallows its write errors.
    server = Server(control, isolation)
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    isolation.enter()
    try:
        server.serve()
    finally:
        isolation.leave()


class Server:
    """Runs the jobs that arrive on the control socket, one at a time, and replies with how each ended."""

    def __init__(self, control: socket.socket, isolation: Isolation) -> None:
        self.control = control
        self.isolation = isolation
        self.baseline = measure([os.getpid()])
        self.child_ended = linux.signal_file(signal.SIGCHLD)
        self.events = select.poll()
        for descriptor in (control, self.child_ended):
            self.events.register(descriptor, select.POLLIN)
        os.environ.update(HOME=isolation.folder, TMPDIR=isolation.folder)
        os.environ.pop("PWD", None)

    def serve(self) -> None:
        compile("", "", "exec")  # The first call builds every AST class, which takes longer than a test.
        gc.freeze()  # A collection in a fork would otherwise copy every page that holds an object.
        self.control.send(b"ready")
        while True:
            header, descriptors, *_ = socket.recv_fds(self.control, MAX_MESSAGE, _MAX_DESCRIPTORS)
            if not header:
                return
            if header in (PAUSE, RESUME, END):
                continue  # It was meant for a session's job, which has ended by itself.
            limit_values, files_size, collect, inherited_count, is_python = marshal.loads(header)
            limits = Limits(*limit_values)
            limits = limits._replace(scratch=limits.scratch + files_size, memory=self._memory_limit(limits, is_python))
            try:
                self.isolation.prepare_scratch(limits.scratch)
            except OSError as error:
                self.control.send(f"unable: {error}".encode())
                return
            inherited = descriptors[:inherited_count]
            exit_code, cpu_s, asleep_s, breach = self._run(limits, collect, inherited, *descriptors[inherited_count:])
            self.control.send(f"done {exit_code} {cpu_s} {asleep_s} {breach or ''}".encode())
            self.isolation.clear_scratch()

    def _memory_limit(self, limits: Limits, is_python: bool) -> int:
        """A fork starts with the worker's memory. A Python program keeps that, and any other sheds it as it starts."""
        if is_python:
            return limits.memory + self.baseline.memory
        return max(limits.memory, self.baseline.memory + MB)

    def _run(
        self, limits: Limits, collect: str | None, inherited: list[int], collected: int, heartbeat: int | None = None
    ) -> tuple[int, float, float, Breach | None]:
        """Run one job in a fork, which gets the `inherited` descriptors.

        Return its exit code, its CPU time, the time that it slept, and its breach.
        """
        pid = os.fork()
        if pid == 0:
            self._become_job(limits, inherited)
        for descriptor in inherited:
            os.close(descriptor)
        meter = Meter(self.isolation, limits, heartbeat)
        try:
            breach = self._watch(pid, meter)
        finally:
            exit_code, cpu_s, peak_memory = self._kill_and_reap(pid)
        if collect:
            _copy_regular_file(f"{self.isolation.folder}/{collect}", collected)
        os.close(collected)
        if heartbeat is not None:
            os.close(heartbeat)
        if breach is None:
            breach = meter.breach(cpu_s, peak_memory, [])
        if breach is None and exit_code == -signal.SIGXFSZ:
            breach = "output"
        return exit_code, cpu_s, meter.asleep_s, breach

    def _watch(self, pid: int, meter: Meter) -> Breach | None:
        """Wait until the job's first process ends, or the job exceeds a limit."""
        next_poll = time.monotonic() + POLL_INTERVAL_S
        may_interrupt = meter.limits.per_request
        while True:
            timeout_ms = max(0.0, next_poll - time.monotonic()) * 1000
            for descriptor, _ in self.events.poll(timeout_ms):
                if descriptor == self.child_ended:
                    os.read(descriptor, 128)
                elif self._next_order() == PAUSE and self._pause(pid) == RESUME:
                    meter.restart(pid)
                    may_interrupt = True
                    self.isolation.signal_all(pid, signal.SIGCONT)
                else:
                    return None
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid == pid:
                    return None
                os.waitpid(ended.si_pid, 0)  # An orphan, which would go on counting as a process.
            if time.monotonic() >= next_poll:
                breach = meter.poll(pid)
                if breach == "time" and may_interrupt:
                    may_interrupt = False
                    meter.uncounted_s += _GRACE_S
                    os.kill(pid, signal.SIGINT)
                elif breach:
                    return breach
                next_poll = time.monotonic() + POLL_INTERVAL_S

    def _pause(self, pid: int) -> bytes:
        """Keep a session's job stopped until the next order, and return that. A timer of its own could wake it."""
        while True:
            self.isolation.signal_all(pid, signal.SIGSTOP)
            has_an_order, _, _ = select.select([self.control], [], [], _STOP_AGAIN_S)
            if has_an_order:
                return self._next_order()

    def _next_order(self) -> bytes:
        order = self.control.recv(MAX_MESSAGE)
        if not order:
            sys.exit()  # The trainer has closed the socket.
        return order

    def _kill_and_reap(self, pid: int) -> tuple[int, float, int]:
        """End what is left of a job. Return its exit code, its total CPU time, and its largest process's memory."""
        self.isolation.signal_all(pid, signal.SIGKILL)
        exit_code = 0
        cpu_s = 0.0
        peak_memory = 0
        with suppress(ChildProcessError):
            while True:
                ended_pid, status, usage = os.wait4(-1, 0)
                cpu_s += usage.ru_utime + usage.ru_stime
                peak_memory = max(peak_memory, usage.ru_maxrss * 1024)
                if ended_pid == pid:
                    exit_code = os.waitstatus_to_exitcode(status)
        return exit_code, cpu_s, peak_memory

    def _become_job(self, limits: Limits, descriptors: list[int]) -> NoReturn:
        """Run the job's command in this fork, which must never return to the worker's loop."""
        exit_code = 1
        try:
            try:
                command = self._set_up(limits, *descriptors)
                if command[0] != "python":
                    os.execv(command[0], command)
            except Exception as error:
                os.write(_CONTROL, f"a job could not be set up: {error}".encode())
            else:
                os.close(_CONTROL)
                exit_code = run_python(command[1:], self.isolation.folder)
        finally:
            os._exit(exit_code)

    def _set_up(self, limits: Limits, request: int, *streams: int) -> list[str]:
        """Give this fork the job's streams, files and limits, and return the job's command."""
        stdio = streams[:3]
        channels = streams[3:]
        # `local._pack_request` lays the request out.
        listing_size = int.from_bytes(os.pread(request, 4, 0))
        command, file_sizes = marshal.loads(os.pread(request, listing_size, 4))
        for number, descriptor in enumerate(stdio):
            os.dup2(descriptor, number)
        os.setsid()
        linux.unblock_signals()
        os.chdir(self.isolation.folder)
        _write_files(request, 4 + listing_size, file_sizes)
        self.isolation.confine(limits)
        # They arrived in rising order, so none is overwritten before its turn.
        for number, descriptor in enumerate(channels, start=FIRST_CHANNEL):
            os.dup2(descriptor, number)
        os.closerange(FIRST_CHANNEL + len(channels), 1 << 16)
        self._set_resource_limits(limits, is_python=command[0] == "python")
        return list(command)

    def _set_resource_limits(self, limits: Limits, is_python: bool) -> None:
        spare = _SPARE_ADDRESS_SPACE if is_python else 8 * _SPARE_ADDRESS_SPACE
        for kind, limit in (
            (resource.RLIMIT_CPU, _SESSION_CPU_S if limits.per_request else math.ceil(limits.cpu_s) + 1),
            (resource.RLIMIT_AS, self.baseline.address_space + limits.memory + spare),
            (resource.RLIMIT_FSIZE, max(limits.output, limits.scratch) + 1),
            (resource.RLIMIT_NOFILE, _MAX_OPEN_FILES),
            (resource.RLIMIT_CORE, 1),  # Unlike 0, this also stops a dump that the host pipes to a collector.
        ):
            _, hard_limit = resource.getrlimit(kind)
            if hard_limit >= 0:  # A negative one means unlimited.
                limit = min(limit, hard_limit)
            resource.setrlimit(kind, (limit, limit))
        # Contest programs recurse as deep as their memory allows.
        _, largest_stack = resource.getrlimit(resource.RLIMIT_STACK)
        resource.setrlimit(resource.RLIMIT_STACK, (largest_stack, largest_stack))


def _write_files(request: int, offset: int, file_sizes: dict[str, int]) -> None:
    """Copy the job's files, which start at `offset` in the request, to the current folder."""
    for name, size in file_sizes.items():
        target = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700)
        # The kernel does the copying, since whatever this process holds counts as the job's memory.
        written = os.sendfile(target, request, offset, size)
        if written < size:
            raise OSError("the disk is full")
        offset += size


def _copy_regular_file(path: str, target: int) -> None:
    """Copy a file that the job wrote. It may have left a link or a pipe under that name, or nothing: skip those."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            os.sendfile(target, file.fileno(), 0, status.st_size)
