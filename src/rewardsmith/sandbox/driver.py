"""Run one job on a remote machine and print its outcome: `python3 driver.py [--own-user]`, beside a job.json.

This file is sent there as text, so it uses only the standard library of Python 3.7.
"""

from __future__ import annotations

import base64
import json
import math
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import suppress
from typing import IO, Any

_POLL_INTERVAL_S = 0.01
_FAIR_SHARE = 0.8
"""A job that ran or slept for less than this share of its wall time spent the rest waiting for a core."""
_STDERR_KEPT = 4096
_SPARE_ADDRESS_SPACE = 2 << 30
# Positions in /proc/PID/stat, counted from the field after the name.
_STATE = 0
_SESSION = 3
_USER_TICKS = 11
_SYSTEM_TICKS = 12
_RESIDENT_PAGES = 21


def pack(content: bytes) -> str:
    """Compress bytes into text that JSON can hold."""
    return base64.b64encode(zlib.compress(content, 1)).decode()


def unpack(text: str, max_bytes: int = 0) -> bytes:
    """Reverse `pack`. The result is cut at `max_bytes`, unless that is 0."""
    return zlib.decompressobj().decompress(base64.b64decode(text), max_bytes)


def main() -> None:
    with open("job.json") as file:
        job = json.load(file)
    os.unlink("job.json")
    if "--own-user" in sys.argv and os.getuid() == 0:
        # On a machine that serves many jobs, each gets a new user, by which all that it leaves can be found.
        user = random.randrange(1 << 20, 1 << 30)
        folder = tempfile.mkdtemp()
    else:
        user = None
        folder = tempfile.mkdtemp(dir=".")
    try:
        print(json.dumps(_run(job, os.path.abspath(folder), user)))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        if user:
            delete_leftovers = ["find", "/tmp", "/var/tmp", "/dev/shm", "-uid", str(user), "-delete"]
            subprocess.call(delete_leftovers, stderr=subprocess.DEVNULL)


def _run(job: dict[str, Any], folder: str, user: int | None) -> dict[str, Any]:
    """Write the job's files to `folder`, run it there, and return the reply."""
    for name in list(job["files"]):
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(unpack(job["files"].pop(name)))
        os.chmod(path, 0o755)
    if user:
        os.chown(folder, user, user)
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        stdin.write(unpack(job.pop("stdin")))
        stdin.seek(0)
        exit_code, breach, cpu_s, asleep_s, was_held_up = _supervise(job, folder, user, [stdin, stdout, stderr])
        if exit_code == -signal.SIGXFSZ or os.fstat(stdout.fileno()).st_size > job["output"]:
            breach = "output"
        stdout.seek(0)
        stderr.seek(max(0, os.fstat(stderr.fileno()).st_size - _STDERR_KEPT))
        return {
            "exit_code": exit_code,
            "breach": breach,
            "stdout": pack(b"" if breach else stdout.read()),
            "stderr": stderr.read().decode(errors="replace"),
            "collected": pack(_collect(folder, job["collect"])),
            "cpu_s": cpu_s,
            "asleep_s": asleep_s,
            "was_held_up": was_held_up,
        }


