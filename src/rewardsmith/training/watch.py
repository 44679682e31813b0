"""The guards, in a running trainer."""

import logging
from dataclasses import asdict
from typing import Any

from transformers import TrainerCallback

from rewardsmith.checks.guards import Guards
from rewardsmith.checks.vitals import Vitals, take_vitals
from rewardsmith.errors import InputError
from rewardsmith.recipe.load import Recipe
from rewardsmith.report.page import leave_report
from rewardsmith.training.callbacks import batch_is_used_up
from rewardsmith.training.keeping import RunKeeper
from rewardsmith.training.lean.importance import MEAN_RATIO
from rewardsmith.training.ranks import on_main_process

log = logging.getLogger(__name__)


class GuardStop(InputError):
    """Every rank raises this, once the run is saved."""


class Watch(TrainerCallback):
    """Every rank has every rollout's result, so all come to the same decision."""

    def __init__(self, trainer: RunKeeper, recipe: Recipe) -> None:
        self.trainer = trainer
        records = on_main_process(lambda: list(trainer.folder.read_log("guards.jsonl")))
        said = {alert["guard"] for record in records for alert in record["alerts"]}
        history = list(map(Vitals.from_record, records))
        self.guards = Guards(recipe.settings.guards, recipe.signal, recipe.scaling, history, said)
        self.reason_to_stop: str | None = None

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if groups := self.trainer.take_groups():
            masks_cut_off = getattr(args, "mask_truncated_completions", False)
            vitals = take_vitals(state.global_step, groups, masks_cut_off, self.trainer.mean_since_log(MEAN_RATIO))
            alerts = self.guards.observe(vitals)
            if state.is_world_process_zero:
                self.trainer.folder.log_guards(asdict(vitals) | {"alerts": list(map(asdict, alerts))})
            for alert in alerts:
                if alert.stops:
                    self.reason_to_stop = alert.message
                else:
                    log.warning("warning: step %d: %s", state.global_step, alert.message)
        if self.reason_to_stop and batch_is_used_up(args, state):
            control.should_save = control.should_log = True
            control.should_evaluate = False

    def on_save(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if self.reason_to_stop:
            on_main_process(lambda: leave_report(self.trainer.folder))
            raise GuardStop(
                f"stopped at step {state.global_step}, because {self.reason_to_stop} The run is saved, and the same "
                "command resumes it."
            )
