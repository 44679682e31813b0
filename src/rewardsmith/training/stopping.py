"""Stop at a step's end, with a checkpoint, when any rank is signalled or the supervisor leaves its stop file."""

import logging
import os
import signal
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerCallback

from rewardsmith.cluster.launcher import stopping
from rewardsmith.cluster.plan import STOP_FILE_VARIABLE
from rewardsmith.training.callbacks import batch_is_used_up

log = logging.getLogger(__name__)


class StoppedError(Exception):
    """Raised on every rank, once all that was trained is saved."""

    def __init__(self, signal_number: int) -> None:
        # Under our own launcher, a failing exit would make torchrun report a crash.
        self.exit_code = 0 if STOP_FILE_VARIABLE in os.environ else 128 + signal_number


class GracefulStop(TrainerCallback):
    """Before training begins there is nothing to save, and signals act as they usually do."""

    def __init__(self, until: ExitStack) -> None:
        self.until = until
        self.received: list[int] = []
        self.agreed, self.has_trained = 0, False

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                self.until.callback(signal.signal, number, signal.signal(number, self._note))
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])  # See cluster/agent.py.

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.has_trained = True
        if batch_is_used_up(args, state) and self._agree():
            control.should_save = True
            control.should_evaluate &= control.should_training_stop  # Time may be short.

    def on_save(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if self.agreed:
            raise StoppedError(self.agreed)

    def between_evaluation_batches(self) -> None:
        """A launch that only evaluates goes on when its time runs short. Otherwise it could requeue for ever."""
        if self._agree() and (self.has_trained or STOP_FILE_VARIABLE not in os.environ):
            raise StoppedError(self.agreed)

    def _agree(self) -> int:
        file = os.environ.get(STOP_FILE_VARIABLE)
        own = self.received[0] if self.received else int(signal.SIGUSR1) if file and Path(file).exists() else 0
        self.agreed = max(gather_object([own]))
        return self.agreed

    def _note(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and number in self.received:
            raise KeyboardInterrupt
        self.received.append(number)
        stopping.set()
        if number == signal.SIGTERM and (file := os.environ.get(STOP_FILE_VARIABLE)):
            Path(file).write_text("SIGTERM")  # Pre-emption signals a job's steps, and not its supervisor.
        if len(self.received) == 1:
            # From a thread, because this handler may have interrupted a write to the same stream.
            again = " Press Ctrl-C again to quit at once." * (number == signal.SIGINT)
            threading.Thread(target=log.warning, args=[f"Saving at the end of this step.{again}"]).start()
