"""The interface of every sandbox: a `Sandbox` runs a `Job` under `Limits`, and returns an `Outcome`."""

from collections.abc import Hashable, Mapping
from typing import Literal, NamedTuple, Protocol

MB = 1 << 20
Breach = Literal["time", "memory", "output", "scratch", "processes"]


class SandboxError(Exception):
    """The sandbox gave no outcome."""


class WorkerLostError(SandboxError):
    """A worker failed after it had accepted the job, so the program may be to blame."""


class Limits(NamedTuple):
    """What a job may use, with all of its processes counted together. Sizes are in bytes."""

    cpu_s: float = 5.0
    memory: int = 1024 * MB
    output: int = 16 * MB
    scratch: int = 64 * MB
    processes: int = 64
    """Threads count too."""
    per_request: bool = False
    """The job is a session. Each request may run and sleep for `cpu_s`, and is then interrupted with SIGINT."""

    @property
    def wall_s(self) -> float:
        """The seconds that a job may run and sleep. Waiting for a free core, or for a busy partner, does not count."""
        return self.cpu_s if self.per_request else 2 * self.cpu_s + 1


class Runtime(NamedTuple):
    """What a job needs from its worker. Jobs with equal runtimes share workers."""

    modules: tuple[str, ...] = ()
    """The worker imports these once, before any fork."""
    readable: tuple[str, ...] = ()
    """The job may read these paths, besides the system's libraries and Python's. Nothing in them is hidden."""
    spawns: bool = False
    """True for a trusted tool that must start processes on every back end, such as a compiler."""


class Job(NamedTuple):
    """One run of a command, with its files, its input and its limits."""

    command: tuple[str, ...]
    """`python FILE` and `python -m MODULE`, which calls the module's `main`, run in the warm interpreter."""
    files: Mapping[str, bytes] = {}
    """These are written to the scratch folder, where the command runs."""
    stdin: bytes = b""
    limits: Limits = Limits()
    runtime: Runtime = Runtime()
    collect: str | None = None
    """A file to bring back from the scratch folder."""
    has_channels: bool = False
    """In `Sandbox.converse`, the job finds its pipes at `channel_paths`. Otherwise they are its stdin and stdout."""


FIRST_CHANNEL = 4
"""The descriptor at which a job with channels finds its first pipe."""
MAX_PARTNERS = 32
PAUSE, RESUME, END = b"pause", b"resume", b"end"
"""What a session tells its worker to do with the job."""


def channel_paths(partners: int) -> tuple[str, ...]:
    """Return the paths of a job's pipes: for each partner, the pipe from it and then the pipe to it."""
    return tuple(f"/dev/fd/{FIRST_CHANNEL + number}" for number in range(2 * partners))


class Outcome(NamedTuple):
    """How a job ended, and what it wrote."""

    exit_code: int
    """It is negative if a signal ended the job."""
    breach: Breach | None
    """The limit that the job exceeded, if any."""
    stdout: bytes
    stderr: str
    """Only the end is kept, if it is long."""
    collected: bytes
    """The content of the file that `Job.collect` names."""
    cpu_s: float
    asleep_s: float = 0.0

    @property
    def spent_s(self) -> float:
        """The time for which the job held its worker, without its waits for a core."""
        return self.cpu_s + self.asleep_s

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and self.breach is None

    @property
    def last_error(self) -> str:
        """The last line of stderr, which is where a Python traceback names its exception."""
        return self.stderr.strip().rpartition("\n")[2]


class Sandbox(Hashable, Protocol):
    """A back end that runs jobs. Its methods may be called from many threads, and raise SandboxError."""

    name: str
    is_local: bool
    """Only a local sandbox has this machine's files, and supports `converse`."""
    usual_workers: int
    """This many jobs run at once, unless the recipe sets `workers`."""
    usual_memory: int
    """A job gets this many bytes, unless the recipe or the problem sets a limit."""

    def admit(self, limits: Limits, upload: int, download: int) -> None:
        """Raise SandboxError unless a job with these limits, and this many bytes of input and output, can run."""

    def run(self, job: Job) -> Outcome: ...

    def converse(self, first: Job, *partners: Job) -> list[Outcome]:
        """Run jobs side by side, isolated from each other, with a pair of pipes between the first and each partner."""
