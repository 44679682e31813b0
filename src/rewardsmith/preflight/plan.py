"""Describe the steps and tokens of a run, and check that its longest sequence fits."""

from collections.abc import Mapping
from typing import Any

from rewardsmith.preflight.findings import Findings
from rewardsmith.recipe.batches import BatchPlan
from rewardsmith.wording import pluralize


def describe_plan(
    batches: BatchPlan, trl: Mapping[str, Any], train_prompts: int | None, longest_prompt: int | None
) -> list[str]:
    """Return the lines that describe a run. `trl` holds every TRL key, and a count is None if it needs the data."""
    if "token_budget" in trl:
        return _describe_async_plan(batches, trl)
    lines = [_describe_step(batches), _describe_run(batches, trl, train_prompts)]
    if trl["max_completion_length"]:
        lines.append(_describe_tokens(batches, trl["max_completion_length"], longest_prompt))
    return lines


def _describe_async_plan(batches: BatchPlan, trl: Mapping[str, Any]) -> list[str]:
    budget = trl["token_budget"] or trl["vllm_max_model_length"]
    passes = batches.processes * batches.accumulation
    size = f"at most {passes * budget:,} tokens" if budget else "each as long as the server's context"
    return [
        f"Step: {pluralize(passes, 'pass')} of packed completions, {size}, in groups of {batches.num_generations}.",
        f"Run: {pluralize(trl['max_steps'], 'step')}, by the asynchronous trainer.",
    ]


def _describe_step(batches: BatchPlan) -> str:
    completions = batches.rows_per_step
    prompts = completions / batches.num_generations
    noun = "prompt" if prompts == 1 else "prompts"
    line = (
        f"Step: {prompts:,g} {noun} x {batches.num_generations} = {completions:,} completions "
        f"({batches.per_device} per device x {pluralize(batches.processes, 'process')} x "
        f"{pluralize(batches.accumulation, 'accumulation step')})."
    )
    if batches.completions != completions or batches.num_iterations > 1:
        line += f" They are generated {batches.completions:,} at a time, and used {batches.num_iterations}x."
    return line


def _describe_run(batches: BatchPlan, trl: Mapping[str, Any], train_prompts: int | None) -> str:
    if train_prompts:
        steps = batches.total_steps(train_prompts, trl["num_train_epochs"], trl["max_steps"])
        prompts_per_step = batches.rows_per_step / batches.num_generations
        epochs = steps * prompts_per_step / batches.num_iterations / train_prompts
        return f"Run: {pluralize(steps, 'step')}, {pluralize(epochs, 'epoch')} of {pluralize(train_prompts, 'prompt')}."
    if trl["max_steps"] > 0:
        return f"Run: {pluralize(trl['max_steps'], 'step')}."
    return f"Run: {pluralize(trl['num_train_epochs'], 'epoch')}."


def _describe_tokens(batches: BatchPlan, longest_completion: int, longest_prompt: int | None) -> str:
    if longest_prompt:
        sequence = longest_prompt + longest_completion
        breakdown = f"{longest_prompt:,} + {longest_completion:,} each"
    else:
        sequence = longest_completion
        breakdown = f"{longest_completion:,} each, and their prompts"
    per_step = batches.rows_per_step * sequence
    per_pass = batches.per_device * sequence
    return f"Tokens: at most {per_step:,} a step ({breakdown}), and {per_pass:,} in one device's pass."


def check_context(
    trl: Mapping[str, Any], longest_prompt: int | None, positions: int | None, where: str, findings: Findings
) -> None:
    """Check that the longest sequence fits the model, the token budget and vLLM's context.

    `positions` is the most tokens that the model can attend to.
    """
    completion = trl["max_completion_length"] or 0
    needed = (longest_prompt or 1) + completion
    budget = trl.get("token_budget")
    served = trl["vllm_max_model_length"] if trl["use_vllm"] else None

    setting = f"max_completion_length ({completion:,})"
    if longest_prompt:
        exceeds = f"{where}the longest prompt ({longest_prompt:,} tokens) and {setting} come to more than"
    else:
        exceeds = f"{where}{setting} comes to more than"

    if positions and needed > positions:
        findings.add(
            f"{exceeds} the {positions:,} positions that the model has. Lower max_completion_length, "
            "or drop long prompts with max_prompt_length."
        )
    elif budget and needed > budget:
        findings.add(f"{exceeds} token_budget ({budget:,}). Raise that to {needed:,}.")
    elif served and needed > served:
        findings.add(
            f"{exceeds} vllm_max_model_length ({served:,}). Raise that to {needed:,}, or drop long "
            "prompts with max_prompt_length."
        )
    elif served and positions and served > positions:
        findings.add(
            f"{where}vllm_max_model_length is {served:,}, which vLLM refuses for a model with {positions:,} positions. "
            "Lower it."
        )
