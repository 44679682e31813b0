"""Check a recipe and its data before any weights load.

`check` runs all the stages, and training stops at the first that fails.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import PartialState

from rewardsmith.cluster.allocation import Allocation
from rewardsmith.data.splits import Splits, build_splits
from rewardsmith.errors import InputError
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.options import locate
from rewardsmith.preflight.episodes import try_episodes
from rewardsmith.preflight.findings import Findings
from rewardsmith.preflight.plan import check_context
from rewardsmith.preflight.prompts import check_agreement, measure_prompts
from rewardsmith.preflight.rows import shuffled_problems
from rewardsmith.preparation.data import data_spec, examine_sources
from rewardsmith.preparation.episodes import load_setups, require_chat
from rewardsmith.probes.gradable_rows import screen
from rewardsmith.recipe.load import Recipe
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.forks import checkpoint_to_fork, start_of_a_fork
from rewardsmith.runs.resume import Plan, Start, decide_start, holds_training
from rewardsmith.training.architecture import check_architecture, read_config
from rewardsmith.training.extras import check_extras
from rewardsmith.training.hardware import loading_whole_models
from rewardsmith.training.memory import Hardware, check_memory, planned_hardware, running_hardware
from rewardsmith.training.recipe_checks import check_keys, plan_without_data
from rewardsmith.training.run_plan import Data, examine_rows, graded_splits, output_dir_of
from rewardsmith.training.screening import screen_together
from rewardsmith.training.sft_data import Examples
from rewardsmith.training.sft_plan import ROWS_CHECKED, examples_of
from rewardsmith.training.trl_config.keys import (
    TrlSettings,
    read_trl_settings,
    resolved_recipe,
)


@dataclass(frozen=True)
class Model:
    """What is known of a model without its weights. A field is None if it could not be read."""

    tokenizer: ChatTokenizer | None = None
    config: Any = None
    positions: int | None = None


@dataclass(frozen=True)
class Prepared:
    """What training starts from."""

    recipe: Recipe
    """It is ready to grade."""
    trl: TrlSettings
    tokenizer: ChatTokenizer
    splits: Splits
    left_out: dict[str, str]
    plan: Plan
    screened: frozenset[str]
    """The ids of the rows that are known to be gradable."""
    positions: int | None
    """The most tokens that an episode of several turns may fill. Any other is known to fit."""
    examples: Examples | None
    """The tokenized rows, under `method: sft`."""


def check_recipe(
    recipe: Recipe, allocation: Allocation | None, accelerator: str | None, gpu_memory: float | None, findings: Findings
) -> None:
    """Run every check that can run. With no allocation, plan for this machine. `gpu_memory` is each GPU's, in GB."""
    recipe = with_defaults_of_its_run(recipe)
    trl, processes = check_keys(recipe, allocation, accelerator, findings, recipe_only=False)
    with findings.collecting():
        check_extras(recipe, trl, accelerator)
    model = _examine_model(recipe, trl, findings)
    data = _examine_data(recipe, trl, model, findings)
    data = data and _with_examples(data, trl, model, ROWS_CHECKED, findings)
    plan = _check_data_quickly(data, trl, processes, findings)
    if plan is None:
        plan_without_data(recipe, trl, processes, findings)
    elif not findings.errors and not trl.complete.get("packing"):  # Packed rows are counted only in training.
        with findings.collecting():
            start = start_in(RunFolder(output_dir_of(trl)), plan)
            if start.already_finished:
                findings.facts.append("Start: the run in output_dir is finished. A larger max_steps continues it.")
            elif start.checkpoint:
                findings.facts.append(f"Start: from {start.checkpoint}.")

    if model.config is None or not findings.passed("settings", "batch keys", "training keys"):
        return
    with findings.collecting():
        hardware = planned_hardware(trl, allocation, accelerator, gpu_memory)
        if hardware:
            _check_memory(recipe, trl, model, data, hardware, findings)


def _check_data_quickly(data: Data | None, trl: TrlSettings, processes: int, findings: Findings) -> Plan | None:
    """Screen the rows for a few seconds only. Return the run's plan, or None if a fault leaves no data to plan on."""
    if data is None:
        findings.skipped.append("the rows and the prompts")
        return None
    screener = partial(screen, seconds=data.recipe.settings.guards.screening_s)
    try:
        return examine_rows(data, trl, processes, screener, findings).plan
    except InputError as error:
        findings.add(error)
        findings.skipped.append("the rows")
        return None


def prepare(recipe: Recipe, trl: TrlSettings, findings: Findings) -> Prepared:
    """Check and load what training needs. Every rank must call this, after it has joined the process group."""
    with findings:
        check_extras(recipe, trl, None)
    with loading_whole_models():
        with findings, PartialState().main_process_first():
            model = _examine_model(recipe, trl, findings)
            data = _examine_data(recipe, trl, model, findings)
        assert data
        with findings:
            data = _with_examples(data, trl, model, None, findings)
        assert data.tokenizer
        with findings:
            processes = PartialState().num_processes
            rows = examine_rows(data, trl, processes, screen_together, findings)
        hardware = running_hardware(trl)
        if hardware and model.config:
            _check_memory(recipe, trl, model, data, hardware, findings)
    recipe = replace(rows.recipe, run_folder=output_dir_of(trl))
    positions = _context_of_engine(trl, model) if recipe.rules.has_several_turns else None
    return Prepared(
        recipe, trl, data.tokenizer, rows.splits, rows.left_out, rows.plan, rows.screened, positions, data.examples
    )


