"""Decide what the same output_dir means this time: a new run, a resumed one, a longer one, or a finished one."""

import logging
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardsmith.errors import InputError
from rewardsmith.runs.base_model import describe_replacement, identify_base
from rewardsmith.runs.checkpoints import discard, list_checkpoints, newest_complete, planned_steps, step_of, was_sealed
from rewardsmith.runs.code import edited_files
from rewardsmith.runs.folder import RunFolder

log = logging.getLogger(__name__)

# Keys that decide how a run is watched, stored or served. Any other key is taken to alter what the model learns.
_HARMLESS = re.compile(
    r"(?:log|logging|save|hub|trackio|vllm_server|ddp|gradient_checkpointing|dataloader(?!_drop_last))(?:_.*)?"
    r"|eval_(?!max_prompts|strategy|on_start).*|do_(?:train|eval|predict)|per_device_eval_batch_size"
    r"|num_generations_eval"
    r"|guards|savings|output_dir|report_to|run_name|project|push_to_hub|disable_tqdm|num_completions_to_print"
    r"|vllm_group_port|vllm_gpu_memory_utilization|vllm_enable_sleep_mode|torch_empty_cache_steps|skip_memory_metrics"
    r"|max_steps|num_train_epochs"  # These two are compared as the number of steps that they come to.
    r"|rewards\.[^.]+\.(?:device|workers)"
)
_START_ANEW = "To train on from its weights, name it as model_name_or_path (LoRA merged in) with a new output_dir."
# These are harmless as long as every split keeps its rows.
_CHOOSING_ROWS = re.compile(
    r"(?:dataset_|datasets\.\d+\.)(?:test_)?name|dataset_validation_size|eval_(?:strategy|on_start)"
)


@dataclass(frozen=True)
class Plan:
    """What a launch is about to train."""

    settings: dict[str, Any]
    """Every recipe key, with defaults filled in."""
    steps: int
    processes: int
    data_digest: str
    code: dict[str, str]
    """The users' files that the rewards run."""
    allows_edits: bool


@dataclass(frozen=True)
class Start:
    checkpoint: Path | None = None
    already_finished: bool = False

    @property
    def step(self) -> int:
        return step_of(self.checkpoint) if self.checkpoint else 0


def holds_training(folder: RunFolder) -> bool:
    """Whether a launch there must go on with its run. If not, it starts over, with any recipe."""
    info = folder.read_info()
    return bool(
        info and (info["finished"] or folder.has_model() or any(map(was_sealed, list_checkpoints(folder.path))))
    )


def decide_start(folder: RunFolder, plan: Plan, load_settings: Callable[[], dict[str, Any]]) -> Start:
    """Refuse a launch that does not fit the folder's run. This writes nothing."""
    newest = newest_complete(folder.path)
    if not holds_training(folder):
        return Start(newest)
    info, stored = folder.read_info() or {}, load_settings()
    # A launch that asked for more steps, and saved none of them, binds the run to nothing.
    steps = planned_steps(newest) if newest and not info["finished"] else info["steps"]
    _refuse_changes(folder, info | {"steps": steps}, stored, plan)
    if info["finished"] and plan.steps == steps:
        return Start(already_finished=True)
    if info["finished"] and Start(newest).step < steps:
        raise InputError(
            f"{folder.path} holds a finished run with no complete checkpoint of its last step, so it cannot go on. "
            + _START_ANEW
        )
    if newest and stored["save_only_model"]:
        raise InputError(f"{newest} has no optimizer state to resume, because of save_only_model. {_START_ANEW}")
    if newest and stored["sync_ref_model"]:
        log.warning("TRL does not save a synced reference model: it starts again from model_name_or_path.")
    if plan.steps > steps:
        _announce_longer_run(steps, plan)
    return Start(newest)


