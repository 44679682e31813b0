"""Callbacks that mark each checkpoint as complete, and that save by the clock, at a new best, and on a failure."""

import logging
import math
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from transformers import TrainerCallback

from rewardsmith.errors import ReportedError
from rewardsmith.runs.checkpoints import mark_as_timed, remove_oldest, seal
from rewardsmith.runs.folder import RunFolder
from rewardsmith.training.callbacks import batch_is_used_up
from rewardsmith.training.ranks import FailedTogether
from rewardsmith.training.trl_overrides import SafeTrainer
from rewardsmith.training.weights import explaining_a_failed_save

log = logging.getLogger(__name__)


class CheckpointSealer(TrainerCallback):
    """Marks a checkpoint as complete once every rank has written its part, and only then removes the oldest."""

    def __init__(self, trainer: SafeTrainer, folder: RunFolder) -> None:
        self.trainer = trainer
        self.folder = folder
        # transformers would delete the older checkpoints before every rank has finished the new one, and in the end
        # the last one, from which a longer run resumes.
        self.checkpoints_kept = trainer.args.save_total_limit or 0
        trainer.args.save_total_limit = None

    def on_save(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.seal_latest()

    def seal_latest(self) -> None:
        state = self.trainer.state
        self.trainer.accelerator.wait_for_everyone()
        if not self.trainer.args.should_save:
            return
        name = f"checkpoint-{state.global_step}"
        with explaining_a_failed_save(name, self.folder.path):
            seal(self.folder.path / name)
        if self.checkpoints_kept > 0:
            remove_oldest(self.folder.path, self.checkpoints_kept, state.best_model_checkpoint)


class SaveTheBest(TrainerCallback):
    """Saves when a validation is the best so far. transformers keeps that only if a save happens to be due."""

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **objects: Any) -> None:
        sign = 1 if args.greater_is_better else -1
        best = -math.inf if state.best_metric is None else sign * state.best_metric
        if sign * metrics[args.metric_for_best_model] > best and args.save_strategy != "no":
            control.should_save = True


class SaveByTheClock(TrainerCallback):
    """Saves when no checkpoint has been saved for `minutes`."""

    def __init__(self, minutes: float, folder: RunFolder) -> None:
        self.seconds = 60 * minutes
        self.folder = folder
        self.last_save = time.monotonic()
        self.timed_step: int | None = None

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if control.should_save or not batch_is_used_up(args, state, objects["train_dataloader"]):
            return
        is_due = time.monotonic() - self.last_save >= self.seconds
        if any(gather_object([is_due])):  # The ranks' clocks differ, and they must save together.
            control.should_save = True
            self.timed_step = state.global_step

    def on_save(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.last_save = time.monotonic()
        if args.should_save and state.global_step == self.timed_step:
            mark_as_timed(self.folder.path / f"checkpoint-{state.global_step}", spare=state.best_model_checkpoint)


class SaveOnFailure(TrainerCallback):
    """Saves the last finished step when training fails. It must come before any callback that can fail."""

    def __init__(self, trainer: SafeTrainer, sealer: CheckpointSealer) -> None:
        self.trainer = trainer
        self.sealer = sealer
        self.random_state: RandomState | None = None
        """The state after the last finished step. It is None once that step is saved, or the weights have moved on."""

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.random_state = None

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.random_state = RandomState(args.device)

    def on_save(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.random_state = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """If the block fails, save where that is possible, and raise the error again."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            # A save needs every rank. And DeepSpeed changes the weights in the backward pass, where we cannot see it.
            is_alone = self.trainer.args.world_size == 1 and not self.trainer.is_deepspeed_enabled
            if self.random_state and (is_alone or isinstance(error, FailedTogether)):
                self.random_state.restore()
                self._save(error)
            raise

    def _save(self, error: BaseException) -> None:
        try:
            self.trainer.save_checkpoint()
            self.sealer.seal_latest()
        except ReportedError as refusal:
            if str(refusal) != str(error):
                log.error("error: %s", refusal)
        else:
            log.info("Step %d is saved, and the same command resumes from it.", self.trainer.state.global_step)


class RandomState:
    """The state of every random generator.

    A failed step has drawn random numbers. With the earlier state back, the run resumes as if it had never stopped.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.python = random.getstate()
        self.numpy = np.random.get_state()
        self.cpu = torch.get_rng_state()
        self.gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None

    def restore(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        torch.set_rng_state(self.cpu)
        if self.gpu is not None:
            torch.cuda.set_rng_state(self.gpu, self.device)