def _supervise(
    job: dict[str, Any], folder: str, user: int | None, stdio: list[IO[bytes]]
) -> tuple[int, str | None, float, float, bool]:
    """Run the job until it ends or exceeds a limit.

    Return the exit code, the breach, the CPU time, the time asleep, and whether time ran out in a wait for a core.
    """
    # A fork starts with the driver's memory. Python needs as much again, and any other program sheds it.
    inherited = _resident_bytes(_stat("self"))
    if job["command"][0] == "python":
        memory_limit = job["memory"] + inherited
    else:
        memory_limit = max(job["memory"], inherited + (1 << 20))
    started = time.monotonic()
    pid = _start(job, folder, user, stdio)

    cpu_s_by_pid: dict[str, float] = {}
    peak_memory = 0
    asleep_s = 0.0
    timed_out = False
    last_poll = started
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        timed_out = time.monotonic() - started > job["wall_s"]
        if timed_out or peak_memory > memory_limit or sum(cpu_s_by_pid.values()) > job["cpu_s"]:
            break
        time.sleep(_POLL_INTERVAL_S)
        processes = _session_processes(pid)
        now = time.monotonic()
        if not any(fields[_STATE] == b"R" for fields in processes.values()):
            asleep_s += now - last_poll
        last_poll = now
        for process, fields in processes.items():
            cpu_s_by_pid[process] = _cpu_seconds(fields)
        peak_memory = max(peak_memory, sum(map(_resident_bytes, processes.values())))

    _kill_all(pid, user)
    _, status, usage = os.wait4(pid, 0)
    cpu_s = usage.ru_utime + usage.ru_stime
    exit_code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    if max(peak_memory, usage.ru_maxrss * 1024) > memory_limit:
        return exit_code, "memory", cpu_s, asleep_s, False
    used_s = max(cpu_s, sum(cpu_s_by_pid.values()))
    if used_s > job["cpu_s"]:
        return exit_code, "time", cpu_s, asleep_s, False
    if timed_out:
        was_held_up = used_s + asleep_s < _FAIR_SHARE * job["wall_s"]
        return exit_code, "time", cpu_s, asleep_s, was_held_up
    return exit_code, None, cpu_s, asleep_s, False


def _start(job: dict[str, Any], folder: str, user: int | None, stdio: list[IO[bytes]]) -> int:
    """Start the job's command under its limits, and return the process id."""
    command = list(job["command"])
    if command[0] == "python":
        command[0] = sys.executable
    environment = {**job["environment"], "PATH": os.environ.get("PATH", os.defpath), "HOME": folder, "TMPDIR": folder}
    pid = os.fork()
    if pid == 0:
        try:
            for number, stream in enumerate(stdio):
                os.dup2(stream.fileno(), number)
            _confine(job, folder, user)
            os.execvpe(command[0], command, environment)
        except OSError as error:
            os.write(2, f"error: {command[0]}: {error}".encode())
        finally:
            os._exit(127)
    return pid


def _confine(job: dict[str, Any], folder: str, user: int | None) -> None:
    """Give the calling process a new session, the job's resource limits and the job's user."""
    os.setsid()
    os.chdir(folder)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    limits = {
        resource.RLIMIT_CPU: math.ceil(job["cpu_s"]) + 1,
        resource.RLIMIT_AS: job["memory"] + _SPARE_ADDRESS_SPACE,
        resource.RLIMIT_FSIZE: max(job["output"], job["scratch"]) + 1,
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_STACK: job["memory"],
    }
    if user:
        limits[resource.RLIMIT_NPROC] = job["processes"]
    for kind, limit in limits.items():
        _, hard_limit = resource.getrlimit(kind)
        if hard_limit >= 0:  # A negative one means unlimited.
            limit = min(limit, hard_limit)
        resource.setrlimit(kind, (limit, limit))
    if user:
        _become(user)


def _become(user: int) -> None:
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)


def _kill_all(pid: int, user: int | None) -> None:
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    if user:
        killer = os.fork()
        if killer == 0:
            try:
                _become(user)
                os.kill(-1, signal.SIGKILL)  # All that this user may signal, which is only what the job started.
            finally:
                os._exit(0)
        os.waitpid(killer, 0)


def _session_processes(leader: int) -> dict[str, list[bytes]]:
    """Return the `_stat` fields of the job's processes by id. This misses one that has started a new session."""
    processes = {}
    for name in os.listdir("/proc"):
        if name.isdigit() and int(name) >= leader:
            fields = _stat(name)
            if fields and int(fields[_SESSION]) == leader:
                processes[name] = fields
    return processes


def _stat(pid: str) -> list[bytes]:
    """Return the fields of /proc/PID/stat that follow the name, or none if the process has ended."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()
    return []


def _cpu_seconds(fields: list[bytes]) -> float:
    return (int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])) / os.sysconf("SC_CLK_TCK")


def _resident_bytes(fields: list[bytes]) -> int:
    return int(fields[_RESIDENT_PAGES]) * resource.getpagesize()


def _collect(folder: str, name: str | None) -> bytes:
    """Read the file that the job should bring back. Anything but a regular file counts as empty."""
    if not name:
        return b""
    path = os.path.join(folder, name)
    if os.path.islink(path) or not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read()


if __name__ == "__main__":
    main()
