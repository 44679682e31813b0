"""Measure a running job's CPU time, memory and threads in /proc, and check them against its limits.

The kernel's resource limits apply to each process alone, so they serve only as a backstop.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rewardsmith.sandbox.isolation import Isolation
from rewardsmith.sandbox.jobs import Breach, Limits

POLL_INTERVAL_S = 0.02
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
# Positions in /proc/PID/stat, counted from the field after the name.
_STATE = 0
_CPU_TIMES = slice(11, 15)
_THREADS = 17
_ADDRESS_SPACE = 20
_RESIDENT_PAGES = 21


class Usage(NamedTuple):
    """What a set of processes is using at one moment. Sizes are in bytes."""

    cpu_s: float
    """The CPU time of the processes, and of the children that they have waited for."""
    cpu_s_by_pid: dict[int, float]
    """The CPU time of each process, without its children."""
    memory: int
    address_space: int
    threads: int
    runnable: bool
    """True if any thread is on a core, or is waiting for one."""


class Meter:
    """Checks one job against its limits.

    Jobs that talk to each other share a `heartbeat` file, to which each meter appends a byte while its job is runnable.
    A job that waits for a busy partner then does not count as asleep.
    """

    def __init__(self, isolation: Isolation, limits: Limits, heartbeat: int | None = None) -> None:
        self.isolation = isolation
        self.limits = limits
        self.heartbeat = heartbeat
        self.heartbeat_size = 0
        self.cpu_s_by_pid: dict[int, float] = {}
        self.asleep_s = 0.0
        self.uncounted_s = 0.0
        """The CPU time of a session's earlier requests."""

    def restart(self, job_pid: int) -> None:
        """Reset the CPU time and the sleep, so that a session's next request gets the whole time limit."""
        self.uncounted_s = self._cpu_s(measure(self.isolation.processes(job_pid)))
        self.asleep_s = 0.0

    def poll(self, job_pid: int) -> Breach | None:
        """Measure the running job, and return the limit that it has exceeded, if any. Call it every POLL_INTERVAL_S."""
        pids = self.isolation.processes(job_pid)
        usage = measure(pids)
        cpu_s = self._cpu_s(usage)
        if not self._job_or_partner_is_active(usage.runnable):
            # Sleep is counted in polls, since the clock runs on while a busy node or a scheduler holds the job up.
            self.asleep_s += POLL_INTERVAL_S
        if cpu_s - self.uncounted_s + self.asleep_s > self.limits.wall_s:
            return "time"
        if usage.threads > self.limits.processes:
            return "processes"
        memory = usage.memory
        if len(pids) > 1 and memory > self.limits.memory:
            memory = _proportional_memory(pids)
        return self.breach(cpu_s, memory, pids)

    def breach(self, cpu_s: float, memory: int, pids: Sequence[int]) -> Breach | None:
        """Return the limit that this CPU time, this memory or the scratch folder has exceeded, if any."""
        if memory > self.limits.memory:
            return "memory"
        if cpu_s - self.uncounted_s > self.limits.cpu_s:
            return "time"
        if self.isolation.overfills_scratch(self.limits.scratch, pids):
            return "scratch"
        return None

    def _cpu_s(self, usage: Usage) -> float:
        self.cpu_s_by_pid |= usage.cpu_s_by_pid  # /proc forgets the time of a child that nobody waits for.
        return max(usage.cpu_s, sum(self.cpu_s_by_pid.values()))

    def _job_or_partner_is_active(self, runnable: bool) -> bool:
        if self.heartbeat is None:
            return runnable
        if runnable:
            os.write(self.heartbeat, b".")
        previous_size = self.heartbeat_size
        self.heartbeat_size = os.fstat(self.heartbeat).st_size
        return self.heartbeat_size > previous_size


def measure(pids: Sequence[int]) -> Usage:
    ticks = memory = address_space = threads = 0
    cpu_s_by_pid = {}
    runnable = False
    for pid in pids:
        with suppress(OSError, IndexError):  # The process has just ended.
            fields = _stat(f"/proc/{pid}")
            times = list(map(int, fields[_CPU_TIMES]))  # Its user and system time, and then its children's.
            ticks += sum(times)
            cpu_s_by_pid[pid] = sum(times[:2]) / _TICKS_PER_S
            threads += int(fields[_THREADS])
            address_space += int(fields[_ADDRESS_SPACE])
            tasks = [f"/proc/{pid}/task/{task}" for task in os.listdir(f"/proc/{pid}/task")]
            # A first thread that has ended shows no memory, though the others go on.
            memory += int(_stat(tasks[-1])[_RESIDENT_PAGES]) * _PAGE_SIZE
            runnable = runnable or any(_stat(task)[_STATE] == b"R" for task in tasks)
    return Usage(ticks / _TICKS_PER_S, cpu_s_by_pid, memory, address_space, threads, runnable)


def _proportional_memory(pids: Sequence[int]) -> int:
    """Add up the processes' memory, counting a page that they share only once. This is too slow for every poll."""
    total = 0
    for pid in pids:
        with suppress(OSError):
            task = os.listdir(f"/proc/{pid}/task")[-1]
            with open(f"/proc/{pid}/task/{task}/smaps_rollup", "rb") as lines:
                total += sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(b"Pss:"))
    return total


def _stat(folder: str) -> list[bytes]:
    """Return the fields of a `stat` file that follow the process's name, which may itself hold spaces and brackets."""
    with open(f"{folder}/stat", "rb", buffering=0) as file:
        return file.read().rpartition(b")")[2].split()
