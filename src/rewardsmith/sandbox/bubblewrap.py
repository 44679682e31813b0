"""A long-lived bubblewrap jail in which the worker is process 1, so that no program can signal it or outlive it."""

import os
import resource
import signal
from collections.abc import Sequence
from contextlib import suppress

from rewardsmith.sandbox import linux
from rewardsmith.sandbox.isolation import DEVICES, MAX_FILES, Isolation
from rewardsmith.sandbox.jobs import Limits, SandboxError

_NOBODY = 65534
_CLONE_NEWNS, _CLONE_NEWUSER = 0x00020000, 0x10000000
_MS_NOSUID, _MS_NODEV, _MNT_DETACH = 2, 4, 2
_SCRATCH = "/dev/shm"
_LINKS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}


class Bubblewrap(Isolation):
    name = "bubblewrap"
    namespaces: tuple[str, ...] = ("pid", "ipc", "uts", "net")

    def __init__(self, folder: str, readable: Sequence[str], filters: tuple[bytes, bytes]) -> None:
        # multiprocessing keeps its locks in /dev/shm, so that serves as the scratch folder and shares its cap.
        super().__init__(_SCRATCH, readable, filters)

    def launcher(self) -> list[str]:
        import shutil  # Not in the worker, whose forks would pay for its compression libraries.

        if not (bwrap := shutil.which("bwrap")):
            raise SandboxError("bwrap is not on the PATH")
        words = [bwrap, "--as-pid-1", *(f"--unshare-{name}" for name in self.namespaces), "--cap-drop", "ALL"]
        if _is_root_with_other_users():
            # No process limit binds root. The mounts come first, since Python may be in a folder that only root opens.
            words += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
        else:
            words += ["--unshare-user", "--uid", str(_NOBODY), "--gid", str(_NOBODY)]
        for option, paths in (("--ro-bind", self.readable), ("--dev-bind", DEVICES)):
            for path in paths:
                words += ["--dir", os.path.dirname(path), option, path, path]
        for name, descriptor in _LINKS.items():
            words += ["--symlink", f"/proc/self/fd{descriptor}", f"/dev/{name}"]
        return [*words, "--proc", "/proc", "--dir", _SCRATCH, "--remount-ro", "/", "--chdir", "/"]

    def enter(self) -> None:
        if os.getpid() != 1:
            raise SandboxError("the worker is not in a process namespace of its own")
        if os.getuid() == 0:
            os.setgroups([])
            os.setgid(_NOBODY)
            os.setuid(_NOBODY)
            linux.prctl(linux.PR_SET_DUMPABLE, 1)
        # In a user namespace of its own the worker may mount, and the process limit counts only its jobs.
        linux.call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        same_id = f"{_NOBODY} {_NOBODY} 1"
        for name, text in (("setgroups", "deny"), ("uid_map", same_id), ("gid_map", same_id)):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
        linux.prctl(linux.PR_SET_DUMPABLE, 0)
        linux.load_filter(self.worker_filter)

    def leave(self) -> None:
        """All of it ends with process 1."""

    def prepare_scratch(self, size: int) -> None:
        options = f"size={size},nr_inodes={MAX_FILES + 1}".encode()
        linux.call("mount", b"tmpfs", self.folder.encode(), b"tmpfs", _MS_NOSUID | _MS_NODEV, options)

    def clear_scratch(self) -> None:
        linux.call("umount2", self.folder.encode(), _MNT_DETACH)

    def overfills_scratch(self, size: int, pids: Sequence[int]) -> bool:
        return False

    def confine(self, limits: Limits) -> None:
        with_worker = limits.processes + 1
        resource.setrlimit(resource.RLIMIT_NPROC, (with_worker, with_worker))
        linux.prctl(linux.PR_SET_DUMPABLE, 1)  # The worker must be able to measure it.
        linux.drop_capabilities()

    def processes(self, job_pid: int) -> list[int]:
        return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]

    def kill_all(self, job_pid: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)  # Everything in this namespace but the caller; `enter` checked that.


class BubblewrapOnHostNetwork(Bubblewrap):
    """Many clusters forbid network namespaces. seccomp still refuses every socket."""

    namespaces = ("pid", "ipc", "uts")


def _is_root_with_other_users() -> bool:
    """The root of a rootless container may be the only user there, and is an ordinary one to the kernel."""
    with open("/proc/self/uid_map") as ranges:
        return os.geteuid() == 0 and sum(int(line.split()[2]) for line in ranges) > _NOBODY
