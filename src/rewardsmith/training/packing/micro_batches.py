"""Rebalance the rows of one optimizer step over its micro-batches: groups together, idle rows nowhere, ranks even.

Each micro-batch keeps its number of rows, filled up with masked ones, so that TRL's normalizers stay as they were.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from rewardsmith.rollouts.ranks import Ranks

Batch = dict[str, Any]

PER_TOKEN_COLUMNS = (
    "completion_ids",
    "completion_mask",
    "tool_mask",
    "old_per_token_logps",
    "ref_per_token_logps",
    "sampling_per_token_logps",
    "sampling_mask",
)
KNOWN_COLUMNS = {*PER_TOKEN_COLUMNS, "prompt_ids", "prompt_mask", "advantages", "num_items_in_batch"}


@dataclass(frozen=True)
class Row:
    """One prompt and completion of a batch, without padding."""

    prompt: tuple[int, ...]
    per_token: Mapping[str, Tensor]
    advantage: float
    loss_tokens: int
    """The tokens that the loss covers, which are those that no tool or environment wrote."""

    def __len__(self) -> int:
        return len(self.per_token["completion_ids"])


@dataclass(frozen=True)
class Rebalancer:
    idle_below: float
    """A row whose advantage is smaller than this carries no gradient. 0 keeps every row."""
    divides_by_tokens: bool
    """Whether the loss is a mean over the micro-batch's own tokens, as bnpo's is."""
    ranks: Ranks

    def rebalance(self, batches: Sequence[Batch]) -> list[Batch]:
        """Return as many micro-batches, whose gradients add up to the same. Every rank must call this."""
        unknown = batches[0].keys() - KNOWN_COLUMNS
        if unknown:
            raise NotImplementedError(
                f"TRL's batch has the column {min(unknown)!r}, which would not move with its rows. Set savings: false."
            )
        size = len(batches[0]["advantages"])
        rows = _by_prompt([row for batch in batches for row in self._live_rows(batch)])
        # With vLLM's candidate sets, rows are too large to send to another rank.
        if self.ranks.count > 1 and "sampling_mask" not in batches[0]:
            rows = self._even_out(rows, size * len(batches))

        # Ranks meet after each micro-batch, so each fills as many, and takes them in the same order of size.
        needed = math.ceil(max(self.ranks.gather([len(rows)])) / size)
        parts = partition([len(row) for row in rows], needed, size)
        micro_batches = [rows[part.start : part.stop] for part in parts]
        micro_batches += [[]] * (len(batches) - needed)
        micro_batches.sort(key=lambda rows: sum(map(len, rows)))
        return [self._stack(rows, batches[0]) for rows in micro_batches]

    def _live_rows(self, batch: Batch) -> list[Row]:
        lengths = batch["completion_mask"].sum(dim=1).tolist()
        loss_tokens = loss_mask(batch).sum(dim=1).tolist()
        # Such a loss weighs a row by its micro-batch. The advantage keeps the old weight, and `_stack` cancels the new.
        weight = 1 / max(sum(loss_tokens), 1) if self.divides_by_tokens else 1
        prompt_ids = batch["prompt_ids"].cpu()
        prompt_mask = batch["prompt_mask"].bool().cpu()
        columns = {key: batch[key].cpu() for key in PER_TOKEN_COLUMNS if key in batch}
        rows = []
        for index, advantage in enumerate(batch["advantages"].tolist()):
            if lengths[index] and abs(advantage) >= self.idle_below:
                prompt = tuple(prompt_ids[index][prompt_mask[index]].tolist())
                per_token = {key: column[index, : lengths[index]].clone() for key, column in columns.items()}
                rows.append(Row(prompt, per_token, advantage * weight, loss_tokens[index]))
        return rows

    def _even_out(self, rows: list[Row], most_rows: int) -> list[Row]:
        """Trade rows with the other ranks, until all have about as many tokens. Only rows that move are sent."""
        rank = self.ranks.index
        sharing = Counter(row.prompt for row in rows)
        gathered = self.ranks.gather([(rank, len(row) + len(row.prompt) / sharing[row.prompt]) for row in rows])
        parts = partition([cost for _, cost in gathered], self.ranks.count, most_rows)
        owners = [owner for owner, part in enumerate(parts) for index in part if gathered[index][0] == rank]
        assigned = list(zip(owners, rows, strict=True))
        moving = self.ranks.gather([(owner, row) for owner, row in assigned if owner != rank])
        return _by_prompt([row for owner, row in assigned + moving if owner == rank])

    def _stack(self, rows: Sequence[Row], like: Batch) -> Batch:
        """Build a micro-batch of these rows, with the size, the types and the device of `like`."""
        if self.divides_by_tokens:
            tokens = sum(row.loss_tokens for row in rows)
            rows = [replace(row, advantage=row.advantage * tokens) for row in rows]
        prompts = [torch.tensor(row.prompt) for row in rows]
        columns = {"prompt_ids": prompts, "prompt_mask": [torch.ones_like(prompt) for prompt in prompts]}
        for key in PER_TOKEN_COLUMNS:
            if key in like:
                columns[key] = [row.per_token[key] for row in rows]
        batch = like | {key: _padded(cells, like[key], key) for key, cells in columns.items()}
        fillers = len(like["advantages"]) - len(rows)
        batch["advantages"] = pad(torch.tensor([row.advantage for row in rows]), (0, fillers)).to(like["advantages"])
        return batch


def loss_mask(batch: Batch) -> Tensor:
    """1 for each token of a completion that the model wrote itself."""
    mask: Tensor = batch["completion_mask"]
    if "tool_mask" in batch:
        mask = mask * batch["tool_mask"]
    return mask


def partition(costs: Sequence[float], parts: int, most: int) -> list[range]:
    """Split into `parts` contiguous ranges of at most `most` items, minimizing the largest total cost."""

    def split_at(limit: float) -> list[range]:
        ranges = []
        start, total = 0, 0.0
        for index, cost in enumerate(costs):
            if index > start and (total + cost > limit or index - start == most):
                ranges.append(range(start, index))
                start, total = index, 0.0
            total += cost
        if costs:
            ranges.append(range(start, len(costs)))
        return ranges

    limits = range(math.ceil(sum(costs)) + 1)
    lowest_limit = bisect_left(limits, True, key=lambda limit: len(split_at(limit)) <= parts)
    ranges = split_at(lowest_limit)
    return ranges + [range(0)] * (parts - len(ranges))


def _by_prompt(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row.prompt)


def _padded(cells: Sequence[Tensor], like: Tensor, key: str) -> Tensor:
    """Pad as TRL does: prompts on the left, and candidate sets with -1."""
    width = max(map(len, cells), default=1)
    filler = -1 if key == "sampling_mask" else 0
    padded = torch.full((len(like), width, *like.shape[2:]), filler, dtype=like.dtype)
    for row, cell in zip(padded, cells, strict=False):
        start = width - len(cell) if key.startswith("prompt") else 0
        row[start : start + len(cell)] = cell
    return padded.to(like.device)
