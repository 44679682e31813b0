"""Stop at a step's end, with a checkpoint, when any rank is signalled or the supervisor leaves its stop file."""

import logging
import os
import signal
import threading
import time
from contextlib import ExitStack
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerCallback

from rewardsmith.cluster.launcher import stop_signals, stopping
from rewardsmith.cluster.stop_file import StopFile
from rewardsmith.training.callbacks import batch_is_used_up

log = logging.getLogger(__name__)

_ECHO_S = 0.3
"""A signal that repeats so soon is the same request, which a launcher has passed on."""


class StoppedError(Exception):
    """Raised on every rank, once all that was trained is saved."""

    def __init__(self, signal_number: int) -> None:
        # Under our own launcher, a failing exit would make torchrun report a crash.
        self.exit_code = 0 if StopFile.of_this_launch() else 128 + signal_number


class Abandoned(KeyboardInterrupt):
    """A second signal gives up the step under way. Its argument is that signal's number."""


class GracefulStop(TrainerCallback):
    """Turns a request to stop into a save and a StoppedError. Its signal handlers last until `until` is closed.

    Before training begins there is nothing to save, and signals act as they usually do.
    """

    def __init__(self, until: ExitStack) -> None:
        self.until = until
        self.stop_file = StopFile.of_this_launch()
        self.received: dict[int, float] = {}
        """When each signal first came."""
        self.agreed_signal = 0
        """The number of the signal on which all ranks will stop, or 0."""
        self.has_trained = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in stop_signals():
                former_handler = signal.signal(number, self._on_signal)
                self.until.callback(signal.signal, number, former_handler)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])  # See cluster/agent.py.

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.has_trained = True
        if batch_is_used_up(args, state, objects["train_dataloader"]) and self._ranks_agree_to_stop():
            control.should_save = True
            control.should_evaluate &= control.should_training_stop  # Time may be short.

    def on_save(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if self.agreed_signal:
            self._stop()

    def between_evaluation_batches(self) -> None:
        """A launch that only evaluates continues when its time runs short. Otherwise it could requeue for ever."""
        if self._ranks_agree_to_stop() and (self.has_trained or not self.stop_file):
            self._stop()

    def _stop(self) -> None:
        if self.stop_file:
            self.stop_file.request()  # So the supervisor knows why an unfinished run exits with 0.
        raise StoppedError(self.agreed_signal)

    def _ranks_agree_to_stop(self) -> bool:
        """They do if any of them was asked to. Every rank must call this."""
        self.agreed_signal = max(gather_object([self._local_request()]))
        return bool(self.agreed_signal)

    def _local_request(self) -> int:
        """Return the first signal that this rank received, or 0. The stop file counts as SIGUSR1."""
        if self.received:
            return next(iter(self.received))
        if self.stop_file and self.stop_file.is_requested:
            return int(signal.SIGUSR1)
        return 0

    def _on_signal(self, number: int, frame: object) -> None:
        is_first = not self.received
        now = time.monotonic()
        first_came = self.received.setdefault(number, now)
        is_repeated = now - first_came > _ECHO_S
        if is_repeated and number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)  # A third ends the process at once.
            raise Abandoned(number)
        stopping.set()
        # Pre-emption signals a job's steps, and not its supervisor. Under torchrun, the agent tells it.
        if number == signal.SIGTERM and self.stop_file and "LOCAL_RANK" not in os.environ:
            self.stop_file.note_ending("terminated")
        if is_first:
            message = "Saving at the end of this step."
            if number == signal.SIGINT:
                message += " Press Ctrl-C again to give up this step."
            # From a thread, because this handler may have interrupted a write to the same stream.
            threading.Thread(target=log.warning, args=[message]).start()
