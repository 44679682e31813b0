"""Let a caller of an unchanged transformers model do its attention, and so lay its tokens out in any way."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

# cuDNN compiles a kernel for every new shape, and ours change with each row.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_SHORT = 256
"""Up to so many queries, a CPU is twice as fast in fp32 and with a mask."""


class Attention(Protocol):
    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, window: int | None, **how: Any) -> Tensor:
        """Tensors are (batch, head, position, channel). `how` is for `scaled_dot_product_attention`."""


def own_attention(model: Any, attention: Attention) -> dict[str, Any]:
    """Keywords for the model's forward. They reach every layer, also when checkpointing runs it again."""
    _intercept(model.config._attn_implementation)
    # A mask with four dimensions is passed on as it is, so that none is built.
    no_mask = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=model.device)
    return {"attention_mask": no_mask, "use_cache": False, "own_attention": attention}


@cache
def _intercept(implementation: str) -> None:
    usual: Callable[..., Any] = ALL_ATTENTION_FUNCTIONS[implementation]

    @wraps(usual)
    def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, *others: Any, **options: Any) -> Any:
        if (attention := options.get("own_attention")) is None:
            return usual(module, query, key, value, *others, **options)
        # Under autocast, rotary embeddings leave queries and keys in fp32.
        query, key = query.to(value.dtype), key.to(value.dtype)
        how = {"scale": options.get("scaling"), "dropout_p": options.get("dropout", 0.0)}
        with sdpa_kernel(_KERNELS):
            output = attention(module.layer_idx, query, key, value, options.get("sliding_window"), **how)
        return output.transpose(1, 2), None

    AttentionInterface.register(implementation, attend)


def attend_causally(query: Tensor, key: Tensor, value: Tensor, window: int | None, **how: Any) -> Tensor:
    """The queries belong to the last of the keys' positions."""
    queries, keys = query.size(2), key.size(2)
    earlier = keys - queries
    is_short = query.is_cpu and queries <= max(earlier, _SHORT)
    if is_short or (window and window < keys):
        mask = torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril(earlier)
        mask = mask.triu(earlier - window + 1) if window else mask
        dtype = value.dtype
        if is_short:
            query, key, value = query.float(), key.float(), value.float()
        elif not query.is_cpu:  # The GPU kernel that takes a mask needs a key head for each query head.
            key, value = (each.repeat_interleave(query.size(1) // each.size(1), dim=1) for each in (key, value))
        with torch.autocast(query.device.type, enabled=False):
            shares = key.size(1) < query.size(1)
            return scaled_dot_product_attention(query, key, value, mask, enable_gqa=shares, **how).to(dtype)
    # The fast kernels take no mask, so idle queries stand in for the earlier positions.
    query = pad(query, (0, 0, earlier, 0))
    return scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True, **how)[:, :, earlier:]
