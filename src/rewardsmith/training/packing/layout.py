"""Lay a batch's completions out in one row, with no padding and each prompt once."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from rewardsmith.generation.local.attention import attend_causally

Tokens = tuple[int, ...]


class Packing:
    """The layout of one packed row. All the prompts come first, and then all the completions.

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

        self.positions: list[int] = []
        for prompt in prompts:
            self.positions += range(len(prompt))
        for completion, prompt_index in zip(completions, self.prompt_of, strict=True):
            start = self.sizes[prompt_index]
            self.positions += range(start, start + len(completion))

    def visible_pieces(self) -> list[list[int]]:
        """For each prompt and completion that has tokens, list the pieces that it attends to. The last is itself."""
        prompts = [[prompt] for prompt in range(self.prompt_count) if self.sizes[prompt]]
        completions = [[prompt, piece] for piece, prompt in enumerate(self.prompt_of, start=self.prompt_count)]
        return prompts + completions

    def attend_piece_by_piece(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, window: int | None, **sdpa_options: Any
    ) -> Tensor:
        """The attention for a CPU, which has no variable-length kernel, and loses nothing by a call for each piece."""
        queries, keys, values = (torch.split(tensor, self.sizes, dim=2) for tensor in (query, key, value))
        outputs = []
        for pieces in self.visible_pieces():
            seen_keys = torch.cat([keys[piece] for piece in pieces], dim=2)
            seen_values = torch.cat([values[piece] for piece in pieces], dim=2)
            outputs.append(attend_causally(queries[pieces[-1]], seen_keys, seen_values, window, **sdpa_options))
        return torch.cat([output.transpose(1, 2) for output in outputs], dim=1).transpose(1, 2)


def unpadded_pairs(input_ids: Tensor, attention_mask: Tensor, width: int) -> list[tuple[Tokens, Tokens]]:
    """Return each row's prompt and completion. The completions fill the last `width` columns."""
    pairs = []
    for ids, mask in zip(input_ids.cpu(), attention_mask.bool().cpu(), strict=True):
        prompt = ids[:-width][mask[:-width]]
        completion = ids[-width:][mask[-width:]]
        pairs.append((tuple(prompt.tolist()), tuple(completion.tolist())))
    return pairs
