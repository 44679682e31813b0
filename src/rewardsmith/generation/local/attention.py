"""Let a caller of an unchanged transformers model do its attention, and so lay its tokens out in any way."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, lru_cache, wraps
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
"""Up to this many queries, a CPU is twice as fast in fp32 and with a mask."""
_PRODUCTS = range(48, 513)
"""The lengths at which plain products beat that. Each new shape has a cost, and the scores take memory."""
_BLOCK = 256
"""So many queries share a mask, which spans only the keys that they can see."""


class Attention(Protocol):
    """Takes the place of a model's attention, in every layer."""

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, window: int | None, **sdpa_options: Any
    ) -> Tensor:
        """Tensors are (batch, head, position, channel). The options are for `scaled_dot_product_attention`."""


def own_attention(model: Any, attention: Attention) -> dict[str, Any]:
    """Return the keywords with which a forward pass uses `attention`.

    They reach every layer, also when checkpointing runs it again.
    """
    _intercept(model.config._attn_implementation)
    # A mask with four dimensions is passed on as it is, so that none is built.
    no_mask = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=model.device)
    return {"attention_mask": no_mask, "use_cache": False, "own_attention": attention}


@cache
def _intercept(implementation: str) -> None:
    """Wrap one of transformers' attention functions. A call that brings no `own_attention` goes through as before."""
    usual: Callable[..., Any] = ALL_ATTENTION_FUNCTIONS[implementation]

    @wraps(usual)
    def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, *others: Any, **options: Any) -> Any:
        attention = options.get("own_attention")
        if attention is None:
            return usual(module, query, key, value, *others, **options)
        # Under autocast, rotary embeddings leave queries and keys in fp32.
        query, key = query.to(value.dtype), key.to(value.dtype)
        sdpa_options = {"scale": options.get("scaling"), "dropout_p": options.get("dropout", 0.0)}
        with nullcontext() if query.is_cpu else sdpa_kernel(_KERNELS):
            output = attention(module.layer_idx, query, key, value, options.get("sliding_window"), **sdpa_options)
        return output.transpose(1, 2), None

    AttentionInterface.register(implementation, attend)


def attend_causally(query: Tensor, key: Tensor, value: Tensor, window: int | None, **sdpa_options: Any) -> Tensor:
    """Compute causal attention, where the queries belong to the last of the keys' positions."""
    queries, keys = query.size(2), key.size(2)
    earlier = keys - queries
    is_plain = not (window or sdpa_options.get("dropout_p"))
    if query.is_cpu and query.dtype == torch.bfloat16 and is_plain and queries in _PRODUCTS and keys in _PRODUCTS:
        return _attend_by_products(query, key, value, sdpa_options.get("scale"))
    if query.is_cpu and queries <= _SHORT:
        output = _attend_in_blocks(query.float(), key.float(), value.float(), window, **sdpa_options)
        return output.to(value.dtype)

    is_windowed = window and window < keys
    if not query.is_cpu and (is_windowed or query.dtype == torch.float32):
        # The GPU kernel that takes a mask or fp32 needs a key head for each query head.
        key = key.repeat_interleave(query.size(1) // key.size(1), dim=1)
        value = value.repeat_interleave(query.size(1) // value.size(1), dim=1)
    if is_windowed or queries <= earlier:
        return _attend_in_blocks(query, key, value, window, **sdpa_options)

    # The fast kernels take no mask, so idle queries stand in for the earlier positions.
    query = pad(query, (0, 0, earlier, 0))
    shares_key_heads = key.size(1) < query.size(1)
    output = scaled_dot_product_attention(
        query, key, value, is_causal=True, enable_gqa=shares_key_heads, **sdpa_options
    )
    return output[:, :, earlier:]


def _attend_by_products(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """For a short row on a CPU, two plain products are faster than SDPA.

    The scores stay in fp32. Qwen2's reach the thousands, where bf16 would round their differences away.
    """
    _, key_heads, keys, channels = key.shape
    grouped = query.reshape(key_heads, -1, channels)
    mask = _causal_mask(query.size(2), keys).repeat(query.size(1) // key_heads, 1)
    with torch.autocast("cpu", enabled=False):
        scores = torch.baddbmm(mask, grouped.float(), key[0].float().mT, alpha=scale or channels**-0.5)
    return torch.bmm(scores.softmax(dim=2).to(value.dtype), value[0]).view(query.shape)


@lru_cache(maxsize=16)
def _causal_mask(queries: int, keys: int) -> Tensor:
    return torch.full((queries, keys), -torch.inf, dtype=torch.float32).triu(keys - queries + 1)


def _attend_in_blocks(query: Tensor, key: Tensor, value: Tensor, window: int | None, **sdpa_options: Any) -> Tensor:
    """Give each block of queries only the keys that it can see. Under a window, the work is linear in the length."""
    outputs = []
    position = key.size(2) - query.size(2)
    for block in torch.split(query, _BLOCK, dim=2):
        first = max(position - window + 1, 0) if window else 0
        position += block.size(2)
        seen = slice(first, position)
        outputs.append(_attend_with_a_mask(block, key[:, :, seen], value[:, :, seen], window, **sdpa_options))
    return torch.cat(outputs, dim=2)


def _attend_with_a_mask(query: Tensor, key: Tensor, value: Tensor, window: int | None, **sdpa_options: Any) -> Tensor:
    queries, keys = query.size(2), key.size(2)
    earlier = keys - queries
    mask = torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril(earlier)
    if window:
        mask = mask.triu(earlier - window + 1)
    shares_key_heads = key.size(1) < query.size(1)
    with torch.autocast(query.device.type, enabled=False):
        return scaled_dot_product_attention(query, key, value, mask, enable_gqa=shares_key_heads, **sdpa_options)
