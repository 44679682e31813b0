"""Run the guards of `runs/guards.py` after each step, and stop training when one says so."""

import logging
from dataclasses import asdict
from typing import Any

from transformers import TrainerCallback

from rewardsmith.errors import TrainingError
from rewardsmith.recipe.load import Recipe
from rewardsmith.report.page import leave_report
from rewardsmith.runs.guards import Guards
from rewardsmith.runs.step_stats import StepStats, step_stats
from rewardsmith.training.callbacks import RolloutLogger, batch_is_used_up
from rewardsmith.training.packing.importance import MEAN_RATIO
from rewardsmith.training.ranks import on_main_process
from rewardsmith.training.trl_overrides import SafeTrainer

log = logging.getLogger(__name__)


class GuardStop(TrainingError):
    """Every rank raises this, once the run is saved."""


class GuardCallback(TrainerCallback):
    """The main process watches, and tells the other ranks when to stop."""

    def __init__(self, trainer: SafeTrainer, recipe: Recipe, logger: RolloutLogger) -> None:
        self.trainer = trainer
        self.logger = logger
        self.folder = logger.folder
        records = list(self.folder.read_log("guards.jsonl")) if logger.is_main else []
        history = [StepStats.from_record(record) for record in records]
        said = {alert["guard"] for record in records for alert in record["alerts"]}
        settings = recipe.settings
        suggests_skipping = settings.trainer == "sync" and not settings.skip_flat_prompts
        self.guards = Guards(settings.guards, recipe.signal, recipe.scaling, history, said, suggests_skipping)
        self.reason_to_stop: str | None = None

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.reason_to_stop = on_main_process(lambda: self._observe(args, state.global_step)) or self.reason_to_stop
        if self.reason_to_stop and batch_is_used_up(args, state, objects["train_dataloader"]):
            control.should_save = True
            control.should_log = True
            control.should_evaluate = False

    def on_save(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if self.reason_to_stop:
            on_main_process(lambda: leave_report(self.folder))
            raise GuardStop(
                f"stopped at step {state.global_step}, because {self.reason_to_stop} The run is saved, and the same "
                "command resumes it."
            )

    def _observe(self, args: Any, step: int) -> str | None:
        """Log the step's statistics and warnings. Return the reason to stop, if there is one."""
        groups = self.logger.take_groups()
        if not groups:
            return None  # The step reused a generation batch.
        masks_cut_off = getattr(args, "mask_truncated_completions", False)
        stats = step_stats(step, groups, masks_cut_off, self.trainer.mean_since_log(MEAN_RATIO))
        alerts = self.guards.observe(stats)
        self.folder.log_guards(asdict(stats) | {"alerts": [asdict(alert) for alert in alerts]})
        for alert in alerts:
            if not alert.stops:
                log.warning("warning: step %d: %s", step, alert.message)
        return next((alert.message for alert in alerts if alert.stops), None)
