"""Decide whether a launch starts a new run in its output_dir, resumes the run there, lengthens it, or has no work."""

import logging
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardsmith.errors import InputError
from rewardsmith.recipe.schema import USUAL_EVAL_PROMPTS
from rewardsmith.runs.base_model import describe_replacement, identify_base
from rewardsmith.runs.checkpoints import (
    discard,
    engine_of,
    list_checkpoints,
    newest_complete,
    planned_steps,
    step_of,
    was_sealed,
)
from rewardsmith.runs.code import edited_files
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.settings_diff import differences
from rewardsmith.runs.step_sizes import MICRO_BATCH_KEYS, have_equal_steps, rows_per_step

log = logging.getLogger(__name__)

# Keys that decide how a run is watched, stored or served. Any other key is taken to alter what the model learns.
_HARMLESS = re.compile(
    r"(?:log|logging|save|hub|trackio|vllm_server|ddp|gradient_checkpointing|dataloader(?!_drop_last))(?:_.*)?"
    r"|eval_(?!max_prompts|strategy|on_start).*|do_(?:train|eval|predict)|per_device_eval_batch_size"
    r"|num_generations_eval"
    r"|guards|savings|output_dir|report_to|run_name|project|push_to_hub|disable_tqdm|num_completions_to_print"
    r"|vllm_group_port|vllm_gpu_memory_utilization|vllm_enable_sleep_mode|torch_empty_cache_steps|skip_memory_metrics"
    r"|resume_from_checkpoint"  # `_refuse_another_checkpoint` checks it.
    r"|max_steps|num_train_epochs"  # These two are compared as the number of steps that they come to.
    r"|rewards\.[^.]+\.(?:device|workers|endpoint|api_key_env|concurrency|requests_per_minute|threaded|per_completion)"
)
# These are harmless as long as every split keeps its rows.
_CHOOSING_ROWS = re.compile(
    r"(?:dataset_|datasets\.\d+\.)(?:test_)?name|dataset_validation_size|eval_(?:strategy|on_start)"
)
_START_FROM_WEIGHTS = "To continue from its weights, name it as model_name_or_path, with a new output_dir."


@dataclass(frozen=True)
class Plan:
    """What a launch is about to train."""

    settings: dict[str, Any]
    """Every recipe key, with defaults filled in."""
    steps: int
    processes: int
    data_digest: str
    code: dict[str, str]
    """The user's files that the rewards run."""
    allows_edits: bool
    """Whether the run may resume although those files were edited."""
    digest_as_stored: str | None = None
    """The data's digest over the columns that the folder's run read, if the rewards now read others too."""

    def has_the_data_of(self, info: Mapping[str, Any]) -> bool:
        return info["data_digest"] in (self.data_digest, self.digest_as_stored)


@dataclass(frozen=True)
class Start:
    """Where a launch begins: at a checkpoint, or without one at step 0."""

    checkpoint: Path | None = None
    already_finished: bool = False
    parent: Mapping[str, Any] | None = None
    """Set if the checkpoint is another run's: that `run`, the `step`, and the `changes` that this launch makes."""

    @property
    def step(self) -> int:
        return step_of(self.checkpoint) if self.checkpoint else 0


def holds_training(folder: RunFolder) -> bool:
    """Return whether a launch in this folder must resume its run. If not, it starts over, with any recipe."""
    info = folder.read_info()
    if not info:
        return False
    if info["finished"] or folder.has_model():
        return True
    return any(map(was_sealed, list_checkpoints(folder.path)))


def decide_start(folder: RunFolder, plan: Plan, load_settings: Callable[[], dict[str, Any]]) -> Start:
    """Return where the launch begins, or refuse it if it does not fit the folder's run. This writes nothing.

    `load_settings` returns the settings that the folder's run was trained with.
    """
    newest = newest_complete(folder.path)
    start = Start(newest)
    if not holds_training(folder):
        return start

    info = folder.read_info() or {}
    stored = load_settings()
    steps = info["steps"]
    if newest and not info["finished"]:
        # A launch that asked for more steps, and saved none of them, does not change the run's length.
        steps = planned_steps(newest)
    _refuse_changes(folder, info | {"steps": steps}, stored, plan, newest)
    _refuse_another_checkpoint(plan.settings["resume_from_checkpoint"], folder, info, newest)

    if info["finished"] and plan.steps == steps:
        return Start(already_finished=True)
    if info["finished"] and start.step < steps:
        raise InputError(
            f"{folder.path} holds a finished run with no complete checkpoint of its last step, so it cannot be "
            f"extended. {_START_FROM_WEIGHTS}"
        )
    if newest and stored["save_only_model"]:
        raise InputError(
            f"{newest} has no optimizer state to resume, because of save_only_model. {_START_FROM_WEIGHTS}"
        )
    if newest and stored["sync_ref_model"]:
        log.warning("TRL does not save a synced reference model: it starts again from model_name_or_path.")
    if plan.steps > steps:
        _announce_longer_run(steps, plan)
    return start


