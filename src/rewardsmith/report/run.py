"""Read a run folder for the report. Nothing is validated, so that a run opens after its data or code has gone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from rewardsmith.errors import InputError, read_text
from rewardsmith.redaction import redact_data, redact_settings, remember_secrets
from rewardsmith.rollouts.records import Group
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.held_out import read_rollouts


@dataclass(frozen=True)
class Run:
    """What the report shows of one run, with secrets removed from its recipe and its alerts."""

    name: str
    folder: RunFolder | None
    """None for the completions of one model, from `eval --rollouts`."""
    info: dict[str, Any]
    """The contents of run.json."""
    recipe: dict[str, Any]
    evaluation: dict[str, Any]
    """The contents of eval.json."""
    alerts: list[dict[str, Any]]
    step: int
    """The last step that was logged."""
    held_out: Sequence[Group] = ()

    @classmethod
    def read(cls, name: str, folder: RunFolder) -> Self:
        info = folder.require_info()
        step = folder.last_step()
        try:
            recipe = dict(yaml.safe_load(read_text(folder.recipe)))
        except (yaml.YAMLError, TypeError, ValueError):
            raise InputError(f"{folder.recipe}: the file is damaged. Restore it.") from None
        remember_secrets(recipe)  # A run of an earlier release may hold some.

        alerts = []
        for record in folder.read_log("guards.jsonl"):
            for alert in record["alerts"]:
                alerts.append(alert | {"step": record["step"]})

        evaluation = folder.read_evaluation()
        if not info["finished"]:  # A run that was lengthened still holds the metrics of its earlier end.
            evaluation = {key: value for key, value in evaluation.items() if key == "before"}
        return cls(name, folder, info, redact_settings(recipe), evaluation, redact_data(alerts), step)

    @classmethod
    def of_completions(cls, file: Path) -> list[Self]:
        """Return a run with no steps for each model in a file from `eval --rollouts`."""
        runs = []
        for model, groups in read_rollouts(file).items():
            recipe = {"model_name_or_path": model, "rewards": {}}
            runs.append(cls(f"{file.name}: {Path(model).name}", None, {"versions": {}}, recipe, {}, [], 0, groups))
        return runs

    def groups(self) -> Iterator[Group]:
        yield from self.held_out
        if self.folder:
            for file in self.folder.rollout_files():
                yield from self.folder.read_groups(file, self.recipe["layout"])

    @property
    def status(self) -> str:
        if not self.folder:
            verdicts = [rollout.score.correct for group in self.held_out for rollout in group]
            right, wrong = verdicts.count(True), verdicts.count(False)
            return f"{len(verdicts):,} held-out completions: {right:,} right, {wrong:,} wrong"
        if self.info["finished"]:
            return f"finished, {self.info['steps']:,} steps"
        was_stopped = any(alert["stops"] and alert["step"] == self.step for alert in self.alerts)
        state = "stopped by a guard" if was_stopped else "not finished"
        return f"{state}, at step {self.step:,} of {self.info['steps']:,}"
