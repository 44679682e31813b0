"""A run folder as the report reads it. Nothing is validated, so that a run opens after its data or code has gone."""

from dataclasses import dataclass
from typing import Any, Self

import yaml

from rewardsmith.errors import InputError, read_text
from rewardsmith.redaction import redact_data, redact_settings, remember_secrets
from rewardsmith.runs.folder import RunFolder


@dataclass(frozen=True)
class Run:
    name: str
    folder: RunFolder
    info: dict[str, Any]
    recipe: dict[str, Any]
    evaluation: dict[str, Any]
    alerts: list[dict[str, Any]]
    step: int
    """The last one that has rollouts."""

    @classmethod
    def read(cls, name: str, folder: RunFolder) -> Self:
        info, step = folder.require_info(), folder.last_step()
        try:
            recipe = dict(yaml.safe_load(read_text(folder.recipe)))
        except (yaml.YAMLError, TypeError, ValueError):
            raise InputError(f"{folder.recipe}: the file is damaged. Restore it.") from None
        remember_secrets(recipe)  # A run of an earlier release may hold some.
        alerts = [
            alert | {"step": each["step"]} for each in folder.read_log("guards.jsonl") for alert in each["alerts"]
        ]
        evaluation = folder.read_evaluation()
        if not info["finished"]:  # A run that was lengthened still holds the figures of its earlier end.
            evaluation = {"before": evaluation["before"]} if "before" in evaluation else {}
        return cls(name, folder, info, redact_settings(recipe), evaluation, redact_data(alerts), step)

    @property
    def status(self) -> str:
        if self.info["finished"]:
            return f"finished, {self.info['steps']:,} steps"
        was_stopped = any(alert["stops"] and alert["step"] == self.step for alert in self.alerts)
        state = "stopped by a guard" if was_stopped else "not finished"
        return f"{state}, at step {self.step:,} of {self.info['steps']:,}"
