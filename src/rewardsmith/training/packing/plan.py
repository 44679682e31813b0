"""Decide which savings a run's loss pass gets, and say in the log why it lacks the others."""

import logging
from dataclasses import dataclass
from typing import Any

import torch

from rewardsmith.training.packing import support
from rewardsmith.training.packing.padding import Trim, safe_trim
from rewardsmith.training.packing.varlen import Kernel, why_not_trusted
from rewardsmith.training.ranks import ProcessGroup

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    packs: bool
    """Whether a micro-batch may run as one row, with each prompt once."""
    kernel: Kernel | None
    """What computes the attention of such a row on a GPU."""
    trim: Trim
    """The padding that rows lose when they are not packed."""
    rebalances: bool
    """Whether rows may move to another micro-batch."""
    skips: bool
    """Whether rows with no advantage are left out. With an auxiliary loss, only the head leaves them out."""


def plan_loss_pass(args: Any, model: Any, facts: support.TrainerFacts) -> Plan | None:
    """Return None if the loss pass stays TRL's own. Every rank must call this."""
    if not applies(support.why_not_our_pass(args, model, facts), "The loss pass is TRL's own"):
        return None
    skips = applies(support.why_not_skipped(args, facts), "Rows with no advantage are computed too")
    if facts.has_auxiliary_loss:
        log.info(
            "Every row runs through the model's layers unpacked, because the router's auxiliary loss depends on every "
            "token of a micro-batch. Set router_aux_loss_coef: 0 to train without that loss, and get the savings."
        )
        return Plan(packs=False, kernel=None, trim=Trim.NOTHING, rebalances=False, skips=skips)

    kernel = _kernel_for(args, model)
    reason = support.why_not_packed(args, model, kernel)
    if kernel and not reason:
        # Packed and padded rows are balanced differently, so ranks with different GPUs must agree.
        reason = next(filter(None, ProcessGroup().gather([why_not_trusted(kernel)])), None)
    packs = applies(reason, "Rows are not packed")
    trim = safe_trim(model)
    if args.pad_to_multiple_of and not packs:
        trim = Trim.NOTHING
    rebalances = trim is not Trim.NOTHING and not support.why_not_rebalanced(args, facts)
    return Plan(packs, kernel, trim, rebalances, skips)


def applies(reason: str | None, consequence: str) -> bool:
    """Return whether a saving applies. If it does not, say why."""
    if reason:
        log.info("%s, because %s.", consequence, reason)
    return reason is None


def _kernel_for(args: Any, model: Any) -> Kernel | None:
    if args.device.type == "cpu":
        return None
    dtype = model.dtype
    if args.bf16:
        dtype = torch.bfloat16
    elif args.fp16:
        dtype = torch.float16
    return Kernel(model.config, dtype, args.device)
