"""What the `accelerate launch` above this process was asked for, and how to outlast it."""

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

import psutil
import yaml

stopping = threading.Event()
"""Set once this process has been asked to save and stop."""


def stop_signals() -> list[signal.Signals]:
    """The signals that ask a run to save and stop. Under `nohup`, a hang-up is none."""
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, *hang_up]


@dataclass(frozen=True)
class Launcher:
    processes: int | None
    was_given_threads: bool
    """If not, it has set OMP_NUM_THREADS to 1."""


@cache
def find_launcher() -> Launcher | None:
    if "ACCELERATE_MIXED_PRECISION" not in os.environ:
        return None
    try:
        parent = psutil.Process(os.getppid())
        words, environment = parent.cmdline(), parent.environ()
    except psutil.Error:
        return None
    if not any(Path(word).name.startswith("accelerate") for word in words[:4]):
        return None
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--num_processes", "--num-processes", type=int)
    parser.add_argument("--config_file", "--config-file", type=Path)
    asked = parser.parse_known_args(words)[0]
    config = yaml.safe_load(asked.config_file.read_bytes()) if asked.config_file else {}
    return Launcher(asked.num_processes or config.get("num_processes"), "OMP_NUM_THREADS" in environment)


@contextmanager
def outlasting_the_launcher() -> Iterator[None]:
    """Five seconds after Ctrl-C, `accelerate launch` kills a lone process and its descendants: too soon to save.

    So the block runs in an orphan, which is no descendant, and this process only stands in for it. Enter it before
    anything has started a thread.
    """
    if find_launcher() is None or "LOCAL_RANK" in os.environ:
        yield
        return
    (reports, report), (lifeline, held) = os.pipe(), os.pipe()
    if between := os.fork():
        os.waitpid(between, 0)
        os.close(report)
        _stand_in(reports)
    if os.fork():
        os._exit(0)
    os.close(held)
    os.write(report, b"%d\n" % os.getpid())
    threading.Thread(target=_follow_the_stand_in, args=[lifeline], daemon=True).start()
    code: object = 1
    try:
        yield
        code = 0
    except SystemExit as exit_:
        code = exit_.code or 0
        raise
    finally:
        with suppress(BrokenPipeError):
            os.write(report, b"%d\n" % (code if isinstance(code, int) else 1))


def _stand_in(reports: int) -> None:
    """Pass signals on, and end as the orphan does."""
    with open(reports) as lines:
        trainer = int(lines.readline())

        def pass_on(number: int, frame: object) -> None:
            with suppress(ProcessLookupError):
                os.kill(trainer, signal.SIGTERM if number == signal.SIGINT else number)

        for number in stop_signals():
            signal.signal(number, pass_on)
        os._exit(int(lines.read() or 1))


def _follow_the_stand_in(lifeline: int) -> None:
    os.read(lifeline, 1)
    if not stopping.is_set():
        os.kill(os.getpid(), signal.SIGKILL)
    os.dup2(1, 2)  # The launcher was what read our stderr.
    with suppress(OSError):
        print(f"Process {os.getpid()} is still finishing its step, and will then save.", file=sys.stderr, flush=True)
