"""The back end that isolates programs in Linux namespaces, with bubblewrap and seccomp."""

import os
import resource
from collections.abc import Sequence
from contextlib import suppress

from rewardsmith.sandbox import linux
from rewardsmith.sandbox.isolation import DEVICES, MAX_FILES, Isolation
from rewardsmith.sandbox.jobs import Limits, SandboxError

_NOBODY = 65534
_CLONE_NEWNS = 0x00020000
_CLONE_NEWUSER = 0x10000000
_MS_NOSUID = 2
_MS_NODEV = 4
_MNT_DETACH = 2
_SCRATCH = "/dev/shm"
_SYMLINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
}


class Bubblewrap(Isolation):
    """The worker is process 1 of a long-lived jail, so that no program can signal it or outlive it."""

    name = "bubblewrap"
    namespaces: tuple[str, ...] = ("pid", "ipc", "uts", "net")

    def __init__(
        self, folder: str, readable: Sequence[str], hidden: Sequence[str], filters: tuple[bytes, bytes]
    ) -> None:
        # multiprocessing keeps its locks in /dev/shm, so that serves as the scratch folder and shares its cap.
        super().__init__(_SCRATCH, readable, hidden, filters)

    def launcher(self) -> list[str]:
        import shutil  # Not in the worker, whose forks would pay for its compression libraries.

        bwrap = shutil.which("bwrap")
        if not bwrap:
            raise SandboxError("bwrap is not on the PATH")
        command = [bwrap, "--as-pid-1"]
        command += [f"--unshare-{namespace}" for namespace in self.namespaces]
        command += ["--cap-drop", "ALL"]
        if _is_root_with_other_users():
            # No process limit binds root, so the worker changes user in `enter`. The mounts come first, since Python
            # may be in a folder that only root can open.
            command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
        else:
            command += ["--unshare-user", "--uid", str(_NOBODY), "--gid", str(_NOBODY)]
        for path in self.readable:
            command += ["--dir", os.path.dirname(path), "--ro-bind", path, path]
        for path in self.hidden:
            if os.path.isdir(path):
                command += ["--tmpfs", path, "--remount-ro", path]
            elif os.path.exists(path):
                command += ["--ro-bind", os.devnull, path]
        for device in DEVICES:
            command += ["--dir", os.path.dirname(device), "--dev-bind", device, device]
        for link, target in _SYMLINKS.items():
            command += ["--symlink", target, link]
        return [*command, "--proc", "/proc", "--dir", _SCRATCH, "--remount-ro", "/", "--chdir", "/"]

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
        """There is nothing to remove: the jail and its mounts end with process 1."""

    def prepare_scratch(self, size: int) -> None:
        options = f"size={size},nr_inodes={MAX_FILES + 1}".encode()
        linux.call("mount", b"tmpfs", self.folder.encode(), b"tmpfs", _MS_NOSUID | _MS_NODEV, options)

    def clear_scratch(self) -> None:
        linux.call("umount2", self.folder.encode(), _MNT_DETACH)

    def overfills_scratch(self, size: int, pids: Sequence[int]) -> bool:
        return False  # The kernel holds the tmpfs to its size.

    def confine(self, limits: Limits) -> None:
        with_worker = limits.processes + 1
        resource.setrlimit(resource.RLIMIT_NPROC, (with_worker, with_worker))
        linux.prctl(linux.PR_SET_DUMPABLE, 1)  # The worker must be able to measure it.
        linux.drop_capabilities()

    def processes(self, job_pid: int) -> list[int]:
        return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]

    def signal_all(self, job_pid: int, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(-1, number)  # Everything in this namespace but the caller; `enter` checked that.


class BubblewrapOnHostNetwork(Bubblewrap):
    """This variant serves the many clusters that forbid network namespaces. seccomp still refuses every socket."""

    namespaces = ("pid", "ipc", "uts")


def _is_root_with_other_users() -> bool:
    """Tell whether we are root, and can switch to the user `nobody`.

    The root of a rootless container may be the only user there, and is an ordinary one to the kernel.
    """
    with open("/proc/self/uid_map") as id_ranges:
        user_count = sum(int(line.split()[2]) for line in id_ranges)
    return os.geteuid() == 0 and user_count > _NOBODY
