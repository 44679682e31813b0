"""Say why a saving would change TRL's update, or has not been shown not to. Each function gives the reason, or None."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers.utils.generic import is_flash_attention_requested

from rewardsmith.generation.local.support import is_from_transformers, why_not_our_attention, why_not_our_decoder
from rewardsmith.training.packing.varlen import Kernel

_KERNEL_DTYPES = (torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class TrainerFacts:
    """What TRL's trainer has worked out from its config and its model."""

    has_auxiliary_loss: bool
    has_entropy_bonus: bool
    is_sharded: bool
    is_tensor_parallel: bool


def why_not_our_pass(args: Any, model: Any, facts: TrainerFacts) -> str | None:
    """Our pass, packed or not, gives the model other shapes than TRL's does."""
    if args.torch_compile:
        return "torch_compile would compile each new shape"
    if args.device.type not in ("cpu", "cuda", "mps", "xpu"):
        return f"the device {args.device.type} may compile each new shape"
    if facts.is_tensor_parallel:
        return "the model is split across devices"
    has_experts = any("expert" in key for key in model.config.get_text_config().to_dict())
    if has_experts and not is_from_transformers(model):
        return "the model's own code may balance its experts over every token of a micro-batch"
    return None


def why_not_packed(args: Any, model: Any, kernel: Kernel | None) -> str | None:
    """A GPU packs only with a variable-length `kernel`."""
    reason = why_not_our_attention(model, args.device)
    if reason or not kernel:
        return reason
    implementation = model.config._attn_implementation
    if not kernel.is_pytorchs and not is_flash_attention_requested(model.config):
        return f"attn_implementation is {implementation}"
    if kernel.dtype not in _KERNEL_DTYPES:
        return "the variable-length attention kernel needs bf16 or fp16"
    if model.config.attention_dropout:
        return "the model has attention dropout"
    return None


def why_not_rebalanced(args: Any, facts: TrainerFacts) -> str | None:
    """Rebalancing moves a row to another micro-batch."""
    if facts.has_entropy_bonus or args.top_entropy_quantile < 1:
        return "the entropy terms depend on every row of a micro-batch"
    if args.loss_type == "bnpo" and args.beta:
        return "bnpo weighs a row's KL term by its micro-batch"
    return None


def why_not_skipped(args: Any, facts: TrainerFacts) -> str | None:
    """Skipping leaves out the rows whose advantage is 0."""
    reason = why_not_rebalanced(args, facts)
    if args.beta and not reason:
        return "with beta above 0, the KL term gives them a gradient"
    return reason


def why_not_decoded(args: Any, model: Any, generation_config: Any, facts: TrainerFacts) -> str | None:
    if args.use_transformers_continuous_batching:
        return "use_transformers_continuous_batching is set"
    if facts.is_sharded:
        return "the weights are sharded"
    if args.cast_lm_head_to_fp32:
        return "cast_lm_head_to_fp32 is set"
    if facts.is_tensor_parallel:
        return "the model is split across devices"
    return why_not_our_decoder(model, generation_config, args.device)
