"""Deal the rows of one optimizer step to its micro-batches: a group together, idle rows nowhere, and ranks even.

Each micro-batch keeps its number of rows, filled up with masked ones, so that TRL's normalizers stay as they were.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

Batch = dict[str, Any]
Gather = Callable[[list[Any]], list[Any]]
"""Joins the lists of all ranks, in their order."""

_PER_TOKEN = (
    "completion_ids",
    "old_per_token_logps",
    "ref_per_token_logps",
    "sampling_per_token_logps",
    "sampling_mask",
)


@dataclass(frozen=True)
class Row:
    prompt: tuple[int, ...]
    per_token: Mapping[str, Tensor]
    """Without padding."""
    advantage: float

    def __len__(self) -> int:
        return len(self.per_token["completion_ids"])


@dataclass(frozen=True)
class Dealer:
    idle_below: float
    """A row whose advantage is smaller than this carries no gradient. 0 keeps every row."""
    divides_by_tokens: bool
    """Whether the loss is a mean over the micro-batch's own tokens, as bnpo's is."""
    rank: int
    ranks: int
    gather: Gather

    def deal(self, batches: Sequence[Batch]) -> list[Batch]:
        """Every rank must call this."""
        size = len(batches[0]["advantages"])
        rows = sorted((row for batch in batches for row in self._live_rows(batch)), key=lambda row: row.prompt)
        needed = math.ceil(len(rows) / size)
        if self.ranks > 1:
            rows = self._even_out(rows, size * len(batches), "sampling_mask" in batches[0])
            needed = math.ceil(max(self.gather([len(rows)])) / size)
        # Ranks meet after each micro-batch, so each deals as many, and deals them in the same order of size.
        hands = [[rows[place] for place in part] for part in partition(list(map(len, rows)), needed, size)]
        hands += [[]] * (len(batches) - needed)
        return [self._batch(hand, batches[0]) for hand in sorted(hands, key=lambda hand: sum(map(len, hand)))]

    def _live_rows(self, batch: Batch) -> list[Row]:
        lengths, advantages = batch["completion_mask"].sum(dim=1).tolist(), batch["advantages"].tolist()
        weight = 1 / max(sum(lengths), 1) if self.divides_by_tokens else 1
        prompts, masks = batch["prompt_ids"].cpu(), batch["prompt_mask"].bool().cpu()
        columns = {key: batch[key].cpu() for key in _PER_TOKEN if key in batch}
        return [
            Row(
                tuple(prompts[place][masks[place]].tolist()),
                {key: column[place, :length].clone() for key, column in columns.items()},
                advantage * weight,
            )
            for place, (length, advantage) in enumerate(zip(lengths, advantages, strict=True))
            if length and abs(advantage) >= self.idle_below
        ]

    def _even_out(self, rows: list[Row], most: int, is_heavy: bool) -> list[Row]:
        """Only the rows that change hands are sent. With vLLM's candidate sets they are too large for that."""
        if is_heavy:
            return rows
        costs = [len(row) + len(prompt) / len(group) for prompt, group in _groups(rows) for row in group]
        everyones = self.gather([(self.rank, cost) for cost in costs])
        parts = partition([cost for _, cost in everyones], self.ranks, most)
        owners = [rank for rank, part in enumerate(parts) for place in part if everyones[place][0] == self.rank]
        moving = self.gather([(owner, row) for owner, row in zip(owners, rows, strict=True) if owner != self.rank])
        mine = [row for owner, row in [*zip(owners, rows, strict=True), *moving] if owner == self.rank]
        return sorted(mine, key=lambda row: row.prompt)

    def _batch(self, rows: Sequence[Row], like: Batch) -> Batch:
        size, device = len(like["advantages"]), like["advantages"].device
        if self.divides_by_tokens:
            rows = [replace(row, advantage=row.advantage * sum(map(len, rows))) for row in rows]
        prompts = [torch.tensor(row.prompt) for row in rows]
        columns = {
            "prompt_ids": prompts,
            "prompt_mask": list(map(torch.ones_like, prompts)),
            "completion_mask": [torch.ones(len(row)) for row in rows],
            **{key: [row.per_token[key] for row in rows] for key in _PER_TOKEN if key in like},
        }
        advantages = pad(torch.tensor([row.advantage for row in rows]), (0, size - len(rows)))
        stacked = {key: _stacked(cells, like[key], key).to(device) for key, cells in columns.items()}
        return like | stacked | {"advantages": advantages.to(like["advantages"])}


def partition(costs: Sequence[float], parts: int, most: int) -> list[range]:
    """Cut a sequence into so many runs of at most `most` items, with the costliest as cheap as can be."""

    def cut(limit: float) -> list[range]:
        runs, start, total = [], 0, 0.0
        for place, cost in enumerate(costs):
            if place > start and (total + cost > limit or place - start == most):
                runs.append(range(start, place))
                start, total = place, 0.0
            total += cost
        return [*runs, range(start, len(costs))] if costs else []

    runs = cut(bisect_left(range(math.ceil(sum(costs)) + 1), True, key=lambda limit: len(cut(limit)) <= parts))
    return runs + [range(0)] * (parts - len(runs))


def _groups(rows: Sequence[Row]) -> list[tuple[tuple[int, ...], list[Row]]]:
    return [(prompt, list(group)) for prompt, group in groupby(rows, lambda row: row.prompt)]


def _stacked(cells: Sequence[Tensor], like: Tensor, key: str) -> Tensor:
    """Padded as TRL pads that column."""
    width = max(map(len, cells), default=1)
    shape = (len(like), width, *like.shape[2:])
    stacked = torch.full(shape, -1 if key == "sampling_mask" else 0, dtype=like.dtype)
    for row, cell in zip(stacked, cells, strict=False):
        (row[width - len(cell) :] if key.startswith("prompt") else row[: len(cell)]).copy_(cell)
    return stacked
