"""The checks that need only the recipe. They are all of `check --recipe-only`, which seldom has to import TRL."""

from rewardsmith.cache import remembered
from rewardsmith.cluster.allocation import Allocation, find_allocation
from rewardsmith.cluster.plan import launcher_config, plan_launch
from rewardsmith.imports import importing_much
from rewardsmith.preflight.findings import Findings
from rewardsmith.preflight.plan import check_context, describe_plan
from rewardsmith.preparation.data import no_data
from rewardsmith.preparation.episodes import check_files
from rewardsmith.recipe.load import Recipe
from rewardsmith.recipe.stages import BATCH_KEYS
from rewardsmith.training.trl_config.installed import installed_versions
from rewardsmith.training.trl_config.keys import (
    TrlSettings,
    check_batches,
    check_deepspeed_file,
    export_hub_token,
    parse_trl_settings,
)

_NEVER_REFUSED_BY_TRL = {
    "model_name_or_path", "output_dir", "run_name", "seed", "learning_rate", "weight_decay", "max_grad_norm", "beta",
    "max_steps", "num_train_epochs", "max_completion_length", "temperature", "top_p", "top_k", "min_p", "epsilon",
    "epsilon_high", "lora_r", "lora_alpha", "save_total_limit", *(BATCH_KEYS - {"num_generations"}),
}  # fmt: skip
"""Once our own rules have passed, TRL's configs take any value of these."""


def check_recipe_only(
    recipe: Recipe, allocation: Allocation | None, accelerator: str | None, findings: Findings
) -> None:
    """With no allocation, plan for one process."""
    trl, processes = check_keys(recipe, allocation, accelerator, findings, recipe_only=True)
    recipe.signal.passing(lambda entry: entry.reward.check_files(), findings)
    with findings.collecting():
        check_files(recipe)
    if not recipe.settings.sources() and findings.passed("settings"):
        findings.add(no_data(recipe))
    plan_without_data(recipe, trl, processes, findings)


def check_keys(
    recipe: Recipe, allocation: Allocation | None, accelerator: str | None, findings: Findings, recipe_only: bool
) -> tuple[TrlSettings, int]:
    """Check TRL's keys. Return them, and the number of processes that would train."""
    trl = parse_trl_settings(recipe, findings)
    processes = 1
    with findings.collecting("batch keys"):
        processes = _count_processes(trl, allocation, accelerator, recipe_only)
    check_batches(recipe, trl, processes, findings)
    if findings.passed("training keys"):
        with findings.collecting():
            validate_with_trl(recipe, trl, with_extras=not recipe_only)
    else:
        findings.skipped.append("how TRL's keys go together")
    return trl, processes


def validate_with_trl(recipe: Recipe, trl: TrlSettings, with_extras: bool) -> None:
    """Let TRL's configs check the keys. Without `with_extras`, keys that have passed before are not tried again."""

    def validate() -> None:
        with importing_much():
            from rewardsmith.training.trl_config.build import validate_configs
        validate_configs(recipe, trl, with_extras)

    if with_extras:
        validate()
        return
    # Building the configs does these two as well, but a cached result skips that.
    check_deepspeed_file(trl)
    export_hub_token(trl.stored)
    kind = recipe.settings.trainer_kind
    ignored = _NEVER_REFUSED_BY_TRL | ({"num_generations"} if kind != "async" else set())
    keys = {key: value for key, value in trl.stored.items() if key not in ignored}
    remembered(("TRL takes", installed_versions(), kind, sorted(keys.items())), validate, always=True)


def _count_processes(
    trl: TrlSettings, allocation: Allocation | None, accelerator: str | None, recipe_only: bool
) -> int:
    """Return how many processes would train."""
    launcher_config(accelerator or "ddp")  # It refuses an unknown name.
    if recipe_only:
        if not allocation:
            return 1
        return len(allocation.nodes) * max(len(allocation.gpus), 1)
    if allocation is None:
        allocation = find_allocation()
        if not allocation.gpus:
            return len(allocation.nodes)  # A login node, perhaps: nothing shows where a vLLM server would run.
    named = {key: trl.complete[key] or "." for key in ("model_name_or_path", "output_dir")}
    return plan_launch(allocation, trl.complete | named, trl.given, accelerator, []).processes


def plan_without_data(recipe: Recipe, trl: TrlSettings, processes: int, findings: Findings) -> None:
    """Check and describe as much of the plan as the recipe alone decides."""
    longest = recipe.settings.max_prompt_length
    if findings.passed("settings", "model keys"):
        check_context(trl.complete, longest, None, f"{recipe.path}: ", findings)
    if findings.passed("settings", "batch keys") and recipe.settings.method == "grpo":
        findings.facts += describe_plan(trl.batch_plan(processes), trl.complete, None, longest)
    elif not findings.passed("settings"):
        findings.skipped.append("the batch sizes")
