"""Wrappers for the system calls that Python lacks, or that its builds for an old glibc, such as conda's, leave out."""

import ctypes
import os
import struct
from typing import Any

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
_CAPSET_HEADER = struct.pack("Ii", 0x20080522, 0)  # Version 3 of the interface, and the calling process.
_MFD_CLOEXEC = 1
_SIG_SETMASK = 2
LANDLOCK_RESTRICT_SELF = 446
OWN_PID = 0x7FEDCBA9
"""A placeholder in a seccomp filter, which `load_filter` replaces by the id of the calling process."""

_libc = ctypes.CDLL(None, use_errno=True)
# Looked up here, so that no fork pays for it.
_FUNCTIONS: dict[str, Any] = {
    name: getattr(_libc, name, None)
    for name in ("capset", "memfd_create", "mount", "prctl", "signalfd", "sigprocmask", "syscall", "umount2", "unshare")
}


class _Filter(ctypes.Structure):
    """The kernel's `struct sock_fprog`, whose length counts instructions of 8 bytes."""

    _fields_ = (("length", ctypes.c_ushort), ("program", ctypes.c_char_p))


def call(name: str, *arguments: object) -> int:
    """Call a C library function, and raise its error as `os` would."""
    c_arguments = [ctypes.c_long(argument) if type(argument) is int else argument for argument in arguments]
    result: int = _FUNCTIONS[name](*c_arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, int(value), 0, 0, 0)


def memory_file(content: bytes = b"") -> int:
    """Create a file in memory, and return its descriptor.

    Unlike a pipe, it never blocks and has a size, which fast readers of stdin ask for.
    """
    descriptor = call("memfd_create", b"sandbox", _MFD_CLOEXEC)
    os.pwrite(descriptor, content, 0)
    return descriptor


def signal_file(number: int) -> int:
    """Return a descriptor that is readable while this blocked signal is pending."""
    signal_set = (1 << (number - 1)).to_bytes(128, "little")  # A sigset_t has 1,024 bits.
    return call("signalfd", -1, signal_set, os.O_NONBLOCK)


def unblock_signals() -> None:
    call("sigprocmask", _SIG_SETMASK, bytes(128), None)


def drop_capabilities() -> None:
    call("capset", _CAPSET_HEADER, bytes(24))  # Two empty halves, each with three sets of 32 capabilities.


def load_filter(program: bytes) -> None:
    """Apply a compiled seccomp filter to this process, and to all that it starts."""
    program = program.replace(struct.pack("I", OWN_PID), struct.pack("I", os.getpid()))
    seccomp_filter = _Filter(len(program) // 8, program)
    call("prctl", PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.byref(seccomp_filter), 0, 0)
