"""Start a new run from another run's checkpoint, with its optimizer and its place in the data."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rewardsmith.errors import InputError
from rewardsmith.runs.base_model import describe_replacement, identify_base
from rewardsmith.runs.checkpoints import is_complete, newest_complete, step_of
from rewardsmith.runs.code import edited_files
from rewardsmith.runs.folder import TRAINED_PROMPTS, RunFolder
from rewardsmith.runs.resume import Plan, Start, changed_keys, describe_process_change, why_not_resharded
from rewardsmith.runs.step_sizes import prompts_per_step

log = logging.getLogger(__name__)

# The checkpoint's weights and optimizer state fit only these values.
_FIXED = re.compile(r"model_name_or_path|method|trainer|optim|use_peft|use_rslora|use_dora|lora_(?!dropout).*")
_SPLITTING = re.compile(r"dataset_(?:seed|test_.*|validation_size)")
_STATEFUL_SCHEDULERS = {"reduce_lr_on_plateau", "greedy"}
_START_FROM_WEIGHTS = "To start from its weights alone, name it as model_name_or_path."


def checkpoint_to_fork(named: str | None, output_dir: Path) -> Path | None:
    """Read `resume_from_checkpoint`, which may name a run. Return None unless it names another run's checkpoint."""
    if not named:
        return None
    path = Path(named).expanduser().resolve()
    is_a_run = (path / "run.json").is_file()
    checkpoint = newest_complete(path) if is_a_run else path
    if not (checkpoint and re.fullmatch(r"checkpoint-\d+", checkpoint.name) and is_complete(checkpoint)):
        cause = "has no complete checkpoint" if is_a_run else "is not a complete checkpoint of a run"
        raise InputError(f"resume_from_checkpoint: {named} {cause}. Name a folder such as runs/first/checkpoint-100.")
    RunFolder(checkpoint.parent).require_info()
    return None if checkpoint.parent == output_dir.resolve() else checkpoint


def start_of_a_fork(checkpoint: Path, plan: Plan, stored: Mapping[str, Any]) -> Start:
    """Return where a fork begins, or refuse a plan that does not fit. `stored` holds the parent run's settings."""
    parent = RunFolder(checkpoint.parent)
    info = parent.require_info()
    same_data = plan.has_the_data_of(info)
    changed = changed_keys(info, stored, plan)

    obstacles = [change for key, change in changed.items() if _FIXED.fullmatch(key)]
    schedulers = {stored["lr_scheduler_type"], plan.settings["lr_scheduler_type"]}
    if "lr_scheduler_type" in changed and schedulers & _STATEFUL_SCHEDULERS:
        obstacles.append(changed["lr_scheduler_type"])
    if not (parent.path / TRAINED_PROMPTS).exists():  # A run of 0.1 has no such list.
        resplit = [change for key, change in changed.items() if _SPLITTING.fullmatch(key)]
        obstacles += [f"{change}, which could hold out prompts that were trained on" for change in resplit]
    base = describe_replacement(info.get("base_model", {}), identify_base(plan.settings), stored["model_name_or_path"])
    obstacles += filter(None, [base, why_not_resharded(checkpoint, info, plan)])
    if obstacles:
        raise InputError(
            f"{checkpoint} cannot be forked with these changes: {'; '.join(obstacles)}. {_START_FROM_WEIGHTS}"
        )
    if stored["save_only_model"]:
        raise InputError(f"{checkpoint} has no optimizer state, because of save_only_model. {_START_FROM_WEIGHTS}")
    if plan.steps <= step_of(checkpoint):
        raise InputError(
            f"{checkpoint} leaves nothing to train, since the run has {plan.steps:,} steps, counted from its parent's "
            "start. Raise max_steps."
        )

    changes = list(changed.values())
    changes += [f"the code in {file}" for file in edited_files(parent.read_code(), plan.code)]
    if not same_data:
        changes.append("the prompts or the data")
    if plan.processes != info["processes"]:
        changes.append(describe_process_change(info, plan))
    if prompts_per_step(stored, info["processes"]) != prompts_per_step(plan.settings, plan.processes):
        log.warning("warning: the number of prompts per step has changed, so this epoch repeats or skips some.")
    return Start(checkpoint, parent={"run": str(parent.path), "step": step_of(checkpoint), "changes": changes})
