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
        hidden, weight, bias, targets, temperature, _, cap, scale, _, *unusual = arguments
        if any(each is not None for each in (bias, cap, *unusual)):
            return self.trls_own.apply(*arguments)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else hidden.dtype
        return *_Head.apply(hidden, weight, targets, scale / temperature, dtype), None, None, None, None  # type: ignore[no-untyped-call]


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor, scale: float, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        hidden, weight = hidden.to(dtype), weight.to(dtype)
        logps, entropies = torch.empty(2, len(hidden)).unbind()
        for chunk in _slices(len(hidden), _TOKENS_AT_ONCE):
            logits = hidden[chunk] @ weight.T
            for rows in _slices(len(logits), _LOGITS_AT_ONCE // len(weight)):
                everys = _scaled(logits[rows], scale).log_softmax(dim=1)
                logps[chunk][rows] = everys.gather(1, targets[chunk][rows, None])[:, 0]
                entropies[chunk][rows] = -everys.exp().mul_(everys).sum(dim=1)
        logps, entropies = logps.clone(), entropies.clone()
        ctx.save_for_backward(hidden, weight, targets, logps.clone())
        ctx.scale = scale
        ctx.mark_non_differentiable(entropies)
        return logps, entropies

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, targets, logps = ctx.saved_tensors
        factors = gradients[0] * ctx.scale
        of_hidden = torch.empty(hidden.shape)
        of_weight = torch.zeros(weight.shape) if ctx.needs_input_grad[1] else None
        for chunk in _slices(len(hidden), _TOKENS_AT_ONCE):
            # The logits are computed again, and become their own gradient: (1 at the target, less p) x the factor.
            logits = hidden[chunk] @ weight.T
            for rows in _slices(len(logits), _LOGITS_AT_ONCE // len(weight)):
                logits[rows] = _scaled(logits[rows], ctx.scale).softmax(dim=1).mul_(-factors[chunk][rows, None])
            at_target = -logps[chunk].expm1() * factors[chunk]
            logits.scatter_(1, targets[chunk, None], at_target[:, None].to(logits.dtype))
            of_hidden[chunk] = logits @ weight
            if of_weight is not None:
                of_weight += logits.T @ hidden[chunk]
        return of_hidden, of_weight, None, None, None


def _scaled(logits: Tensor, scale: float) -> Tensor:
    return logits.float() if scale == 1 else logits.float() * scale


def _slices(length: int, size: int) -> list[slice]:
    return [slice(start, start + max(size, 1)) for start in range(0, length, max(size, 1))]
