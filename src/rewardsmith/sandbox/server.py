"""The worker: a warm interpreter that forks once per job, watches the fork, and clears up after it.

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
from rewardsmith.sandbox.jobs import FIRST_CHANNEL, MAX_PARTNERS, MB, Breach, Limits
from rewardsmith.sandbox.usage import LOOK_EVERY_S, Meter, measure

MAX_MESSAGE = 1 << 16
_MAX_OPEN_FILES = 256
_SPARE_ADDRESS_SPACE = 1024 * MB
"""Room for what is reserved and never touched, such as `threading.stack_size(1 << 29)`. A compiled program
gets more, since a refused allocation would only crash it, where the meter names the limit."""
_CONTROL = 3
"""Where a fork keeps the socket until it is set up, so that a fault of ours is never taken for the program's."""


def main() -> None:
    # The socket arrives as stdin, which each job needs for itself.
    control = socket.socket(fileno=os.dup2(0, _CONTROL, inheritable=False))
    os.dup2(1, 0)
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", newline="\n", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    (module, name), settings, site_packages, modules = marshal.loads(control.recv(MAX_MESSAGE))
    isolation = getattr(import_module(module), name)(*settings)
    # The first entry led only to this package. Beside it may lie a project's own files.
    sys.path = [*sys.path[1:], *site_packages]
    site.setquit()
    os.cpu_count = lambda: 2  # A pool with a process for each of the node's cores would pass the limit.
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
    def __init__(self, control: socket.socket, isolation: Isolation) -> None:
        self.control, self.isolation = control, isolation
        self.own = measure([os.getpid()])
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
            header, descriptors, *_ = socket.recv_fds(self.control, MAX_MESSAGE, 6 + 2 * MAX_PARTNERS)
            if not header:
                return
            limits, given, collect, inherited = marshal.loads(header)
            limits = Limits(*limits)
            limits = limits._replace(scratch=limits.scratch + given, memory=limits.memory + self.own.memory)
            try:
                self.isolation.prepare_scratch(limits.scratch)
            except OSError as error:
                self.control.send(f"unable: {error}".encode())
                return
            code, cpu_s, breach = self._run(limits, collect, descriptors[:inherited], *descriptors[inherited:])
            self.control.send(f"done {code} {cpu_s} {breach or ''}".encode())
            self.isolation.clear_scratch()

    def _run(
        self, limits: Limits, collect: str | None, inherited: list[int], collected: int, *pulse: int
    ) -> tuple[int, float, Breach | None]:
        if (pid := os.fork()) == 0:
            self._become_job(limits, inherited)
        for descriptor in inherited:
            os.close(descriptor)
        try:
            breach = self._watch(pid, meter := Meter(self.isolation, limits, *pulse))
        finally:
            code, cpu_s, memory = self._end(pid)
        if collect:
            _copy(f"{self.isolation.folder}/{collect}", collected)
        for descriptor in (collected, *pulse):
            os.close(descriptor)
        breach = breach or meter.breach(cpu_s, memory, [])
        return code, cpu_s, breach or ("output" if code == -signal.SIGXFSZ else None)

    def _watch(self, pid: int, meter: Meter) -> Breach | None:
        """Wait until the job's first process ends, or the job passes a limit."""
        next_look = time.monotonic() + LOOK_EVERY_S
        while True:
            for descriptor, _ in self.events.poll(max(0.0, next_look - time.monotonic()) * 1000):
                if descriptor != self.child_ended:
                    sys.exit()
                os.read(descriptor, 128)
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid == pid:
                    return None
                os.waitpid(ended.si_pid, 0)  # An orphan, which would go on counting as a process.
            if time.monotonic() >= next_look:
                if breach := meter.look(pid):
                    return breach
                next_look = time.monotonic() + LOOK_EVERY_S

    def _end(self, pid: int) -> tuple[int, float, int]:
        """Kill and reap what is left. Return the exit code, the CPU time of all, and the largest one's memory."""
        self.isolation.kill_all(pid)
        code, cpu_s, memory = 0, 0.0, 0
        with suppress(ChildProcessError):
            while True:
                ended, status, usage = os.wait4(-1, 0)
                cpu_s, memory = cpu_s + usage.ru_utime + usage.ru_stime, max(memory, usage.ru_maxrss * 1024)
                code = os.waitstatus_to_exitcode(status) if ended == pid else code
        return code, cpu_s, memory

    def _become_job(self, limits: Limits, descriptors: list[int]) -> NoReturn:
        code = 1
        try:
            try:
                command = self._set_up(limits, *descriptors)
                if command[0] != "python":
                    os.execv(command[0], command)
            except Exception as error:
                os.write(_CONTROL, f"a job could not be set up: {error}".encode())
            else:
                os.close(_CONTROL)
                code = run_python(command[1:], self.isolation.folder)
        finally:
            os._exit(code)

    def _set_up(self, limits: Limits, request: int, *streams: int) -> list[str]:
        offset = 4 + int.from_bytes(os.pread(request, 4, 0))
        command, sizes = marshal.loads(os.pread(request, offset - 4, 4))
        for number, descriptor in enumerate(streams[:3]):
            os.dup2(descriptor, number)
        os.setsid()
        linux.unblock_signals()
        os.chdir(self.isolation.folder)
        for name, size in sizes.items():
            # Within the kernel, since whatever this process holds counts as the job's memory.
            if os.sendfile(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), request, offset, size) < size:
                raise OSError("the disk is full")
            offset += size
        self.isolation.confine(limits)
        # They arrived in rising order, so none is overwritten before its turn.
        for number, descriptor in enumerate(streams[3:], start=FIRST_CHANNEL):
            os.dup2(descriptor, number)
        os.closerange(FIRST_CHANNEL + len(streams[3:]), 1 << 16)
        spare = _SPARE_ADDRESS_SPACE * (1 if command[0] == "python" else 8)
        for kind, most in (
            (resource.RLIMIT_CPU, math.ceil(limits.cpu_s) + 1),
            (resource.RLIMIT_AS, self.own.address_space + limits.memory + spare),
            (resource.RLIMIT_FSIZE, max(limits.output, limits.scratch) + 1),
            (resource.RLIMIT_NOFILE, _MAX_OPEN_FILES),
            (resource.RLIMIT_CORE, 1),  # Unlike 0, this also stops a dump that the host pipes to a collector.
        ):
            ceiling = resource.getrlimit(kind)[1]
            resource.setrlimit(kind, (most if ceiling < 0 else min(most, ceiling),) * 2)
        # Contest programs recurse as deep as their memory allows.
        resource.setrlimit(resource.RLIMIT_STACK, (resource.getrlimit(resource.RLIMIT_STACK)[1],) * 2)
        return list(command)


def _copy(path: str, target: int) -> None:
    """Bring back a plain file. The job may have left a link or a pipe under that name, or nothing."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
        if stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
            os.sendfile(target, file.fileno(), 0, status.st_size)
