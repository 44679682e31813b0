"""Run jobs on this machine, in a pool of long-lived worker processes. `server.py` is the worker's side."""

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
from rewardsmith.sandbox.hidden import hidden_paths
from rewardsmith.sandbox.isolation import Isolation
from rewardsmith.sandbox.jobs import Breach, Job, Limits, Outcome, Runtime, SandboxError, WorkerLostError
from rewardsmith.sandbox.linux import memory_file
from rewardsmith.sandbox.syscalls import compile_filters

_START_S = 120
"""A worker has this long to start, because Python may be read from a cluster's shared file system."""
_STDERR_KEPT = 1 << 14
_PAGE_SLACK = 1 << 16
"""A file takes up whole pages, so it may need this much more room than its size."""
_BOOT = "import sys; sys.path.insert(0, sys.argv[1]); from rewardsmith.sandbox.server import main; main()"


class LocalSandbox:
    """A pool of workers under one kind of isolation.

    It starts a worker whenever none is idle, so its callers' threads decide how many there are.
    """

    is_local = True
    usual_memory = Limits().memory

    def __init__(self, isolation: type[Isolation]) -> None:
        self.name = isolation.name
        self.isolation = isolation
        self.usual_workers = core_share()
        self.idle: defaultdict[Runtime, deque[Worker]] = defaultdict(deque)
        # Each busy worker takes about ten descriptors, and the usual allowance is 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 14)), hard))

    def admit(self, limits: Limits, upload: int, download: int) -> None:
        """Do nothing, since a local sandbox can run a job of any size."""

    def run(self, job: Job) -> Outcome:
        with self.lend_worker(job.runtime) as worker, ExitStack() as cleanup:
            wait_for_outcome = worker.start(job, cleanup)
            return wait_for_outcome()

    def converse(self, first: Job, *partners: Job) -> list[Outcome]:
        jobs = (first, *partners)
        with ExitStack() as cleanup:
            workers = [cleanup.enter_context(self.lend_worker(job.runtime)) for job in jobs]
            # Once our copies of the pipes are closed, each job sees the end of its input when the other is gone.
            with ExitStack() as our_copies:
                heartbeat = open_memory_file(our_copies)
                pipes_by_job = _connect(len(partners), our_copies)
                waiters = [
                    worker.start(job, cleanup, heartbeat, pipes)
                    for worker, job, pipes in zip(workers, jobs, pipes_by_job, strict=True)
                ]
            return [wait_for_outcome() for wait_for_outcome in waiters]

    def close(self) -> None:
        """Stop the idle workers. A later job starts a new one."""
        for workers in self.idle.values():
            while workers:
                workers.pop().stop()

    @contextmanager
    def lend_worker(self, runtime: Runtime) -> Iterator["Worker"]:
        """Lend out a worker. It returns to the pool afterwards, or is stopped if the block raises."""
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
        """Take a live worker out of the pool, and clean up after any that died while idle."""
        while True:
            try:
                worker = self.idle[runtime].pop()
            except IndexError:
                return None
            if worker.is_alive():
                return worker
            worker.stop()