def clear_past(start: Start, folder: RunFolder) -> None:
    """Remove the checkpoints and logs of the steps after the starting point, which will be trained again."""
    if not holds_training(folder):
        if folder.last_step():
            archive = folder.archive_attempt()
            log.warning(
                "The run in %s has no checkpoint, so it starts over. Its logs are now in %s.", folder.path, archive
            )
        (folder.path / "eval.json").unlink(missing_ok=True)
        shutil.rmtree(folder.code, ignore_errors=True)
    for checkpoint in list_checkpoints(folder.path):
        if step_of(checkpoint) > start.step or start.parent:
            log.warning("Discarding the incomplete checkpoint %s.", checkpoint)
            discard(checkpoint)
    if start.parent:
        log.info("Forking from %s. Changed: %s.", start.checkpoint, "; ".join(start.parent["changes"]) or "nothing")
    elif start.checkpoint:
        log.info("Resuming from %s.", start.checkpoint)
    last_step = folder.last_step()
    if last_step > start.step:
        log.info("The logs of steps %d to %d are replaced as those are trained again.", start.step + 1, last_step)
    folder.report.unlink(missing_ok=True)
    folder.rewind_logs(start.step)


def keep_code(folder: RunFolder, plan: Plan, start: Start) -> None:
    """Copy the rewards' files into the run folder. After an edit, the copies that the run had are kept too."""
    edited = edited_files(folder.read_code(), plan.code)
    if edited:
        archive = folder.archive([folder.code.name], f"until-step-{start.step}")
        log.warning("Resuming with edited code in %s. The earlier code is in %s.", ", ".join(edited), archive)
    folder.write_code(plan.code)


def _refuse_another_checkpoint(
    named: str | None, folder: RunFolder, info: Mapping[str, Any], newest: Path | None
) -> None:
    """Refuse any checkpoint but the run's newest, or the one that it was forked from, which its command names."""
    expected = [folder.path, newest]
    if "parent" in info:
        parent = Path(info["parent"]["run"])
        expected += [parent, parent / f"checkpoint-{info['parent']['step']}"]
    if named and Path(named).expanduser().resolve() not in (path.resolve() for path in expected if path):
        raise InputError(
            f"resume_from_checkpoint: {folder.path} holds a run that resumes from its own newest checkpoint. To fork "
            f"from {named}, choose a new output_dir."
        )


def _refuse_changes(
    folder: RunFolder, info: Mapping[str, Any], stored: Mapping[str, Any], plan: Plan, newest: Path | None
) -> None:
    """Raise an error that lists each way in which the plan would train differently from the folder's run."""
    changes = _training_changes(info, stored, plan, newest)
    # A run that its rewards have stopped is waiting for an edit.
    may_be_edited = plan.allows_edits or info.get("stopped_by_rewards")
    edited = [] if may_be_edited else edited_files(folder.read_code(), plan.code)
    changes += [f"the code in {file} (the run's copy is in {folder.code})" for file in edited]
    if not changes:
        return

    message = (
        f"{folder.path} holds a run that was trained differently. Changed: {'; '.join(changes)}. "
        f"Undo that to resume it (its recipe is {folder.recipe}), or choose another output_dir."
    )
    if newest:
        message += f" To fork it there with these changes, add --resume_from_checkpoint {newest}."
    rows = rows_per_step(stored, info["processes"])
    one_pass = plan.settings["per_device_train_batch_size"] * plan.processes
    if rows != rows_per_step(plan.settings, plan.processes) and rows % one_pass == 0 and stored["trainer"] != "async":
        message += f" With gradient_accumulation_steps: {rows // one_pass}, a step would have its {rows} rows again."
    if edited:
        message += " To resume with the edited code, pass --allow_reward_edits."
    raise InputError(message)


