"""How much a step trains on, however that is cut into micro-batches and shared among processes."""

from collections.abc import Mapping
from typing import Any

from rewardsmith.recipe.batches import BatchPlan

MICRO_BATCH_KEYS = (
    "per_device_train_batch_size", "gradient_accumulation_steps", "steps_per_generation", "generation_batch_size",
)  # fmt: skip


def rows_per_step(settings: Mapping[str, Any], processes: int) -> int:
    return BatchPlan.of(settings, processes).rows_per_step


def prompts_per_step(settings: Mapping[str, Any], processes: int) -> float:
    batches = BatchPlan.of(settings, processes)
    return batches.rows_per_step / batches.num_generations / batches.num_iterations


def have_equal_steps(old: Mapping[str, Any], old_processes: int, new: Mapping[str, Any], new_processes: int) -> bool:
    """Return whether steps and generation batches keep their sizes. The async trainer's have no fixed size."""
    before, after = BatchPlan.of(old, old_processes), BatchPlan.of(new, new_processes)
    are_equal = (before.rows_per_step, before.completions) == (after.rows_per_step, after.completions)
    return are_equal and new["trainer"] != "async"