class Worker:
    """The trainer's handle on one process that runs `server.py`."""

    def __init__(self, isolation: type[Isolation], runtime: Runtime) -> None:
        folder = str(Path(tempfile.gettempdir(), f"rewardsmith-{uuid.uuid4().hex}").resolve())
        filters = compile_filters(runtime.spawns) if isolation.uses_seccomp else (b"", b"")
        hidden = [path for path in hidden_paths() if not any(map(Path(path).is_relative_to, runtime.readable))]
        settings = (folder, paths.readable_paths(runtime.readable), hidden, filters)
        command = [*isolation(*settings).launcher(), paths.PYTHON, "-SsP", "-c", _BOOT, str(paths.PACKAGE.parent)]
        self.control, worker_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with worker_end, ExitStack() as close_on_failure:
            close_on_failure.enter_context(self.control)
            self.errors = open_memory_file(close_on_failure)
            # A new session keeps Ctrl-C, and the terminal itself, away from the worker.
            self.process = subprocess.Popen(
                command,
                stdin=worker_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self.errors,
                env=paths.environment(),
                start_new_session=True,
            )
            close_on_failure.pop_all()
        self.stop = weakref.finalize(self, _stop, self.process, self.control, self.errors, folder)
        _WORKERS.add(self)
        isolation_class = (isolation.__module__, isolation.__name__)
        configuration = marshal.dumps((isolation_class, settings, paths.site_packages(), runtime.modules))
        with suppress(ConnectionError):  # Waiting for the reply then raises, with the reason.
            self.control.send(configuration)
        self._await_reply("ready", _START_S)

    def is_alive(self) -> bool:
        """Check on an idle worker. It sends nothing, so its socket is readable only when it has closed."""
        try:
            self.control.settimeout(0)
            self.control.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def start(
        self, job: Job, cleanup: ExitStack, heartbeat: int | None = None, pipes: Sequence[int] = ()
    ) -> Callable[[], Outcome]:
        """Send a job to the worker, and return a function that waits for its outcome."""
        request = open_memory_file(cleanup, _pack_request(job))
        stdin = open_memory_file(cleanup, job.stdin)
        stdout = open_memory_file(cleanup)
        stderr = open_memory_file(cleanup)
        collected = open_memory_file(cleanup)

        if pipes and not job.has_channels:
            inherited = [request, *pipes, stderr]  # The pipes serve as the job's stdin and stdout.
        else:
            inherited = [request, stdin, stdout, stderr, *pipes]
        descriptors = [*inherited, collected]
        if heartbeat is not None:
            descriptors.append(heartbeat)
        files_size = sum(len(content) + _PAGE_SLACK for content in job.files.values())
        is_python = job.command[0] == "python"
        header = marshal.dumps((tuple(job.limits), files_size, job.collect, len(inherited), is_python))
        socket.send_fds(self.control, [header], descriptors)

        def wait_for_outcome() -> Outcome:
            # The worker holds the job to its limits. This deadline is for a worker that is stuck.
            _, exit_code, cpu_s, asleep_s, *breaches = self._await_reply("done", 60 + 10 * job.limits.wall_s)
            breach = cast(Breach, breaches[0]) if breaches else None
            if os.fstat(stdout).st_size > job.limits.output:
                breach = "output"
                printed = b""
            else:
                printed = _read(stdout)
            times = float(cpu_s), float(asleep_s)
            return Outcome(int(exit_code), breach, printed, _tail(stderr), _read(collected), *times)

        return wait_for_outcome

    def _await_reply(self, expected: str, timeout_s: float) -> list[str]:
        """Return the words of the worker's next message, and raise SandboxError unless the first is `expected`."""
        self.control.settimeout(timeout_s)
        reply = ""
        with suppress(ConnectionError, TimeoutError):
            reply = self.control.recv(_STDERR_KEPT).decode()
        if reply.startswith(expected):
            return reply.split()
        last_error = _tail(self.errors).strip().rpartition("\n")[2]
        why = reply.removeprefix("unable: ") or last_error or "a worker died or hung"
        took_the_job = expected == "done" and not reply.startswith("unable: ")
        if took_the_job:
            raise WorkerLostError(why)
        raise SandboxError(why)


def _pack_request(job: Job) -> bytes:
    """Lay out the length of a listing, the listing of the command and the file sizes, and then the files."""
    sizes = {name: len(content) for name, content in job.files.items()}
    listing = marshal.dumps((job.command, sizes))
    return b"".join([len(listing).to_bytes(4), listing, *job.files.values()])


def _stop(process: subprocess.Popen[bytes], control: socket.socket, errors: int, folder: str) -> None:
    """End a worker by closing its socket, and kill it if that takes too long."""
    control.close()
    os.close(errors)
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)  # It ends its job, and removes its scratch folder.
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    with suppress(OSError, RecursionError):
        shutil.rmtree(folder)  # A killed worker leaves it behind.


def open_memory_file(cleanup: ExitStack, content: bytes = b"") -> int:
    descriptor = memory_file(content)
    cleanup.callback(os.close, descriptor)
    return descriptor


def _connect(partners: int, cleanup: ExitStack) -> list[list[int]]:
    """Open two pipes between the first job and each partner. Return each job's ends, the first job's first."""
    ends_of_first: list[int] = []
    ends_of_partners = []
    for _ in range(partners):
        from_first, to_partner = open_pipe(cleanup)
        from_partner, to_first = open_pipe(cleanup)
        ends_of_first += [from_partner, to_partner]
        ends_of_partners.append([from_first, to_first])
    return [ends_of_first, *ends_of_partners]


def open_pipe(cleanup: ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    cleanup.callback(os.close, read_end)
    cleanup.callback(os.close, write_end)
    os.fchmod(read_end, 0o666)  # A job that runs as another user may open it again by its path.
    return read_end, write_end


def _read(descriptor: int) -> bytes:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


def _tail(descriptor: int) -> str:
    start = max(0, os.fstat(descriptor).st_size - _STDERR_KEPT)
    return os.pread(descriptor, _STDERR_KEPT, start).decode(errors="replace")


def _disown_workers() -> None:
    """Drop the workers in a fork. A data loader must not talk to them, or keep them alive after the trainer."""
    for worker in _WORKERS:
        worker.stop.detach()
        worker.control.close()


_WORKERS: weakref.WeakSet[Worker] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_workers)
