"""The checks before any weights load. `check` runs them all, and training stops at the first stage that fails."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object
from transformers import TrainerState

from rewardsmith.checks.budget import check_context, describe_plan
from rewardsmith.checks.findings import Findings
from rewardsmith.checks.probes import Prober
from rewardsmith.checks.prompts import check_agreement, check_overlap, describe_sources, measure_prompts
from rewardsmith.checks.rows import Screener, find_ungradable, in_line, try_rewards
from rewardsmith.checks.screen import Screening, screen
from rewardsmith.cluster.allocation import Allocation, find_allocation
from rewardsmith.cluster.plan import launcher_config, plan_launch
from rewardsmith.data.problems import Problem, no_data, no_training_data, salvage_sources
from rewardsmith.data.splits import Splits, build_splits
from rewardsmith.errors import InputError
from rewardsmith.recipe.load import Recipe
from rewardsmith.recipe.schema import Settings
from rewardsmith.rewards.decoding import Decoder, load_tokenizer
from rewardsmith.runs.code import code_of_signal
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.resume import Plan, Start, decide_start, holds_training
from rewardsmith.runs.verifiers import adopt_verifiers, saved_verifiers, synthesize_verifiers
from rewardsmith.training.architecture import check_architecture
from rewardsmith.training.config import rehearse_configs
from rewardsmith.training.extras import check_extras
from rewardsmith.training.modes import loading_whole_models
from rewardsmith.training.ranks import on_main_process
from rewardsmith.training.settings import (
    BATCH_KEYS,
    TrlSettings,
    check_batches,
    read_trl_settings,
    resolved_recipe,
    salvage_trl_settings,
)

_QUICK_SCREENING_S = 6.0
_DATA_KEYS = {key for key in Settings.model_fields if key.startswith("dataset")}
_PROMPT_KEYS = {"system_prompt", "prompt_format", "chat_template", "chat_template_kwargs", "layout"}
_MODEL_KEYS = {"model_name_or_path", "model_revision", "trust_remote_code"}
_LENGTH_KEYS = {"max_prompt_length", "max_completion_length", "vllm_max_model_length"}


@dataclass(frozen=True)
class Data:
    recipe: Recipe
    """With the rewards that can grade."""
    splits: Splits
    problems: list[Problem]
    """Each once, in random order."""
    decoder: Decoder | None
    longest_prompt: int | None


@dataclass(frozen=True)
class Prepared:
    """What training starts from."""

    tokenizer: Any
    splits: Splits
    verifiers: dict[str, str]
    left_out: dict[str, str]
    plan: Plan


def check_recipe(
    recipe: Recipe, allocation: Allocation | None, accelerator: str | None, recipe_only: bool, findings: Findings
) -> None:
    """With no allocation, the plan is for this machine, or for one process if `recipe_only`."""
    recipe = recipe if recipe_only else with_defaults_of_its_run(recipe)
    trl, processes = salvage_trl_settings(recipe, findings), 1
    with findings.collecting("per_device_train_batch_size"):
        processes = _count_processes(trl, allocation, accelerator, recipe_only)
    check_batches(recipe, trl, processes, findings)
    with findings.collecting():
        rehearse_configs(recipe, trl, with_extras=not recipe_only)
    if recipe_only:
        recipe.signal.passing(lambda term: term.reward.check_files(), findings)
        if not recipe.settings.sources() and not findings.keys & _DATA_KEYS:
            findings.add(no_data(recipe))
        return _without_data(recipe, trl, processes, findings)

    with findings.collecting():
        check_extras(recipe, trl, accelerator)
    if (data := _examine_data(recipe, trl, findings)) is None:
        findings.skipped.append("the rows and the prompts")
        return _without_data(recipe, trl, processes, findings)
    screener = partial(screen, data.recipe, seconds=min(_QUICK_SCREENING_S, recipe.settings.guards.screening_s))
    try:
        prepared = _examine_rows(data, trl, processes, screener, findings)
    except InputError as error:
        findings.add(error)
        findings.skipped.append("the rows")
        return _without_data(recipe, trl, processes, findings)
    if not findings.errors:
        with findings.collecting():
            start_in(RunFolder(_output_dir(trl)), prepared.plan)
    return None


def prepare(recipe: Recipe, trl: TrlSettings, findings: Findings) -> Prepared:
    """Every rank must call this, after it has joined the process group."""
    with findings:
        check_extras(recipe, trl, None)
    with loading_whole_models():
        with findings, PartialState().main_process_first():
            data = _examine_data(recipe, trl, findings)
        assert data
        with findings:
            return _examine_rows(data, trl, PartialState().num_processes, partial(_screen_together, recipe), findings)


def with_defaults_of_its_run(recipe: Recipe) -> Recipe:
    """A run that goes on keeps the defaults that it began with. Any fault met here is reported by a later check."""
    with suppress(InputError):
        folder = RunFolder(Path(str(recipe.trl.get("output_dir") or ".")).expanduser())
        if holds_training(folder):
            stored = read_trl_settings(folder.load_recipe()).complete
            return replace(recipe, defaults={key: stored[key] for key in recipe.defaults})
    return recipe


def start_in(folder: RunFolder, plan: Plan) -> Start:
    def stored_settings() -> dict[str, Any]:
        stored = folder.load_recipe()
        return resolved_recipe(stored, read_trl_settings(stored).complete)

    return decide_start(folder, plan, stored_settings)


def _count_processes(
    trl: TrlSettings, allocation: Allocation | None, accelerator: str | None, recipe_only: bool
) -> int:
    launcher_config(accelerator or "ddp")
    if recipe_only:
        return len(allocation.nodes) * max(len(allocation.gpus), 1) if allocation else 1
    if allocation is None and not (allocation := find_allocation()).gpus:
        return len(allocation.nodes)  # A login node, perhaps: nothing shows where a vLLM server would run.
    named = {key: trl.complete[key] or "." for key in ("model_name_or_path", "output_dir")}
    return plan_launch(allocation, trl.complete | named, trl.given, accelerator, []).processes


def _without_data(recipe: Recipe, trl: TrlSettings, processes: int, findings: Findings) -> None:
    longest = recipe.settings.max_prompt_length
    if not findings.keys & _LENGTH_KEYS:
        check_context(trl.complete, longest, None, f"{recipe.path}: ", findings)
    if not findings.keys & BATCH_KEYS:
        findings.facts += describe_plan(trl.batch_plan(processes), trl.complete, None, longest)


def _examine_data(recipe: Recipe, trl: TrlSettings, findings: Findings) -> Data | None:
    decoder, positions = None, None
    if "output_dir" not in findings.keys:
        with findings.collecting("output_dir"):
            RunFolder(_output_dir(trl)).check_writable()
    if not findings.keys & _MODEL_KEYS:
        with findings.collecting():
            model = trl.complete["model_name_or_path"]
            tokenizer = load_tokenizer(model, padding_side="left", **recipe.tokenizer_options)
            decoder = Decoder(tokenizer, trl.complete["chat_template_kwargs"] or {})
            positions = check_architecture(recipe, trl, findings)
    if findings.keys & _DATA_KEYS:
        recipe.signal.passing(lambda term: term.reward.prepare(), findings)
        return None
    recipe, opened = salvage_sources(recipe, findings)
    if "datasets" in findings.keys:
        return None
    with findings.collecting():
        splits = build_splits(recipe, opened, decoder)
        problems, longest = in_line(splits), None
        describe_sources(recipe, splits, findings)
        check_overlap(splits, findings)
        if decoder is None or findings.keys & _PROMPT_KEYS:
            findings.skipped.append("the rendered prompts")
        else:
            longest = measure_prompts(problems, decoder, findings)
            check_agreement(recipe, problems, decoder, findings)
        if not findings.keys & _LENGTH_KEYS:
            check_context(trl.complete, longest, positions, f"{recipe.path}: ", findings)
        return Data(recipe, splits, problems, decoder, longest)
    return None


def _examine_rows(data: Data, trl: TrlSettings, processes: int, screener: Screener, findings: Findings) -> Prepared:
    recipe, splits, folder = data.recipe, data.splits, RunFolder(_output_dir(trl))
    goes_on = False
    if "output_dir" not in findings.keys:
        with findings.collecting():
            goes_on = on_main_process(lambda: holds_training(folder))
    # A run that goes on keeps its verifiers and its rows, whatever a new look at them would find.
    verifiers = on_main_process(lambda: saved_verifiers(recipe, folder)) if goes_on else {}
    verifiers |= on_main_process(lambda: synthesize_verifiers(recipe, splits.origins, but_not=verifiers))
    adopt_verifiers(recipe, verifiers)
    if goes_on:
        left_out = on_main_process(folder.read_left_out)
        findings.facts.append(
            f"Rows: the run in {folder.path} goes on, without the {len(left_out):,} that it left out."
        )
    else:
        _refuse_stale_weights(recipe, findings)
        left_out = find_ungradable(recipe, splits, data.problems, screener, findings)
        usable = [problem for problem in data.problems if problem.id not in left_out]
        try_rewards(_prober(data, trl), usable, findings)
    splits = splits.without(left_out)
    steps = _count_steps(replace(data, splits=splits), trl, processes, findings)
    settings, code = resolved_recipe(recipe, trl.complete), code_of_signal(recipe.signal)
    plan = Plan(settings, steps, processes, splits.digest, code, recipe.settings.allow_reward_edits)
    return Prepared(data.decoder and data.decoder.tokenizer, splits, verifiers, left_out, plan)


def _refuse_stale_weights(recipe: Recipe, findings: Findings) -> None:
    source = RunFolder(Path(recipe.model.model_name_or_path or "."))
    with findings.collecting():
        if source.has_model() and (newest := source.newest_weights()) != source.path:
            findings.add(
                f"{recipe.path}: model_name_or_path is a run that is not finished, and its final model is from an "
                f"earlier end. Name {newest}, or finish that run."
            )


def _count_steps(data: Data, trl: TrlSettings, processes: int, findings: Findings) -> int:
    splits, batches, where = data.splits, trl.batch_plan(processes), f"{data.recipe.path}: "
    if not splits.parts:
        raise InputError(no_training_data(data.recipe))
    if findings.keys & BATCH_KEYS or not all(part.train for part in splits.parts):
        findings.skipped.append("the plan")
        return 0
    if data.recipe.model.validates and not splits.validation:
        findings.add(f"{where}eval_strategy is set, but no prompt is left to validate on. Add rows to validation.")
    is_async = data.recipe.settings.trainer == "async"
    if is_async and isinstance(splits.train[0].prompt, str):
        findings.add(f"{where}trainer: async takes only chat prompts. Set prompt_format: chat, or use trainer: sync.")
    if not is_async and len(splits.train) < batches.prompts:
        findings.add(
            f"{where}one generation batch needs {batches.prompts} prompts, but the training data has "
            f"{len(splits.train)}, after {len(splits.held_out)} were held out. Add rows, or use a smaller batch."
        )
        return 0
    findings.facts += describe_plan(batches, trl.complete, len(splits.train), data.longest_prompt)
    if is_async:
        return int(trl.complete["max_steps"])
    return batches.total_steps(len(splits.train), trl.complete["num_train_epochs"], trl.complete["max_steps"])


def _screen_together(recipe: Recipe, problems: Sequence[Problem]) -> Screening:
    """Each rank takes its share."""
    ranks = PartialState()
    own = screen(recipe, problems[ranks.process_index :: ranks.num_processes], recipe.settings.guards.screening_s)
    everyones: list[Screening] = gather_object([own])
    left_out = {id_: why for each in everyones for id_, why in each.left_out.items()}
    return Screening(set().union(*(each.seen for each in everyones)), dict(sorted(left_out.items())))


def _prober(data: Data, trl: TrlSettings) -> Prober:
    state = TrainerState(max_steps=max(trl.complete["max_steps"], 1), epoch=0.0, num_train_epochs=1)
    if data.decoder is None:
        return Prober(data.recipe, lambda text: [], lambda prompt: False, state)
    return Prober(data.recipe, data.decoder.encode, data.decoder.starts_in_reasoning, state)


def _output_dir(trl: TrlSettings) -> Path:
    return Path(trl.complete["output_dir"] or ".").expanduser()
