"""What a run will do, and whether its sequences fit."""

from collections.abc import Mapping
from typing import Any

from rewardsmith.preflight.findings import Findings
from rewardsmith.recipe.batches import BatchPlan
from rewardsmith.wording import pluralize


def describe_plan(
    batches: BatchPlan, trl: Mapping[str, Any], train_prompts: int | None, longest_prompt: int | None
) -> list[str]:
    """`trl` holds every TRL key. What is None is not known without the data."""
    if "token_budget" in trl:
        budget, passes = trl["token_budget"] or trl["vllm_max_model_length"], batches.processes * batches.accumulation
        size = f"at most {passes * budget:,} tokens" if budget else "each as long as the server's context"
        return [
            f"Step: {pluralize(passes, 'pass')} of packed completions, {size}, in groups of {batches.num_generations}.",
            f"Run: {pluralize(trl['max_steps'], 'step')}, by the asynchronous trainer.",
        ]
    per_step, limit = batches.per_device * batches.processes * batches.accumulation, trl["max_completion_length"]
    prompts = per_step / batches.num_generations
    lines = [
        f"Step: {prompts:,g} prompt{'s' * (prompts != 1)} x {batches.num_generations} = {per_step:,} completions "
        f"({batches.per_device} per device x {pluralize(batches.processes, 'process')} x "
        f"{pluralize(batches.accumulation, 'accumulation step')})."
    ]
    if batches.completions != per_step or batches.num_iterations > 1:
        lines[0] += f" They are generated {batches.completions:,} at a time, and used {batches.num_iterations}x."
    if train_prompts:
        steps = batches.total_steps(train_prompts, trl["num_train_epochs"], trl["max_steps"])
        epochs = steps * prompts / batches.num_iterations / train_prompts
        lines.append(f"Run: {pluralize(steps, 'step')}, {epochs:.3g} epochs of {pluralize(train_prompts, 'prompt')}.")
    else:
        length = pluralize(trl["max_steps"], "step") if trl["max_steps"] > 0 else f"{trl['num_train_epochs']:g} epochs"
        lines.append(f"Run: {length}.")
    if limit:
        sequence = (longest_prompt or 0) + limit
        of_what = f"{longest_prompt:,} + {limit:,} each" if longest_prompt else f"{limit:,} each, and their prompts"
        lines.append(
            f"Tokens: at most {per_step * sequence:,} a step ({of_what}), and {batches.per_device * sequence:,} in "
            "one device's pass."
        )
    return lines


def check_context(
    trl: Mapping[str, Any], longest_prompt: int | None, positions: int | None, where: str, findings: Findings
) -> None:
    """`positions` is the most tokens that the model can attend to."""
    completion = trl["max_completion_length"] or 0
    needed = (longest_prompt or 1) + completion
    served = trl["vllm_max_model_length"] if trl["use_vllm"] else None
    sum_ = f"max_completion_length ({completion:,})"
    sum_ = f"the longest prompt ({longest_prompt:,} tokens) and {sum_} come" if longest_prompt else f"{sum_} comes"
    if positions and needed > positions:
        findings.add(
            f"{where}{sum_} to more than the {positions:,} positions that the model has. Lower max_completion_length, "
            "or drop long prompts with max_prompt_length."
        )
    elif (budget := trl.get("token_budget")) and needed > budget:
        findings.add(f"{where}{sum_} to more than token_budget ({budget:,}). Raise that to {needed:,}.")
    elif served and needed > served:
        findings.add(
            f"{where}{sum_} to more than vllm_max_model_length ({served:,}). Raise that to {needed:,}, or drop long "
            "prompts with max_prompt_length."
        )
