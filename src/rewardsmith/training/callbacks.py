"""What happens around each training step."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from transformers import TrainerCallback

from rewardsmith.progress import Progress
from rewardsmith.runs.folder import RunFolder


def batch_is_used_up(args: Any, state: Any) -> bool:
    """A checkpoint holds no rollouts, so a save waits until the current generation batch is used up."""
    if not hasattr(args, "steps_per_generation"):
        return True  # The asynchronous trainer has no such batch.
    micro_steps = state.global_step * args.gradient_accumulation_steps
    return bool(micro_steps % (args.steps_per_generation * args.num_iterations) == 0)


def progress_of(title: str, total: int, args: Any, done: int = 0) -> Progress:
    return Progress(title, total, done, shown=args.process_index == 0, as_a_bar=not args.disable_tqdm)


class BeforeTraining(TrainerCallback):
    """Runs a function once the model is wrapped for its distributed engine."""

    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.action()


class ExactResume(TrainerCallback):
    """Makes a resumed run follow the recipe, and continue as an uninterrupted one would."""

    def __init__(self) -> None:
        self._due: set[str] = set()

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
        flags = ("should_save", "should_evaluate")  # An evaluation may find a best checkpoint, and save it.
        self._due |= {flag for flag in flags if getattr(control, flag)}
        is_time = batch_is_used_up(args, state) or control.should_training_stop
        for flag in flags:
            setattr(control, flag, is_time and flag in self._due)
        self._due = set() if is_time else self._due


class Reporter(TrainerCallback):
    """Writes metrics.jsonl and shows the progress."""

    def __init__(self, folder: RunFolder, displays: ExitStack) -> None:
        self.folder, self.displays = folder, displays

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._progress = self.displays.enter_context(progress_of("Training", state.max_steps, args, state.global_step))

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._progress.advance(1)
        if control.should_training_stop and args.logging_strategy != "no":
            control.should_log = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **objects: Any) -> None:
        if "train_runtime" in logs or not state.is_world_process_zero:
            return  # The closing summary belongs to no step.
        self.folder.log_metrics(state.global_step, logs, of_validation="loss" not in logs)
        if "reward" in logs:  # A step that reuses a generation batch has none.
            figures = "reward ungraded" if logs["reward"] is None else f"reward {logs['reward']:.3f}"
            self._progress.show(figures + (f"  accuracy {logs['accuracy']:.0%}" if "accuracy" in logs else ""))
