"""The base class of the local back ends: the hooks through which a worker confines, measures and ends its jobs."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress

from rewardsmith.sandbox import linux
from rewardsmith.sandbox.jobs import Limits

MAX_FILES = 1024
DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")


class Isolation:
    """One way to keep a job away from the rest of the machine.

    The defaults give a job a scratch folder on the host, and restrict nothing. `launcher` is called in the trainer,
    `confine` in the job's process, and every other method in the worker.
    """

    name: str
    uses_seccomp = True
    """False if the filters are never loaded, so that libseccomp need not be installed."""

    def __init__(
        self, folder: str, readable: Sequence[str], hidden: Sequence[str], filters: tuple[bytes, bytes]
    ) -> None:
        self.folder = folder
        self.readable = readable
        self.hidden = hidden
        """These lie inside readable folders, and may not be read."""
        self.worker_filter, self.job_filter = filters

    def launcher(self) -> list[str]:
        """Return the command and options that go in front of the worker's command."""
        return []

    def enter(self) -> None:
        """Set the worker up. It is called once, before the first job."""
        os.mkdir(self.folder, 0o700)

    def leave(self) -> None:
        """Remove what the worker has left on the host. It is called once, after the last job."""
        self.clear_scratch()
        os.rmdir(self.folder)

    def prepare_scratch(self, size: int) -> None:
        """Make sure that a job can write `size` bytes, since a full disk would look like the job's fault."""
        disk = os.statvfs(self.folder)
        if disk.f_bavail * disk.f_frsize < size:
            raise OSError(f"{os.path.dirname(self.folder)} is nearly full; free some room, or set TMPDIR")

    def clear_scratch(self) -> None:
        try:
            for name in os.listdir(self.folder):
                os.unlink(f"{self.folder}/{name}")
        except OSError:
            # Unlike shutil, these cope with a folder that shuts out its owner, and with a thousand nested ones.
            os.spawnvp(os.P_WAIT, "chmod", ["chmod", "-R", "u+rwx", self.folder])
            exit_code = os.spawnvp(os.P_WAIT, "find", ["find", self.folder, "-mindepth", "1", "-delete"])
            if exit_code != 0:
                raise

    def overfills_scratch(self, size: int, pids: Sequence[int]) -> bool:
        """Tell whether the job has written too many bytes or files. A host's folder has no quota, so it is measured."""
        used_bytes = 0
        try:
            for file_count, status in enumerate(self._scratch_files(pids), start=1):
                used_bytes += status.st_size
                if used_bytes > size or file_count > MAX_FILES:
                    return True
        except OSError:  # A folder that is closed to us, or too deep to name, could hide any amount.
            return True
        return False

    def _scratch_files(self, pids: Sequence[int]) -> Iterator[os.stat_result]:
        """Yield the status of everything in the scratch folder, and of the deleted files that the job holds open."""
        folders = [self.folder]
        while folders:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    yield entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
        for pid in pids:
            with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
                for entry in entries:
                    target = os.readlink(entry)
                    if target.startswith(self.folder) and target.endswith(" (deleted)"):
                        yield entry.stat()

    def confine(self, limits: Limits) -> None:
        """Restrict the calling process, which is about to run a job. By default it only dies with its worker."""
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)

    def processes(self, job_pid: int) -> list[int]:
        """Return the processes that count toward the limits of the job whose first process is `job_pid`."""
        return [job_pid]

    def signal_all(self, job_pid: int, number: int) -> None:
        """Send a signal to the job's first process and those that it started."""
        for kill in (os.kill, os.killpg):
            with suppress(ProcessLookupError):
                kill(job_pid, number)
