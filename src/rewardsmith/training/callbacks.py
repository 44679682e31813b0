"""Log each training step's rollouts and metrics, show the progress, and keep a resumed run exact."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from transformers import TrainerCallback

from rewardsmith.progress import Progress
from rewardsmith.recipe.batches import micro_steps_taken
from rewardsmith.rewards.metrics import UngradedTally
from rewardsmith.rewards.signal import Signal
from rewardsmith.rollouts.flat_prompts import FlatPrompts
from rewardsmith.rollouts.records import Group, Rollout
from rewardsmith.runs.folder import RunFolder

log = logging.getLogger(__name__)


def batch_is_used_up(args: Any, state: Any, train_dataloader: Any) -> bool:
    """Whether the next step generates anew. A checkpoint holds no rollouts, so a save waits until then."""
    if not hasattr(args, "steps_per_generation"):
        return True  # The asynchronous trainer has no such batch.
    micro_steps = micro_steps_taken(state.global_step, args.gradient_accumulation_steps, len(train_dataloader))
    micro_steps_per_batch = args.steps_per_generation * args.num_iterations
    return bool(micro_steps % micro_steps_per_batch == 0)


def progress_of(title: str, total: int, args: Any, done: int = 0, has_metrics: bool = False) -> Progress:
    """Return a progress display that only the main process shows."""
    return Progress(
        title, total, done, shown=args.process_index == 0, as_a_bar=not args.disable_tqdm, has_metrics=has_metrics
    )


class RolloutLogger:
    """On the main process, writes each step's rollouts to the run folder, and keeps them for the guards."""

    def __init__(self, folder: RunFolder, signal: Signal, is_main: bool) -> None:
        self.folder = folder
        self.is_main = is_main
        self.tally = UngradedTally()
        # Only a user's function can read the ids, and a replay must give them to it again.
        self._with_token_ids = signal.reads_anything
        self._step = 0
        self._groups_in_step = 0
        self._groups: list[Group] = []
        self._left_out: set[str] = set()

    def add(self, step: int, groups: Sequence[Group], advantages: Sequence[float] | None) -> None:
        """`advantages` has one value for each rollout, or is None for groups that are not trained on."""
        if not self.is_main or not groups:
            return
        # One step may generate several batches, and its groups are numbered through.
        if step != self._step:
            self._step = step
            self._groups_in_step = 0
        rollouts: list[Rollout] = []
        for number, group in enumerate(groups, start=self._groups_in_step):
            for rollout in group:
                advantage = None if advantages is None else advantages[len(rollouts)]
                rollouts.append(replace(rollout, step=step, group=number, advantage=advantage))
        self._groups_in_step += len(groups)
        self._groups += groups
        self.tally.add([rollout.score for rollout in rollouts])
        self.folder.log_rollouts(step, rollouts, self._with_token_ids)

    def leave_out(self, step: int, reasons: Mapping[str, str]) -> None:
        """Note the rows that were drawn for a step, and replaced because they cannot be graded."""
        new = {row_id: why for row_id, why in reasons.items() if row_id not in self._left_out}
        if not self.is_main or not new:
            return
        if not self._left_out:
            row_id, why = next(iter(new.items()))
            log.warning(
                "Row %s cannot be graded (%s). Such rows are replaced, and listed in left_out.jsonl.", row_id, why
            )
        self._left_out.update(new)
        self.folder.log_left_out(step, new)

    def take_groups(self) -> list[Group]:
        """Return the groups that were added since the last call."""
        groups = self._groups
        self._groups = []
        return groups


class KeepFlatPrompts(TrainerCallback):
    """Keeps the record of flat prompts in the trainer's state, which every checkpoint saves."""

    def __init__(self, flat_prompts: FlatPrompts) -> None:
        self.flat_prompts = flat_prompts

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.flat_prompts.streaks = dict(state.stateful_callbacks.get("flat_prompts", {}))

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        # A copy, because a step that fails half-way is saved as of the one before.
        state.stateful_callbacks["flat_prompts"] = dict(self.flat_prompts.streaks)


class BeforeTraining(TrainerCallback):
    """Runs a function once the model is wrapped for its distributed engine."""

    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.action()


class ForkedSettings(TrainerCallback):
    """A checkpoint brings its optimizer's settings, and its run's best score. A fork with changes has its own."""

    def on_train_begin(self, args: Any, state: Any, control: Any, lr_scheduler: Any = None, **objects: Any) -> None:
        state.best_metric = state.best_model_checkpoint = state.best_global_step = None
        schedule = getattr(lr_scheduler, "scheduler", lr_scheduler)
        groups = schedule.optimizer.param_groups
        if hasattr(schedule, "base_lrs"):
            schedule.base_lrs = [args.learning_rate] * len(groups)
        for group in groups:
            group["lr"] = group["initial_lr"] = args.learning_rate
            if len(group.get("betas", ())) == 2:
                group.update(betas=(args.adam_beta1, args.adam_beta2), eps=args.adam_epsilon)
        groups[0]["weight_decay"] = args.weight_decay  # The other group holds the weights that never decay.


class ExactResume(TrainerCallback):
    """Makes a resumed run follow the recipe, and continue as an uninterrupted one would."""

    def __init__(self) -> None:
        self._save_is_due = False
        self._evaluation_is_due = False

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
        """Put off a save until the generation batch is used up. An evaluation waits too: it may save a new best."""
        self._save_is_due |= control.should_save
        self._evaluation_is_due |= control.should_evaluate
        is_time = batch_is_used_up(args, state, objects["train_dataloader"]) or control.should_training_stop
        control.should_save = is_time and self._save_is_due
        control.should_evaluate = is_time and self._evaluation_is_due
        if is_time:
            self._save_is_due = False
            self._evaluation_is_due = False


class Reporter(TrainerCallback):
    """Writes metrics.jsonl and shows the progress."""

    def __init__(self, folder: RunFolder, displays: ExitStack) -> None:
        self.folder = folder
        self.displays = displays

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        progress = progress_of(
            "Training", state.max_steps, args, done=state.global_step, has_metrics=args.logging_strategy != "no"
        )
        self._progress = self.displays.enter_context(progress)

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._progress.advance(1)
        if control.should_training_stop and args.logging_strategy != "no":
            control.should_log = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **objects: Any) -> None:
        if "train_runtime" in logs or not state.is_world_process_zero:
            return  # The closing summary belongs to no step.
        self.folder.log_metrics(state.global_step, logs, of_validation="loss" not in logs)
        if "reward" in logs:  # A step that reuses a generation batch has none.
            self._progress.show(_status_line(logs))
        elif "mean_token_accuracy" in logs:
            self._progress.show(f"loss {logs['loss']:.3f}")


def _status_line(logs: Mapping[str, Any]) -> str:
    line = "reward ungraded" if logs["reward"] is None else f"reward {logs['reward']:.3f}"
    if "accuracy" in logs:
        line += f"  accuracy {logs['accuracy']:.0%}"
    if "completions/mean_length" in logs:
        line += f"  length {logs['completions/mean_length']:.0f}"
    if "completions/clipped_ratio" in logs:
        line += f"  cut off {logs['completions/clipped_ratio']:.0%}"
    return line
