"""A pool of warm workers on this machine, under one kind of isolation."""

import marshal
import os
import resource
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import cast

from rewardsmith.cores import core_share
from rewardsmith.sandbox import paths
from rewardsmith.sandbox.isolation import Isolation
from rewardsmith.sandbox.jobs import Breach, Job, Limits, Outcome, Runtime, SandboxError, WorkerLostError
from rewardsmith.sandbox.linux import memory_file
from rewardsmith.sandbox.syscalls import compile_filters

_START_S = 120
"""Long, because Python may be read from a cluster's shared file system."""
_STDERR_KEPT = 1 << 14
_PAGE_SLACK = 1 << 16
_BOOT = "import sys; sys.path.insert(0, sys.argv[1]); from rewardsmith.sandbox.server import main; main()"


class LocalSandbox:
    """It starts a worker whenever none is idle, so its callers' threads decide how many there are."""

    is_local = True

    def __init__(self, isolation: type[Isolation]) -> None:
        self.name, self.isolation, self.usual_workers = isolation.name, isolation, core_share()
        self.idle: defaultdict[Runtime, deque[Worker]] = defaultdict(deque)
        # Each busy worker takes about ten descriptors, and the usual allowance is 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 14)), hard))

    def admit(self, limits: Limits, upload: int, download: int) -> None:
        pass

    def run(self, job: Job) -> Outcome:
        with self._worker(job.runtime) as worker, ExitStack() as files:
            return worker.start(job, files)()

    def converse(self, first: Job, *partners: Job) -> list[Outcome]:
        jobs = (first, *partners)
        with ExitStack() as files:
            workers = [files.enter_context(self._worker(job.runtime)) for job in jobs]
            # Once our ends are closed, each job sees the end of its input when the other is gone.
            with ExitStack() as ours:
                pulse = _open(ours)
                ends: list[list[int]] = [[]]
                for _ in partners:
                    (from_first, to_partner), (from_partner, to_first) = _pipe(ours), _pipe(ours)
                    ends[0] += [from_partner, to_partner]
                    ends.append([from_first, to_first])
                started = [
                    worker.start(job, files, pulse, pipes)
                    for worker, job, pipes in zip(workers, jobs, ends, strict=True)
                ]
            return [finish() for finish in started]

    def close(self) -> None:
        for workers in self.idle.values():
            while workers:
                workers.pop().stop()

    @contextmanager
    def _worker(self, runtime: Runtime) -> Iterator["Worker"]:
        worker = None
        try:
            worker = self._idle_worker(runtime) or Worker(self.isolation, runtime)
            yield worker
        except BaseException as error:
            if worker:
                worker.stop()
            if isinstance(error, OSError):
                raise SandboxError(f"a {self.name} worker failed: {error}") from error
            raise
        self.idle[runtime].append(worker)

    def _idle_worker(self, runtime: Runtime) -> "Worker | None":
        with suppress(IndexError):
            while not (worker := self.idle[runtime].pop()).is_alive():
                worker.stop()
            return worker
        return None


class Worker:
    """Our end of one process that runs `server.py`."""

    def __init__(self, kind: type[Isolation], runtime: Runtime) -> None:
        folder = str(Path(tempfile.gettempdir(), f"rewardsmith-{uuid.uuid4().hex}").resolve())
        filters = compile_filters(runtime.spawns) if kind.uses_seccomp else (b"", b"")
        settings = (folder, paths.readable_paths(runtime.readable), filters)
        command = [*kind(*settings).launcher(), paths.PYTHON, "-SsP", "-c", _BOOT, str(paths.PACKAGE.parent)]
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, ExitStack() as unless_it_starts:
            unless_it_starts.enter_context(self.control)
            self.errors = _open(unless_it_starts)
            # Its own session keeps Ctrl-C, and the terminal itself, away from it.
            self.process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self.errors,
                env=paths.environment(),
                start_new_session=True,
            )
            unless_it_starts.pop_all()
        self.stop = weakref.finalize(self, _stop, self.process, self.control, self.errors, folder)
        _WORKERS.add(self)
        with suppress(ConnectionError):  # The reply says why.
            self.control.send(
                marshal.dumps(((kind.__module__, kind.__name__), settings, paths.site_packages(), runtime.modules))
            )
        self._reply("ready", _START_S)

    def is_alive(self) -> bool:
        """An idle worker has nothing to say, so its socket is readable only when it has closed."""
        try:
            self.control.settimeout(0)
            self.control.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def start(
        self, job: Job, files: ExitStack, pulse: int | None = None, pipes: Sequence[int] = ()
    ) -> Callable[[], Outcome]:
        """Return a function that waits for the outcome."""
        listing = marshal.dumps((job.command, {name: len(content) for name, content in job.files.items()}))
        request = _open(files, b"".join([len(listing).to_bytes(4), listing, *job.files.values()]))
        stdin, stdout, stderr, collected = _open(files, job.stdin), _open(files), _open(files), _open(files)
        stdio = [stdin, stdout, stderr, *pipes] if job.has_channels or not pipes else [*pipes, stderr]
        given = sum(len(content) + _PAGE_SLACK for content in job.files.values())
        header = marshal.dumps((tuple(job.limits), given, job.collect, 1 + len(stdio)))
        socket.send_fds(self.control, [header], [request, *stdio, collected, *([] if pulse is None else [pulse])])

        def finish() -> Outcome:
            # The worker holds the job to its limits. This deadline is for a worker that is stuck.
            _, code, cpu_s, *named = self._reply("done", 60 + 10 * job.limits.wall_s)
            floods = os.fstat(stdout).st_size > job.limits.output
            breach = "output" if floods else cast(Breach, named[0]) if named else None
            return Outcome(
                int(code), breach, b"" if floods else _read(stdout), _tail(stderr), _read(collected), float(cpu_s)
            )

        return finish

    def _reply(self, expected: str, seconds: float) -> list[str]:
        self.control.settimeout(seconds)
        reply = ""
        with suppress(ConnectionError, TimeoutError):
            reply = self.control.recv(_STDERR_KEPT).decode()
        if not reply.startswith(expected):
            last_words = _tail(self.errors).strip().rpartition("\n")[2]
            took_the_job = expected == "done" and not reply.startswith("unable: ")
            why = reply.removeprefix("unable: ") or last_words or "a worker died or hung"
            raise (WorkerLostError if took_the_job else SandboxError)(why)
        return reply.split()


def _stop(process: subprocess.Popen[bytes], control: socket.socket, errors: int, folder: str) -> None:
    control.close()
    os.close(errors)
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)  # It ends its job, and removes its scratch folder.
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    with suppress(OSError, RecursionError):
        shutil.rmtree(folder)  # If it was killed.


def _open(files: ExitStack, content: bytes = b"") -> int:
    descriptor = memory_file(content)
    files.callback(os.close, descriptor)
    return descriptor


def _pipe(files: ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    for end in ends:
        files.callback(os.close, end)
    os.fchmod(ends[0], 0o666)  # A job that runs as another user may open it again by its path.
    return ends


def _read(descriptor: int) -> bytes:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


def _tail(descriptor: int) -> str:
    start = max(0, os.fstat(descriptor).st_size - _STDERR_KEPT)
    return os.pread(descriptor, _STDERR_KEPT, start).decode(errors="replace")


def _disown_workers() -> None:
    """A forked data loader must not talk to the trainer's workers, or keep them alive after it."""
    for worker in _WORKERS:
        worker.stop.detach()
        worker.control.close()


_WORKERS: weakref.WeakSet[Worker] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_workers)
