"""What happens around each training step."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from transformers import TrainerCallback

from rewardsmith.runs.folder import RunFolder
from rewardsmith.training.progress import Progress


def batch_is_used_up(args: Any, state: Any) -> bool:
    """A checkpoint holds no rollouts, so a save waits until the current generation batch is used up."""
    if not hasattr(args, "steps_per_generation"):
        return True  # The asynchronous trainer has no such batch.
    micro_steps = state.global_step * args.gradient_accumulation_steps
    return bool(micro_steps % (args.steps_per_generation * args.num_iterations) == 0)


class BeforeTraining(TrainerCallback):
    """Runs a function once the model is wrapped for its distributed engine."""

    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.action()


class ExactResume(TrainerCallback):
    """Makes a resumed run follow the recipe, and continue as an uninterrupted one would."""

    def __init__(self) -> None:
        self._save_is_due = False

    def on_train_begin(self, args: Any, state: Any, control: Any, lr_scheduler: Any = None, **objects: Any) -> None:
        # The checkpoint brings its own logging and saving intervals, and the rate of a schedule that may have ended.
        state.compute_steps(args, state.max_steps)
        schedule = getattr(lr_scheduler, "scheduler", lr_scheduler)
        if isinstance(schedule, torch.optim.lr_scheduler.LambdaLR):
            rates = [
                base * factor(schedule.last_epoch)
                for base, factor in zip(schedule.base_lrs, schedule.lr_lambdas, strict=True)
            ]
            for group, rate in zip(schedule.optimizer.param_groups, rates, strict=True):
                group["lr"] = rate
            schedule._last_lr = list(rates)

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        due = self._save_is_due or control.should_save
        control.should_save = due and (batch_is_used_up(args, state) or control.should_training_stop)
        self._save_is_due = due and not control.should_save


class Reporter(TrainerCallback):
    """Writes metrics.jsonl and shows the progress."""

    def __init__(self, folder: RunFolder, displays: ExitStack) -> None:
        self.folder, self.displays = folder, displays

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._progress = self.displays.enter_context(Progress("Training", state.max_steps, args, state.global_step))

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._progress.advance(1)
        if control.should_training_stop and args.logging_strategy != "no":
            control.should_log = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **objects: Any) -> None:
        if "train_runtime" in logs or not state.is_world_process_zero:
            return  # The closing summary belongs to no step.
        self.folder.log_metrics(state.global_step, logs, held_out="loss" not in logs)
        if "reward" in logs:  # A step that reuses a generation batch has none.
            figures = "reward ungraded" if logs["reward"] is None else f"reward {logs['reward']:.3f}"
            self._progress.show(figures + (f"  accuracy {logs['accuracy']:.0%}" if "accuracy" in logs else ""))