def _training_changes(info: Mapping[str, Any], stored: Mapping[str, Any], plan: Plan, newest: Path | None) -> list[str]:
    """Describe what differs in the recipe, the number of steps and processes, the data and the base model."""
    has_equal_steps = have_equal_steps(stored, info["processes"], plan.settings, plan.processes)
    changed = changed_keys(info, stored, plan)
    changes = [change for key, change in changed.items() if not (has_equal_steps and key in MICRO_BATCH_KEYS)]
    if plan.steps < info["steps"] and not changes:
        changes.append(f"max_steps or num_train_epochs (from {info['steps']} steps down to {plan.steps})")
    if plan.processes != info["processes"] and not has_equal_steps:
        changes.append(describe_process_change(info, plan))
    elif newest:
        changes += filter(None, [why_not_resharded(newest, info, plan)])
    if not plan.has_the_data_of(info) and not changes:
        changes.append("the contents of the data")
    old_base = info.get("base_model", {})
    new_base = identify_base(plan.settings) if old_base else {}
    changes += filter(None, [describe_replacement(old_base, new_base, plan.settings["model_name_or_path"])])
    return changes


def changed_keys(info: Mapping[str, Any], stored: Mapping[str, Any], plan: Plan) -> dict[str, str]:
    """Describe the change in each dotted key that may alter what the model learns."""
    # Raising these limits, and pinning the commit that the run began with, are fixes that we suggest.
    allowed = set()
    for name, entry in stored["rewards"].items():
        if entry["type"] in ("python", "llm_judge"):
            allowed |= {f"rewards.{name}.timeout_s", f"rewards.{name}.max_tokens"}
    old_base = info.get("base_model", {})
    if "commit" in old_base and old_base == identify_base(plan.settings):
        allowed.add("model_revision")
    same_data = plan.has_the_data_of(info)
    changed = differences(_with_usual_values(stored), _with_usual_values(plan.settings))
    return {key: change for key, change in changed.items() if key not in allowed and not _is_harmless(key, same_data)}


def describe_process_change(info: Mapping[str, Any], plan: Plan) -> str:
    return f"the number of processes ({info['processes']} -> {plan.processes})"


def why_not_resharded(checkpoint: Path, info: Mapping[str, Any], plan: Plan) -> str | None:
    """Say why the plan's processes cannot load the checkpoint, if so. DeepSpeed saves an optimizer shard for each."""
    if plan.processes != info["processes"] and engine_of(checkpoint) == "DEEPSPEED":
        return f"{describe_process_change(info, plan)}, which DeepSpeed's checkpoint cannot change"
    return None


def _with_usual_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in the keys whose default depends on where they are used. An earlier run has stored these values."""
    rewards = {
        name: {"memory_mb": 1024, **entry} if entry["type"] == "code_execution" else entry
        for name, entry in settings["rewards"].items()
    }
    return {"eval_max_prompts": USUAL_EVAL_PROMPTS, **settings, "rewards": rewards}


def _is_harmless(key: str, same_data: bool) -> bool:
    """Return whether a change to this dotted key leaves what the model learns as it is."""
    if same_data and _CHOOSING_ROWS.fullmatch(key):
        return True
    if key.startswith("rewards."):
        return bool(_HARMLESS.fullmatch(key))
    top_level_key = key.partition(".")[0]
    return bool(_HARMLESS.fullmatch(top_level_key))


def _announce_longer_run(steps: int, plan: Plan) -> None:
    log.info("Continuing the run from %d steps to %d.", steps, plan.steps)
    schedule = plan.settings["lr_scheduler_type"]
    warmup_is_a_share = 0 < plan.settings["warmup_steps"] < 1
    ignores_length = schedule in ("constant_with_warmup", "inverse_sqrt", "reduce_lr_on_plateau", "greedy")
    if schedule != "constant" and (warmup_is_a_share or not ignores_length):
        log.warning(
            "This reshapes the %s learning-rate schedule: it now spans %d steps, where it spanned %d so far.",
            schedule,
            plan.steps,
            steps,
        )
