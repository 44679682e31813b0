"""Score a batch's completions in one row, with no padding and each prompt once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from rewardsmith.generation.local.attention import attend_causally, own_attention

Tokens = tuple[int, ...]


class Packing:
    """All the prompts come first, and then all the completions.

    A position predicts the token after it. So a prompt's last token moves to the front of each of its completions,
    whose own last token is only a label, and the positions to be scored are exactly those of the completions.
    """

    def __init__(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> None:
        """Each pair is a prompt and a completion, and neither is empty."""
        prompts = list(dict.fromkeys(prompt[:-1] for prompt, _ in pairs))
        own = [prompt[-1:] + completion[:-1] for prompt, completion in pairs]
        self.prompt_of = [prompts.index(prompt[:-1]) for prompt, _ in pairs]
        self.sizes = [len(piece) for piece in prompts + own]
        starts = [0] * len(prompts) + [self.sizes[prompt] for prompt in self.prompt_of]
        self.tokens = list(chain(*prompts, *own))
        self.positions = [
            at for start, size in zip(starts, self.sizes, strict=True) for at in range(start, start + size)
        ]
        self.labels = [token for _, completion in pairs for token in completion]

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, window: int | None, **how: Any) -> Tensor:
        queries, keys, values = (torch.split(each, self.sizes, dim=2) for each in (query, key, value))
        prompts = len(self.sizes) - len(self.prompt_of)
        outputs = [
            attend_causally(queries[at], keys[at], values[at], window, **how) for at in range(prompts) if self.sizes[at]
        ]
        for at, prompt in enumerate(self.prompt_of, start=prompts):
            seen = (torch.cat([each[prompt], each[at]], dim=2) for each in (keys, values))
            outputs.append(attend_causally(queries[at], next(seen), next(seen), window, **how))
        return torch.cat([output.transpose(1, 2) for output in outputs], dim=1).transpose(1, 2)


def score_completions(
    model: Any, base: Any, input_ids: Tensor, attention_mask: Tensor, width: int, support: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Log-probabilities and entropies of the last `width` columns, by TRL's head. They are 0 where the mask is.

    `model` is called, with whatever wraps it, and `base` is the transformers model inside.
    """
    scored = attention_mask[:, -width:].bool()
    pairs = [
        (tuple(ids[:-width][mask[:-width]].tolist()), tuple(ids[-width:][mask[-width:]].tolist()))
        for ids, mask in zip(input_ids.cpu(), attention_mask.bool().cpu(), strict=True)
        if mask[-width:].any()
    ]
    # With nothing to score, one token still runs: ranks must stay in step, and the optimizer needs gradients of 0.
    packing = Packing(pairs or [((0,), (0,))])
    tokens, positions, labels = (
        torch.tensor([each], device=input_ids.device) for each in (packing.tokens, packing.positions, packing.labels)
    )
    extra = {"support_ids": support[scored][None]} if support is not None and pairs else {}
    with _keeping_last(base.base_model, len(packing.labels)):
        outputs = model(
            input_ids=tokens,
            position_ids=positions,
            shift_labels=labels,
            fused_lm_head=True,
            **own_attention(base, packing),
            **extra,
        )

    def spread(values: Tensor) -> Tensor:
        return values.new_zeros(scored.shape).masked_scatter(scored, values[0])

    return spread(outputs.log_probs), None if outputs.entropy is None else spread(outputs.entropy)


@contextmanager
def _keeping_last(backbone: Any, count: int) -> Iterator[None]:
    def keep(module: Any, inputs: Any, outputs: Any) -> None:
        outputs.last_hidden_state = outputs.last_hidden_state[:, -count:]

    with backbone.register_forward_hook(keep):
        yield
