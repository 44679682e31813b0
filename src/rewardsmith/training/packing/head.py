"""The language-model head for a CPU, where TRL's has no kernel, and does half of its work in fp32."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_TOKENS_AT_ONCE = 512
_LOGITS_AT_ONCE = 1 << 20
"""So few that they stay in the processor's cache through several passes."""


@dataclass(frozen=True)
class CpuHead:
    """Stands in for TRL's autograd function, and falls back on it for a head with a bias, a cap or candidate sets."""

    trls_own: Any

    def apply(self, *arguments: Any) -> Any:
        """Take TRL's arguments, in the order that `tests/contract/` pins. Of its outputs, give the first two."""
        hidden, weight, bias, targets, temperature, _, cap, scale, _, *unusual = arguments
        if any(argument is not None for argument in (bias, cap, *unusual)):
            return self.trls_own.apply(*arguments)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else hidden.dtype
        logps, entropies = _Head.apply(hidden, weight, targets, scale / temperature, dtype)  # type: ignore[no-untyped-call]
        return logps, entropies, None, None, None, None


class _Head(torch.autograd.Function):
    """Computes each target's log-probability and each position's entropy, without keeping the logits."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor, scale: float, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        hidden = hidden.to(dtype)
        weight = weight.to(dtype)
        logps = torch.empty(len(hidden))
        entropies = torch.empty(len(hidden))
        for chunk in _slices(len(hidden), _TOKENS_AT_ONCE):
            logits = hidden[chunk] @ weight.T
            for rows in _slices(len(logits), _LOGITS_AT_ONCE // len(weight)):
                vocabulary_logps = _scaled(logits[rows], scale).log_softmax(dim=1)
                logps[chunk][rows] = vocabulary_logps.gather(1, targets[chunk][rows, None])[:, 0]
                entropies[chunk][rows] = -vocabulary_logps.exp().mul_(vocabulary_logps).sum(dim=1)
        ctx.save_for_backward(hidden, weight, targets, logps.clone())
        ctx.scale = scale
        ctx.mark_non_differentiable(entropies)
        return logps, entropies

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, targets, logps = ctx.saved_tensors
        factors = gradients[0] * ctx.scale
        hidden_gradient = torch.empty(hidden.shape)
        weight_gradient = torch.zeros(weight.shape) if ctx.needs_input_grad[1] else None
        for chunk in _slices(len(hidden), _TOKENS_AT_ONCE):
            # The logits are computed again, and become their own gradient: (1 at the target, less p) x the factor.
            logits = hidden[chunk] @ weight.T
            for rows in _slices(len(logits), _LOGITS_AT_ONCE // len(weight)):
                probabilities = _scaled(logits[rows], ctx.scale).softmax(dim=1)
                logits[rows] = probabilities.mul_(-factors[chunk][rows, None])
            at_target = -logps[chunk].expm1() * factors[chunk]
            logits.scatter_(1, targets[chunk, None], at_target[:, None].to(logits.dtype))
            hidden_gradient[chunk] = logits @ weight
            if weight_gradient is not None:
                weight_gradient += logits.T @ hidden[chunk]
        return hidden_gradient, weight_gradient, None, None, None


def _scaled(logits: Tensor, scale: float) -> Tensor:
    return logits.float() if scale == 1 else logits.float() * scale


def _slices(length: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, length, size)]
