"""Run symbolic comparisons in processes that can be killed, since an answer such as 7^{7^{7^7}} never finishes.

They are plain subprocesses. A fork would copy the trainer and its CUDA state, and multiprocessing's spawn would run
the user's main script again in each worker.
"""

import atexit
import json
import os
import queue
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

from rewardsmith.cores import core_share

WORKER_PROGRAM = ("-m", "rewardsmith.answers.symbolic")

Question = tuple[str, str | None]
"""A gold and an answer. With None for the answer, the question is whether the gold can be read."""


class WorkersDownError(Exception):
    """A worker cannot start, which is never the fault of an answer."""


class Worker:
    """One process, started when it is first needed and again after it dies."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[str] | None = None
        atexit.register(self.stop)

    def ask(self, question: Question, seconds: float) -> bool | None:
        """Return the worker's reply, or None if the question passed its deadline or crashed two fresh workers."""
        for _ in range(3):
            process = self.process or self._start()
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                print(json.dumps([*question, seconds]), file=process.stdin, flush=True)
            if reply := process.stdout.readline():
                return bool(json.loads(reply))
            timed_out = process.wait() == -signal.SIGPROF
            self.stop()
            if timed_out:
                break
        return None

    def stop(self) -> None:
        process, self.process = self.process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()

    def _start(self) -> subprocess.Popen[str]:
        # -P keeps a user's own numbers.py or random.py in the working folder from shadowing the standard library.
        command = [sys.executable, "-P", *WORKER_PROGRAM]
        try:
            # Its own session keeps Ctrl-C away from it, so that the step under way is still graded.
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
            )
        except OSError as error:
            raise WorkersDownError(f"a math worker could not start: {error}") from error
        assert self.process.stdout
        if self.process.stdout.readline().strip() != "true":
            self.stop()
            raise WorkersDownError("a math worker failed its self-test; its error is on stderr")
        return self.process


class WorkerPool:
    """A fixed number of workers that answer questions in parallel."""

    def __init__(self, size: int) -> None:
        self.workers = [Worker() for _ in range(size)]
        # Last in, first out: a light load keeps to one warm worker, and the others never start.
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self.workers:
            self._idle.put(worker)

    def ask(self, questions: Sequence[Question], seconds: float) -> list[bool | None]:
        def ask_one(question: Question) -> bool | None:
            worker = self._idle.get()
            try:
                return worker.ask(question, seconds)
            finally:
                self._idle.put(worker)

        with ThreadPoolExecutor(len(self.workers)) as threads:
            return list(threads.map(ask_one, questions))


def ask(questions: Sequence[Question], seconds: float) -> dict[Question, bool | None]:
    distinct = list(dict.fromkeys(questions))
    return dict(zip(distinct, shared_pool().ask(distinct, seconds), strict=True)) if distinct else {}


def shared_pool() -> WorkerPool:
    return _pool_of(os.getpid())


@cache
def _pool_of(pid: int) -> WorkerPool:
    """Keep one pool per process, because a forked child must not use its parent's pipes."""
    return WorkerPool(min(8, core_share()))