def _with_examples(data: Data, trl: TrlSettings, model: Model, most: int | None, findings: Findings) -> Data:
    """Under SFT, tokenize the rows, or `most` of them."""
    if data.recipe.settings.method == "sft" and data.tokenizer and findings.passed("training keys"):
        with findings.collecting():
            examples = examples_of(data.recipe, trl, data.splits, data.tokenizer, model.positions, most)
            return replace(data, examples=examples)
    return data


def _context_of_engine(trl: TrlSettings, model: Model) -> int | None:
    keys = trl.complete
    limits = [model.positions, keys["use_vllm"] and keys["vllm_max_model_length"], keys.get("token_budget")]
    return min(filter(None, limits), default=None)


def with_defaults_of_its_run(recipe: Recipe) -> Recipe:
    """A resumed or forked run keeps the defaults that it began with. A later check reports any fault."""
    with suppress(InputError):
        output_dir = str(recipe.trl.get("output_dir") or ".")
        folder = RunFolder(Path(output_dir).expanduser())
        if not holds_training(folder):
            forked = checkpoint_to_fork(locate(recipe.trl.get("resume_from_checkpoint")), folder.path)
            folder = RunFolder(forked.parent) if forked else folder
        if holds_training(folder):
            stored = read_trl_settings(folder.load_recipe()).complete
            defaults = {key: stored[key] for key in recipe.defaults}
            return replace(recipe, defaults=defaults, reads_data_as_in_0_1=folder.began_with_0_1())
    return recipe


def start_in(folder: RunFolder, plan: Plan) -> Start:
    """Decide where training starts in this folder, and refuse a plan that does not fit the run that it holds."""
    if not holds_training(folder):
        forked = checkpoint_to_fork(plan.settings["resume_from_checkpoint"], folder.path)
        if forked:
            return start_of_a_fork(forked, plan, _settings_of(RunFolder(forked.parent)))
    return decide_start(folder, plan, partial(_settings_of, folder))


def _settings_of(folder: RunFolder) -> dict[str, Any]:
    stored = folder.load_recipe()
    return resolved_recipe(stored, read_trl_settings(stored).complete)


def _check_memory(
    recipe: Recipe, trl: TrlSettings, model: Model, data: Data | None, hardware: Hardware, findings: Findings
) -> None:
    """Without the data, the recipe's limit stands in for the longest prompt. A row of SFT counts as one completion."""
    prompt = (data and data.longest_prompt) or recipe.settings.max_prompt_length or 1
    if data and data.examples:
        lengths = data.examples.lengths(data.splits.train.without(data.examples.faults()))
        longest = trl.complete["max_length"] if trl.complete["packing"] else int(lengths.max(initial=1))
        trl, prompt = replace(trl, complete=trl.complete | {"max_completion_length": longest}), 1
    check_memory(recipe, trl, model.config, prompt, hardware, findings)


def _examine_model(recipe: Recipe, trl: TrlSettings, findings: Findings) -> Model:
    """Load the tokenizer and the config, and check the recipe against the architecture."""
    if not findings.passed("model keys"):
        return Model()
    with findings.collecting():
        loaded = recipe.load_tokenizer(trl.complete["model_name_or_path"], padding_side="left")
        _set_end_token(loaded, trl.complete.get("eos_token"), recipe)
        tokenizer = recipe.chat_tokenizer(loaded)
        config = read_config(recipe, trl, findings)
        if config is None:
            return Model(tokenizer)
        return Model(tokenizer, config, check_architecture(config, recipe, trl, findings))
    return Model()


def _set_end_token(tokenizer: Any, token: str | None, recipe: Recipe) -> None:
    if token and token not in tokenizer.get_vocab():
        raise InputError(f"{recipe.path}: eos_token: the model has no token {token!r}. Name one that it has.")
    if token:
        tokenizer.eos_token = token


def _examine_data(recipe: Recipe, trl: TrlSettings, model: Model, findings: Findings) -> Data | None:
    """Read the data and check its prompts. Return None if a fault leaves no data to check."""
    if findings.passed("output_dir"):
        with findings.collecting("output_dir"):
            folder = RunFolder(output_dir_of(trl))
            folder.check_writable()
            folder.read_info()  # It refuses a folder that holds something else than a run.

    tokenizer = model.tokenizer
    if not findings.passed("settings"):
        recipe.signal.passing(lambda entry: entry.reward.prepare(), findings)
        return None
    with findings.collecting("data"):
        load_setups(recipe)
    recipe, opened = examine_sources(recipe, findings)
    if not findings.passed("data"):
        return None

    with findings.collecting():
        splits = build_splits(data_spec(recipe), opened, tokenizer)
        require_chat(recipe, splits)
        problems = shuffled_problems(graded_splits(recipe, splits))
        if not problems:
            return Data(recipe, splits, tokenizer, None)
        if tokenizer is None:
            longest = None
            findings.skipped.append("the rendered prompts")
        else:
            longest = measure_prompts(problems, tokenizer, findings)
            longest += try_episodes(recipe, problems, tokenizer, findings)
            check_agreement(recipe, problems, tokenizer, findings)
        if findings.passed("settings", "model keys"):
            check_context(trl.complete, longest, model.positions, f"{recipe.path}: ", findings)
        return Data(recipe, splits, tokenizer, longest)
    return None
