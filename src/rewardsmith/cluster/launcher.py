"""Inspect the `accelerate launch` that started this process, and outlive it when a checkpoint must be saved."""

import argparse
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NoReturn

import psutil
import yaml

stopping = threading.Event()
"""Set once this process has been asked to save and stop."""


def stop_signals() -> list[signal.Signals]:
    """Return the signals that ask a run to save and stop. Under `nohup`, a hang-up is not one of them."""
    signals = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals


@dataclass(frozen=True)
class Launcher:
    """What the user asked of `accelerate launch`."""

    processes: int | None
    was_given_threads: bool
    """Whether the user set OMP_NUM_THREADS. If not, the launcher has set it to 1."""


@cache
def find_launcher() -> Launcher | None:
    """Return None unless this process's parent is `accelerate launch`."""
    if "ACCELERATE_MIXED_PRECISION" not in os.environ:
        return None
    try:
        parent = psutil.Process(os.getppid())
        words = parent.cmdline()
        environment = parent.environ()
    except psutil.Error:
        return None
    if not any(Path(word).name.startswith("accelerate") for word in words[:4]):
        return None
    return Launcher(_requested_processes(words), "OMP_NUM_THREADS" in environment)


def _requested_processes(words: list[str]) -> int | None:
    """Return `num_processes` from the launcher's command line, or else from the config file that it names."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--num_processes", "--num-processes", type=int)
    parser.add_argument("--config_file", "--config-file", type=Path)
    arguments, _ = parser.parse_known_args(words)
    config = {}
    if arguments.config_file:
        config = yaml.safe_load(arguments.config_file.read_bytes())
    processes: int | None = arguments.num_processes or config.get("num_processes")
    return processes


@contextmanager
def outlasting_the_launcher() -> Iterator[None]:
    """Run the block in a process that `accelerate launch` cannot kill. Enter it before anything has started a thread.

    Five seconds after Ctrl-C, the launcher kills a lone process and its descendants, which is too soon to save. So the
    block runs in an orphan, which is no descendant, and this process only stands in for it.
    """
    if find_launcher() is None or "LOCAL_RANK" in os.environ:
        yield
        return
    report_writer = _continue_as_an_orphan()
    code = 1
    try:
        yield
        code = 0
    except SystemExit as exit_:
        code = _exit_code(exit_)
        raise
    finally:
        with suppress(BrokenPipeError):
            os.write(report_writer, b"%d\n" % code)


def _continue_as_an_orphan() -> int:
    """Fork twice, and return only in the grandchild, with the pipe to which it must write its exit code."""
    report_reader, report_writer = os.pipe()
    # Nothing is written to this pipe. It closes when the stand-in ends.
    lifeline_reader, lifeline_writer = os.pipe()
    child = os.fork()
    if child:
        os.waitpid(child, 0)
        os.close(report_writer)
        _stand_in(report_reader)
    if os.fork():
        os._exit(0)
    os.close(lifeline_writer)
    os.write(report_writer, b"%d\n" % os.getpid())
    threading.Thread(target=_follow_the_stand_in, args=[lifeline_reader], daemon=True).start()
    return report_writer


def _exit_code(exit_: SystemExit) -> int:
    code = exit_.code or 0
    return code if isinstance(code, int) else 1


def _stand_in(report_reader: int) -> NoReturn:
    """Pass signals on to the orphan, and exit as it does. It reports its process id, and later its exit code."""
    with open(report_reader) as reports:
        orphan = int(reports.readline())

        def pass_on(number: int, frame: object) -> None:
            if number == signal.SIGINT:
                number = signal.SIGTERM
            with suppress(ProcessLookupError):
                os.kill(orphan, number)

        for number in stop_signals():
            signal.signal(number, pass_on)
        os._exit(int(reports.read() or 1))


def _follow_the_stand_in(lifeline_reader: int) -> None:
    """Kill this orphan when the stand-in ends, unless the orphan has been asked to save and stop."""
    os.read(lifeline_reader, 1)
    if not stopping.is_set():
        os.kill(os.getpid(), signal.SIGKILL)
    os.dup2(1, 2)  # The launcher was what read our stderr.
    with suppress(OSError):
        print(f"Process {os.getpid()} is still finishing its step, and will then save.", file=sys.stderr, flush=True)