def clear_past(start: Start, folder: RunFolder) -> None:
    """Remove what lies past the starting point."""
    if not holds_training(folder):
        if folder.rollout_files():
            shelf = folder.shelve_attempt()
            log.warning(
                "The run in %s has no checkpoint, so it starts over. Its logs are now in %s.", folder.path, shelf
            )
        (folder.path / "eval.json").unlink(missing_ok=True)
        shutil.rmtree(folder.code, ignore_errors=True)
    for checkpoint in list_checkpoints(folder.path):
        if step_of(checkpoint) > start.step:
            log.warning("Clearing away %s, which is incomplete.", checkpoint)
            discard(checkpoint)
    if start.checkpoint:
        log.info("Resuming from %s.", start.checkpoint)
    if folder.last_step() > start.step:
        log.info(
            "The logs of steps %d to %d are replaced as those are trained again.", start.step + 1, folder.last_step()
        )
    folder.report.unlink(missing_ok=True)
    folder.rewind_logs(start.step)


def keep_code(folder: RunFolder, plan: Plan, start: Start) -> None:
    """Copy the rewards' files into the run folder. After an edit, the copies that the run had are kept too."""
    if edited := edited_files(folder.read_code(), plan.code):
        shelf = folder.shelve([folder.code.name], f"until-step-{start.step}")
        log.warning("The run goes on with edited code in %s. What it ran so far is in %s.", ", ".join(edited), shelf)
    folder.write_code(plan.code)


def _refuse_changes(folder: RunFolder, info: Mapping[str, Any], stored: Mapping[str, Any], plan: Plan) -> None:
    same_data = info["data_digest"] == plan.data_digest
    old_base = info.get("base_model", {})
    new_base = identify_base(plan.settings) if old_base else {}
    # Raising a function's time limit, and pinning the commit that the run began with, are cures that we suggest.
    cures = {f"rewards.{name}.timeout_s" for name, entry in stored["rewards"].items() if entry["type"] == "python"}
    cures |= {"model_revision"} if "commit" in old_base and old_base == new_base else set()
    changes = [
        change
        for key, change in differences(stored, plan.settings).items()
        if not _HARMLESS.fullmatch(key if key.startswith("rewards.") else key.partition(".")[0])
        and key not in cures
        and not (same_data and _CHOOSING_ROWS.fullmatch(key))
    ]
    if plan.steps < info["steps"] and not changes:
        changes.append(f"max_steps or num_train_epochs (from {info['steps']} steps down to {plan.steps})")
    if plan.processes != info["processes"]:
        changes.append(f"the number of processes ({info['processes']} -> {plan.processes})")
    if not same_data and not changes:
        changes.append("the contents of the data")
    if replacement := describe_replacement(old_base, new_base, plan.settings["model_name_or_path"]):
        changes.append(replacement)
    # A run that its rewards have stopped is waiting for an edit.
    may_be_edited = plan.allows_edits or info.get("stopped_by_rewards")
    edited = [] if may_be_edited else edited_files(folder.read_code(), plan.code)
    changes += [f"the code in {file} (the run's copy is in {folder.code})" for file in edited]
    if changes:
        way_on = " To go on with the edited code, pass --allow_reward_edits." if edited else ""
        raise InputError(
            f"{folder.path} holds a run that was trained differently. Changed: {'; '.join(changes)}. "
            f"Undo that to go on with it (its recipe is {folder.recipe}), or choose another output_dir.{way_on}"
        )


def _announce_longer_run(steps: int, plan: Plan) -> None:
    log.info("Continuing the run from %d steps to %d.", steps, plan.steps)
    schedule = plan.settings["lr_scheduler_type"]
    warmup_is_a_share = 0 < plan.settings["warmup_steps"] < 1
    ignores_length = schedule in ("constant_with_warmup", "inverse_sqrt", "reduce_lr_on_plateau", "greedy")
    if schedule != "constant" and (warmup_is_a_share or not ignores_length):
        log.warning(
            "This reshapes the %s learning-rate schedule: it now spans %d steps, where it spanned %d so far.",
            *(schedule, plan.steps, steps),
        )


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, str]:
    """Each dotted key that differs, with its change in words."""
    old, new = dict(flatten(first)), dict(flatten(second))
    changed = (key for key in old | new if old.get(key) != new.get(key))
    return {key: f"{key} ({old.get(key)!r:.60} -> {new.get(key)!r:.60})" for key in changed}


def flatten(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from flatten(item, f"{key}.{name}" if key else name)
    else:
        yield key, value
