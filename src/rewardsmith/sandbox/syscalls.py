"""The system calls that a program may make, compiled to seccomp filters. Any other fails with ENOSYS."""

import errno
import os
import signal
import socket
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache

from rewardsmith.sandbox.jobs import SandboxError
from rewardsmith.sandbox.linux import LANDLOCK_RESTRICT_SELF, OWN_PID, PR_SET_DUMPABLE, PR_SET_PDEATHSIG, PR_SET_SECCOMP

Rule = tuple[str | int, *tuple[tuple[int, int | None, int], ...]]
"""A system call's name or number, followed by conditions that must all hold.

A condition is (argument index, mask, value), and holds if the masked argument equals the value. With a mask of None,
it holds if the argument differs from the value.
"""

_INT = 0xFFFFFFFF
_CLONE_THREAD = 0x00010000
_CLONE_NAMESPACES = 0x7E020000
# F_SETOWN and the like are left out: they would signal another process.
_FCNTLS = range(8)  # F_DUPFD to F_SETLKW
_F_DUPFD_CLOEXEC = 1030
_IOCTLS = (0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)  # TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIO(N)CLEX
_PR_SET_NAME = 15
_PR_GET_NAME = 16
_SOCKET_TYPE_MASK = 0xF

_ALWAYS_ALLOWED = """
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek close close_range sendfile
    dup dup2 dup3 pipe pipe2 fsync fdatasync ftruncate fadvise64 flock sendto recvfrom getsockname shutdown
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat getdents64
    getcwd chdir fchdir umask mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat symlink
    symlinkat poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd2
    brk mmap munmap mremap mprotect madvise msync membarrier
    futex set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity getcpu
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack restart_syscall
    pause alarm setitimer getitimer nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    getpid getppid gettid getuid geteuid getgid getegid getresuid getresgid getgroups getpgrp getpriority
    getrlimit setrlimit getrusage getrandom uname sysinfo execve wait4 waitid exit exit_group
"""
_ONLY_IN_NAMESPACES = """
    setsid setpgid chmod fchmod fchmodat utimensat truncate fallocate listxattr llistxattr flistxattr getxattr
"""
"""These are harmless only where no other process, and no file of ours, can be named. The same goes for signals."""
_FOR_THE_WORKER = "recvmsg mount umount2 capset"
"""The worker needs these. A job inherits them, but has no capabilities to mount with."""


@cache
def compile_filters(spawns: bool) -> tuple[bytes, bytes]:
    """Return the worker's filter, which lists the allowed calls, and the job's, which refuses some of those.

    Loading the long first filter takes as long as a test, so a worker does it once and its jobs inherit it. The second
    is for back ends without namespaces, and lets a job start processes only if `spawns` is true.
    """
    try:
        import pyseccomp
    except (RuntimeError, OSError) as error:
        raise SandboxError(f"libseccomp cannot be loaded: {error}") from None

    def compile_filter(default_action: int, rule_action: int, rules: Iterable[Rule]) -> bytes:
        syscall_filter = pyseccomp.SyscallFilter(default_action)
        for name, *conditions in rules:
            # A call that this libseccomp does not know is newer than it, and glibc falls back from those.
            if isinstance(name, int) or pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) >= 0:
                comparisons = [comparison(*condition) for condition in conditions]
                syscall_filter.add_rule(rule_action, name, *comparisons)
        with tempfile.TemporaryFile() as file:
            syscall_filter.export_bpf(file)
            file.seek(0)
            return file.read()

    def comparison(index: int, mask: int | None, value: int) -> object:
        if mask is None:
            return pyseccomp.Arg(index, pyseccomp.NE, value)
        return pyseccomp.Arg(index, pyseccomp.MASKED_EQ, mask, value)

    worker_filter = compile_filter(pyseccomp.ERRNO(errno.ENOSYS), pyseccomp.ALLOW, _allowed())
    job_filter = compile_filter(pyseccomp.ALLOW, pyseccomp.ERRNO(errno.EPERM), _refused(spawns))
    return worker_filter, job_filter


def _allowed() -> Iterator[Rule]:
    for name in f"{_ALWAYS_ALLOWED} {_ONLY_IN_NAMESPACES} {_FOR_THE_WORKER} kill tgkill fork vfork".split():
        yield (name,)
    yield (LANDLOCK_RESTRICT_SELF,)
    yield "clone", (0, _CLONE_NAMESPACES, 0)
    yield from _one_of("fcntl", 1, [*_FCNTLS, _F_DUPFD_CLOEXEC])
    yield from _one_of("ioctl", 1, _IOCTLS)
    yield from _one_of("prctl", 0, [_PR_SET_NAME, _PR_GET_NAME, PR_SET_SECCOMP])
    # These take only the values with which a job can still be measured, and still dies with its worker.
    yield "prctl", (0, _INT, PR_SET_DUMPABLE), (1, _INT, 1)
    yield "prctl", (0, _INT, PR_SET_PDEATHSIG), (1, _INT, signal.SIGKILL.value)
    yield from _one_of("prlimit64", 0, [0])
    # asyncio and multiprocessing need a pair. A datagram pair could still send to a named socket.
    yield "socketpair", (0, _INT, socket.AF_UNIX), (1, _SOCKET_TYPE_MASK, socket.SOCK_STREAM)
    for name, flags_index in (("open", 1), ("openat", 2)):
        # Before its third version, Landlock lets a file that is opened for reading be truncated.
        yield name, (flags_index, os.O_TRUNC, 0)
        yield name, (flags_index, os.O_ACCMODE, os.O_WRONLY)
        yield name, (flags_index, os.O_ACCMODE, os.O_RDWR)


def _refused(spawns: bool) -> Iterator[Rule]:
    for name in _ONLY_IN_NAMESPACES.split():
        yield (name,)
    yield "kill", (0, None, OWN_PID)
    yield "tgkill", (0, None, OWN_PID)
    if not spawns:
        yield ("fork",)
        yield ("vfork",)
        yield "clone", (0, _CLONE_THREAD, 0)


def _one_of(name: str, argument_index: int, values: Iterable[int]) -> list[Rule]:
    """Return rules that match the call when this argument has one of the values."""
    return [(name, (argument_index, _INT, value)) for value in values]
