"""Read a run folder for the report. Nothing is validated, so that a run opens after its data or code has gone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import yaml

from rewardsmith.errors import InputError, read_text
from rewardsmith.redaction import redact_data, redact_settings, remember_secrets
from rewardsmith.rollouts.records import Group
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.held_out import HeldOutRollout, read_rollouts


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
    held_out: Sequence[HeldOutRollout] = ()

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
        moments = [moment for moment in ("before", "after") if moment in evaluation]
        held_out = [rollout for moment in moments for rollout in read_rollouts(folder.held_out_file(moment))]
        return cls(name, folder, info, redact_settings(recipe), evaluation, redact_data(alerts), step, held_out)

    @classmethod
    def of_completions(cls, file: Path) -> list[Self]:
        """Return a run with no steps for each model in a file from `eval --rollouts`."""
        by_model = defaultdict(list)
        for line in read_rollouts(file):
            by_model[line.model].append(line)
        if not by_model:
            raise InputError(f"{file} is missing or empty. Name a file from `eval --rollouts`, or a run folder.")
        runs = []
        for model, lines in by_model.items():
            rewards = {name: {"weight": weight} for name, weight in lines[0].weights.items()}
            recipe = {"model_name_or_path": model, "rewards": rewards}
            runs.append(cls(f"{file.name}: {Path(model).name}", None, {"versions": {}}, recipe, {}, [], 0, lines))
        return runs

    def groups(self) -> Iterator[Group]:
        if self.folder:
            for file in self.folder.rollout_files():
                yield from self.folder.read_groups(file, self.recipe["layout"])

    @property
    def is_unfinished(self) -> bool:
        return bool(self.folder and not self.info["finished"])

    @property
    def status(self) -> str:
        if not self.folder:
            verdicts = [line.rollout.score.correct for line in self.held_out if not line.greedy]
            right, wrong = verdicts.count(True), verdicts.count(False)
            return (
                f"{len(self.held_out):,} held-out completions. Of the sampled ones, {right:,} right and {wrong:,} wrong"
            )
        if self.info["finished"]:
            return f"finished, {self.info['steps']:,} steps"
        place = f"at step {self.step:,} of {self.info['steps']:,}"
        if any(alert["stops"] and alert["step"] == self.step for alert in self.alerts):
            return f"Stopped by a guard, {place}."
        logs = [self.folder.path / "run.json", *self.folder.path.glob("metrics.jsonl")]
        written = datetime.fromtimestamp(max(log.stat().st_mtime for log in logs), UTC)
        return f"Not finished, {place}. It last wrote on {written:%Y-%m-%d at %H:%M} UTC."
