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
    """The layout of one packed row, and its attention. All the prompts come first, and then all the completions.

    A position predicts the token after it. So a prompt's last token moves to the front of each of its completions,
    whose own last token is only a label, and the positions to be scored are exactly those of the completions.
    """

    def __init__(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> None:
        """Each pair is a prompt and a completion, and neither is empty."""
        prompts = list(dict.fromkeys(prompt[:-1] for prompt, _ in pairs))
        completions = [prompt[-1:] + completion[:-1] for prompt, completion in pairs]
        self.prompt_of = [prompts.index(prompt[:-1]) for prompt, _ in pairs]
        """For each completion, the index of its prompt."""
        self.prompt_count = len(prompts)
        self.sizes = [len(piece) for piece in prompts + completions]
        self.tokens = list(chain(*prompts, *completions))
        self.labels = [token for _, completion in pairs for token in completion]

        self.positions: list[int] = []
        for prompt in prompts:
            self.positions += range(len(prompt))
        for completion, prompt_index in zip(completions, self.prompt_of, strict=True):
            start = self.sizes[prompt_index]
            self.positions += range(start, start + len(completion))

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, window: int | None, **sdpa_options: Any
    ) -> Tensor:
        """Let each prompt attend to itself, and each completion to its prompt and itself."""
        queries, keys, values = (torch.split(tensor, self.sizes, dim=2) for tensor in (query, key, value))
        outputs = []
        for prompt in range(self.prompt_count):
            if self.sizes[prompt]:
                outputs.append(attend_causally(queries[prompt], keys[prompt], values[prompt], window, **sdpa_options))
        for completion, prompt in enumerate(self.prompt_of, start=self.prompt_count):
            seen_keys = torch.cat([keys[prompt], keys[completion]], dim=2)
            seen_values = torch.cat([values[prompt], values[completion]], dim=2)
            outputs.append(attend_causally(queries[completion], seen_keys, seen_values, window, **sdpa_options))
        return torch.cat([output.transpose(1, 2) for output in outputs], dim=1).transpose(1, 2)


def score_completions(
    model: Any, base: Any, input_ids: Tensor, attention_mask: Tensor, width: int, candidates: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Return the log-probabilities and entropies of the last `width` columns, by TRL's head. Masked ones are 0.

    `model` is called, with whatever wraps it, and `base` is the transformers model inside. `candidates` is vLLM's
    sampling mask.
    """
    scored = attention_mask[:, -width:].bool()
    pairs = _unpadded_pairs(input_ids, attention_mask, width)
    # With nothing to score, one token still runs: ranks must stay in step, and the optimizer needs gradients of 0.
    packing = Packing(pairs or [((0,), (0,))])
    extra = {}
    if candidates is not None and pairs:
        extra["support_ids"] = candidates[scored][None]
    with _keeping_last(base.base_model, len(packing.labels)):
        outputs = model(
            input_ids=torch.tensor([packing.tokens], device=input_ids.device),
            position_ids=torch.tensor([packing.positions], device=input_ids.device),
            shift_labels=torch.tensor([packing.labels], device=input_ids.device),
            fused_lm_head=True,
            **own_attention(base, packing),
            **extra,
        )

    def unpack(values: Tensor) -> Tensor:
        return values.new_zeros(scored.shape).masked_scatter(scored, values[0])

    if outputs.entropy is None:
        return unpack(outputs.log_probs), None
    return unpack(outputs.log_probs), unpack(outputs.entropy)


def _unpadded_pairs(input_ids: Tensor, attention_mask: Tensor, width: int) -> list[tuple[Tokens, Tokens]]:
    """Return the prompt and the completion of each row that has one. Completions fill the last `width` columns."""
    pairs = []
    for ids, mask in zip(input_ids.cpu(), attention_mask.bool().cpu(), strict=True):
        if mask[-width:].any():
            prompt = ids[:-width][mask[:-width]]
            completion = ids[-width:][mask[-width:]]
            pairs.append((tuple(prompt.tolist()), tuple(completion.tolist())))
    return pairs


@contextmanager
def _keeping_last(backbone: Any, count: int) -> Iterator[None]:
    """Within the block, the model's head gets only the last `count` positions."""

    def keep(module: Any, inputs: Any, outputs: Any) -> None:
        outputs.last_hidden_state = outputs.last_hidden_state[:, -count:]

    with backbone.register_forward_hook(keep):
        yield
