"""Attention over a packed row on a GPU: one call of a variable-length FlashAttention kernel in each layer.

The kernel is the one that the recipe names in `attn_implementation`, or else PyTorch's own. A completion is a sequence
with fewer queries than keys, since its keys begin with those of its prompt. FlashAttention aligns the causal mask and
the window to the last key, which is what that needs. `why_not_trusted` tries it before a run relies on it.
"""

import inspect
from dataclasses import dataclass
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import varlen
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from rewardsmith.generation.local.attention import Attention
from rewardsmith.training.packing.layout import Packing

_TOLERANCE = 0.03
"""In the trial, rounding to bf16 gives a relative error below 0.01, and a window that is off by one gives over 0.1."""


@dataclass(frozen=True)
class Kernel:
    config: Any
    """The model's config, which names its attention."""
    dtype: torch.dtype
    device: torch.device

    @property
    def is_pytorchs(self) -> bool:
        return bool(self.config._attn_implementation == "sdpa")


class VarlenAttention:
    """The attention of one packed row. Every layer shares its indices."""

    def __init__(self, kernel: Kernel, packing: Packing) -> None:
        self.kernel = kernel
        sequences = packing.visible_pieces()
        query_sizes = [packing.sizes[pieces[-1]] for pieces in sequences]
        key_sizes = [sum(packing.sizes[piece] for piece in pieces) for pieces in sequences]
        self.query_starts = torch.tensor([0, *accumulate(query_sizes)], dtype=torch.int32, device=kernel.device)
        self.key_starts = torch.tensor([0, *accumulate(key_sizes)], dtype=torch.int32, device=kernel.device)
        self.most_queries = max(query_sizes)
        self.most_keys = max(key_sizes)
        places = torch.split(torch.arange(len(packing.tokens)), packing.sizes)
        self.key_places = torch.cat([places[piece] for pieces in sequences for piece in pieces]).to(kernel.device)
        """Where in the row each sequence finds its keys. A prompt's stand here once more for each completion."""

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, window: int | None, **sdpa_options: Any
    ) -> Tensor:
        # The kernels take (position, head, channel), and autocast does not convert their inputs.
        queries, keys, values = (tensor[0].transpose(0, 1).to(self.kernel.dtype) for tensor in (query, key, value))
        keys = keys.index_select(0, self.key_places)
        values = values.index_select(0, self.key_places)
        attend = self._by_pytorch if self.kernel.is_pytorchs else self._by_the_recipes_kernel
        output = attend(queries.contiguous(), keys, values, window or None, sdpa_options["scale"])
        return output.transpose(0, 1)[None].to(value.dtype)

    def _by_pytorch(self, query: Tensor, key: Tensor, value: Tensor, window: int | None, scale: float | None) -> Tensor:
        options: dict[str, Any] = {"scale": scale, "window_size": (-1, 0)}
        if window:
            options["window_size"] = (window - 1, 0)  # It counts the keys before the query's own.
        if "enable_gqa" in inspect.signature(varlen.varlen_attn).parameters:
            options["enable_gqa"] = True
        else:  # torch 2.11 wants a key head for each query head.
            key = key.repeat_interleave(query.size(1) // key.size(1), dim=1)
            value = value.repeat_interleave(query.size(1) // value.size(1), dim=1)
        output = varlen.varlen_attn(
            query, key, value, self.query_starts, self.key_starts, self.most_queries, self.most_keys, **options
        )
        assert isinstance(output, Tensor)
        return output

    def _by_the_recipes_kernel(
        self, query: Tensor, key: Tensor, value: Tensor, window: int | None, scale: float | None
    ) -> Tensor:
        """Go through transformers, which knows the arguments of each version of FlashAttention."""
        config = self.kernel.config
        outputs: tuple[Tensor, None] = ALL_ATTENTION_FUNCTIONS[config._attn_implementation](
            SimpleNamespace(config=config, is_causal=True),  # All that it reads of an attention layer.
            *(tensor.transpose(0, 1)[None] for tensor in (query, key, value)),
            attention_mask=None,
            scaling=scale,
            sliding_window=window,
            cu_seq_lens_q=self.query_starts,
            cu_seq_lens_k=self.key_starts,
            max_length_q=self.most_queries,
            max_length_k=self.most_keys,
        )
        return outputs[0][0]


def why_not_trusted(kernel: Kernel) -> str | None:
    """Try the kernel on a small row with the model's heads, forward and backward, beside plain attention on the CPU.

    It refuses a GPU or a head size that it was not built for by raising an error.
    """
    prompt = (0,) * 9
    packing = Packing([(prompt, (1,) * 5), (prompt, (2,) * 12), ((3,), (4,) * 7)])
    windows: list[int | None] = [None]
    if getattr(kernel.config, "sliding_window", None):
        windows.append(4)
    for window in windows:
        expected = _trial(packing.attend_piece_by_piece, kernel.config, len(packing.tokens), window, "cpu")
        try:
            found = _trial(VarlenAttention(kernel, packing), kernel.config, len(packing.tokens), window, kernel.device)
        except (RuntimeError, TypeError, ValueError, AssertionError) as error:
            cause = str(error).partition("\n")[0][:200].rstrip(".")
            return f"the variable-length attention kernel does not run here ({cause})"
        for ours, plain in zip(found, expected, strict=True):
            if not (ours - plain).norm() < _TOLERANCE * plain.norm():
                return "the variable-length attention kernel does not agree with plain attention"
    return None


@torch.enable_grad()
def _trial(
    attention: Attention, config: Any, length: int, window: int | None, device: torch.device | str
) -> list[Tensor]:
    """Return the output for fixed random inputs, and their gradients."""
    generator = torch.Generator().manual_seed(0)
    channels = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads

    def random(heads: int) -> Tensor:
        return torch.randn(1, heads, length, channels, generator=generator, dtype=torch.float32).to(device)

    heads = (config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads)
    query, key, value = (random(count).requires_grad_() for count in heads)
    output = attention(0, query, key, value, window, scale=0.5 * channels**-0.5)
    gradients = torch.autograd.grad(output, (query, key, value), random(config.num_attention_heads))
    return [tensor.detach().cpu() for tensor in (output, *gradients)]
