"""Check that the weights are worth training on and saving: finite, and the same on every rank that holds a copy."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from safetensors import SafetensorError
from torch import Tensor
from torch.distributed.tensor import DTensor
from transformers import TrainerCallback

from rewardsmith.errors import StorageError, TrainingError

_STEPS_BETWEEN_COMPARISONS = 10


class CheckWeights(TrainerCallback):
    """Checks after each step that the weights are finite, and every few steps that the ranks' copies are equal."""

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any = None, **objects: Any) -> None:
        compares = state.global_step % _STEPS_BETWEEN_COMPARISONS == 1
        check_weights(model, state.global_step, compares)


def check_weights(model: Any, step: int, compares_replicas: bool = True) -> None:
    """Raise TrainingError if the weights are not sound. Every rank must call this, and all come to the same verdict."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    is_finite = _are_finite([_held_here(weight) for weight in trained])
    checksums = []
    if compares_replicas and torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1:
        checksums = _checksums([weight.detach() for weight in trained if not _is_sharded(weight)])
    finite_by_rank, checksums_by_rank = zip(*gather_object([(is_finite, checksums)]), strict=True)

    not_saved = "They are not saved, and any earlier checkpoint is untouched."
    if not all(finite_by_rank):
        raise TrainingError(
            f"stopped at step {step}, because the weights hold NaN or infinity. {not_saved} Look at grad_norm in "
            "metrics.jsonl. A lower learning_rate, or bf16 in place of fp16, is the usual cure."
        )
    for rank, checksums in enumerate(checksums_by_rank):
        if checksums != checksums_by_rank[0]:
            raise TrainingError(
                f"stopped at step {step}, because the weights of rank {rank} differ from those of rank 0, so the ranks "
                f"are not training one model. {not_saved} Check that all nodes have the same hardware and packages, "
                "and that no code of yours changes the model."
            )


@contextmanager
def explaining_a_failed_save(what: str, folder: Path) -> Iterator[None]:
    """Turn a failed write within the block into a StorageError that says how much room is left."""
    try:
        yield
    except (OSError, SafetensorError, RuntimeError) as error:
        # torch reports a failed write as a RuntimeError from its zip container.
        if isinstance(error, RuntimeError) and "inline_container" not in str(error):
            raise
        free = f"{shutil.disk_usage(folder).free / 2**30:.1f} GB"
        raise StorageError(
            f"{what} could not be saved in {folder}, where {free} are free: {str(error).splitlines()[0]}. "
            "Make room, and the same command resumes from the last complete checkpoint."
        ) from None


def _is_sharded(weight: Tensor) -> bool:
    return isinstance(weight, DTensor) or hasattr(weight, "ds_tensor") or hasattr(weight, "_fsdp_flattened")


def _held_here(weight: Tensor) -> Tensor:
    """Return the whole weight, or this rank's shard under FSDP or ZeRO-3."""
    if isinstance(weight, DTensor):
        return weight.to_local().detach()
    return getattr(weight, "ds_tensor", weight).detach()


def _are_finite(weights: Sequence[Tensor]) -> bool:
    """A sum keeps any NaN or infinity, and needs no memory."""
    sums = [weight.sum(dtype=torch.float32) for weight in weights]
    return bool(torch.stack([total.to(sums[0].device) for total in sums]).isfinite().all())


def _checksums(weights: Sequence[Tensor]) -> list[int]:
    """Sum each weight's bits as integers that wrap around. That is exact in any order of addition."""
    checksums = []
    for weight in weights:
        bits = weight.view(torch.int32 if weight.element_size() == 4 else torch.int16)
        checksums.append(int(bits.sum(dtype=bits.dtype)))
    return checksums
