"""What a running job has used, read from /proc. The kernel's own limits hold per process, and are only a backstop."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rewardsmith.sandbox.isolation import Isolation
from rewardsmith.sandbox.jobs import Breach, Limits

LOOK_EVERY_S = 0.02
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
# Positions in /proc/PID/stat, counted from the field after the name.
_STATE, _CPU_TIMES, _THREADS, _ADDRESS_SPACE, _RESIDENT = 0, slice(11, 15), 17, 20, 21


class Usage(NamedTuple):
    cpu_s: float
    """With that of the children which they have waited for."""
    own_cpu_s: dict[int, float]
    memory: int
    address_space: int
    threads: int
    runnable: bool
    """Whether any thread is on a core, or waiting for one."""


class Meter:
    """Holds one job to its limits. `pulse` is a file that it shares with the meter of the job's partner."""

    def __init__(self, isolation: Isolation, limits: Limits, pulse: int | None = None) -> None:
        self.isolation, self.limits, self.pulse = isolation, limits, pulse
        self.cpu_s: dict[int, float] = {}
        self.asleep_s, self.beats = 0.0, 0

    def look(self, first: int) -> Breach | None:
        usage = measure(pids := self.isolation.processes(first))
        self.cpu_s |= usage.own_cpu_s  # A child that nobody waits for takes its time with it.
        cpu_s = max(usage.cpu_s, sum(self.cpu_s.values()))
        # Counted in looks and not by the clock, which runs on while a busy node or a scheduler holds the job up.
        self.asleep_s += 0 if self._anyone_works(usage.runnable) else LOOK_EVERY_S
        if cpu_s + self.asleep_s > self.limits.wall_s:
            return "time"
        if usage.threads > self.limits.processes:
            return "processes"
        may_share = len(pids) > 1 and usage.memory > self.limits.memory
        return self.breach(cpu_s, _unshared_memory(pids) if may_share else usage.memory, pids)

    def breach(self, cpu_s: float, memory: int, pids: Sequence[int]) -> Breach | None:
        if memory > self.limits.memory:
            return "memory"
        if cpu_s > self.limits.cpu_s:
            return "time"
        return "scratch" if self.isolation.overfills_scratch(self.limits.scratch, pids) else None

    def _anyone_works(self, runnable: bool) -> bool:
        if self.pulse is None:
            return runnable
        os.write(self.pulse, b"." * runnable)
        before, self.beats = self.beats, os.fstat(self.pulse).st_size
        return self.beats > before


def measure(pids: Sequence[int]) -> Usage:
    ticks = memory = address_space = threads = 0
    runnable, own = False, {}
    for pid in pids:
        with suppress(OSError, IndexError):  # It has just ended.
            fields = _stat(f"/proc/{pid}")
            times = list(map(int, fields[_CPU_TIMES]))
            ticks, own[pid] = ticks + sum(times), sum(times[:2]) / _TICKS_PER_S
            threads += int(fields[_THREADS])
            address_space += int(fields[_ADDRESS_SPACE])
            tasks = [f"/proc/{pid}/task/{task}" for task in os.listdir(f"/proc/{pid}/task")]
            # A first thread that has ended shows no memory, though the others go on.
            memory += int(_stat(tasks[-1])[_RESIDENT]) * _PAGE
            runnable = runnable or any(_stat(task)[_STATE] == b"R" for task in tasks)
    return Usage(ticks / _TICKS_PER_S, own, memory, address_space, threads, runnable)


def _unshared_memory(pids: Sequence[int]) -> int:
    """Counts a page that forks share once. It is too slow to ask on every look."""
    total = 0
    for pid in pids:
        with suppress(OSError):
            task = os.listdir(f"/proc/{pid}/task")[-1]
            with open(f"/proc/{pid}/task/{task}/smaps_rollup", "rb") as lines:
                total += sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(b"Pss:"))
    return total


def _stat(folder: str) -> list[bytes]:
    with open(f"{folder}/stat", "rb", buffering=0) as file:
        return file.read().rpartition(b")")[2].split()
