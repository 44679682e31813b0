"""Runs one job on a remote machine: `python3 driver.py [--own-user]`, beside a job.json. It prints the outcome.

This file is sent there, so it uses only the standard library of Python 3.7.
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

_LOOK_EVERY_S = 0.01
_FAIR_SHARE = 0.8
_STDERR_KEPT = 4096
_SPARE_ADDRESS_SPACE = 2 << 30


def pack(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, 1)).decode()


def unpack(text: str, most: int = 0) -> bytes:
    return zlib.decompressobj().decompress(base64.b64decode(text), most)


def main() -> None:
    with open("job.json") as file:
        job = json.load(file)
    os.unlink("job.json")
    # On a machine that serves many jobs, each gets a user of its own, by which all that it leaves can be found.
    user = random.randrange(1 << 20, 1 << 30) if "--own-user" in sys.argv and os.getuid() == 0 else None
    folder = tempfile.mkdtemp(dir=None if user else ".")
    try:
        print(json.dumps(_run(job, os.path.abspath(folder), user)))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        if user:
            subprocess.call(
                ["find", "/tmp", "/var/tmp", "/dev/shm", "-uid", str(user), "-delete"], stderr=subprocess.DEVNULL
            )


def _run(job: dict[str, Any], folder: str, user: int | None) -> dict[str, Any]:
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
        code, breach, cpu_s, was_held_up = _supervise(job, folder, user, [stdin, stdout, stderr])
        if code == -signal.SIGXFSZ or os.fstat(stdout.fileno()).st_size > job["output"]:
            breach = "output"
        stdout.seek(0)
        stderr.seek(max(0, os.fstat(stderr.fileno()).st_size - _STDERR_KEPT))
        return {
            "exit_code": code,
            "breach": breach,
            "stdout": pack(b"" if breach else stdout.read()),
            "stderr": stderr.read().decode(errors="replace"),
            "collected": pack(_plain_file(os.path.join(folder, job["collect"])) if job["collect"] else b""),
            "cpu_s": cpu_s,
            "was_held_up": was_held_up,
        }


def _supervise(
    job: dict[str, Any], folder: str, user: int | None, stdio: list[IO[bytes]]
) -> tuple[int, str | None, float, bool]:
    """Return the exit code, the breach, the CPU time, and whether time ran out while the job waited for a core."""
    command = [sys.executable if job["command"][0] == "python" else job["command"][0], *job["command"][1:]]
    environment = {**job["environment"], "PATH": os.environ.get("PATH", os.defpath), "HOME": folder, "TMPDIR": folder}
    memory, start = job["memory"] + int(_stat("self")[21]) * resource.getpagesize(), time.monotonic()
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
    spent: dict[str, float] = {}
    most_resident, late, asleep_s, looked = 0, False, 0.0, start
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        late = time.monotonic() - start > job["wall_s"]
        if late or most_resident > memory or sum(spent.values()) > job["cpu_s"]:
            break
        time.sleep(_LOOK_EVERY_S)
        session, before, looked = _session(pid), looked, time.monotonic()
        asleep_s += 0 if any(each[0] == b"R" for each in session.values()) else looked - before
        spent.update(
            {name: (int(each[11]) + int(each[12])) / os.sysconf("SC_CLK_TCK") for name, each in session.items()}
        )
        most_resident = max(most_resident, sum(int(each[21]) for each in session.values()) * resource.getpagesize())
    _kill_all(pid, user)
    _, status, usage = os.wait4(pid, 0)
    cpu_s = usage.ru_utime + usage.ru_stime
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    if max(most_resident, usage.ru_maxrss * 1024) > memory:
        return code, "memory", cpu_s, False
    used_s = max(cpu_s, sum(spent.values()))
    was_held_up = late and used_s <= job["cpu_s"] and used_s + asleep_s < _FAIR_SHARE * job["wall_s"]
    return code, "time" if late or used_s > job["cpu_s"] else None, cpu_s, was_held_up


def _confine(job: dict[str, Any], folder: str, user: int | None) -> None:
    os.setsid()
    os.chdir(folder)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    limits = {
        resource.RLIMIT_CPU: math.ceil(job["cpu_s"]) + 1,
        resource.RLIMIT_AS: job["memory"] + _SPARE_ADDRESS_SPACE,
        resource.RLIMIT_FSIZE: max(job["output"], job["scratch"]) + 1,
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_STACK: job["memory"],
        **({resource.RLIMIT_NPROC: job["processes"]} if user else {}),
    }
    for kind, most in limits.items():
        ceiling = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if ceiling < 0 else min(most, ceiling),) * 2)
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


def _session(leader: int) -> dict[str, list[bytes]]:
    """The job's processes, but for one that has started a session of its own."""
    later = {name: _stat(name) for name in os.listdir("/proc") if name.isdigit() and int(name) >= leader}
    return {name: fields for name, fields in later.items() if fields and int(fields[3]) == leader}


def _stat(pid: str) -> list[bytes]:
    """/proc/PID/stat after the name: 0 is the state, 3 the session, 11 and 12 CPU time, and 21 resident pages."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()
    return []


def _plain_file(path: str) -> bytes:
    if os.path.islink(path) or not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read()


if __name__ == "__main__":
    main()
