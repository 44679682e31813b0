"""Rebalance the rows of one optimizer step over its micro-batches: idle rows nowhere, and ranks even.

Rows that will be packed go with their group, and rows that will be padded go with others of their length. Each
micro-batch keeps its number of rows, filled up with masked ones, so that TRL's normalizers stay as they were.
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
    """One prompt and completion of a batch."""

    prompt: tuple[int, ...]
    left_padding: int
    """How many of the prompt's tokens are padding that the model needs."""
    per_token: Mapping[str, Tensor]
    advantage: float
    loss_tokens: int
    """The tokens that the loss covers, which are those that no tool or environment wrote."""

    def __len__(self) -> int:
        return len(self.per_token["completion_ids"])

    @property
    def width(self) -> int:
        return len(self.prompt) + len(self)


@dataclass(frozen=True)
class Rebalancer:
    idle_below: float
    """A row whose advantage is smaller than this carries no gradient. 0 keeps every row."""
    divides_by_tokens: bool
    """Whether the loss is a mean over the micro-batch's own tokens, as bnpo's is."""
    ranks: Ranks
    packs: bool
    keeps_left_padding: bool
    """Each rank has padded its prompts to a width of its own, so such rows stay on their rank."""

    def rebalance(self, batches: Sequence[Batch]) -> list[Batch]:
        """Return as many micro-batches, whose gradients add up to the same. Every rank must call this."""
        unknown = batches[0].keys() - KNOWN_COLUMNS
        if unknown:
            raise NotImplementedError(
                f"TRL's batch has the column {min(unknown)!r}, which would not move with its rows. Set savings: false."
            )
        size = len(batches[0]["advantages"])
        rows = [row for batch in batches for row in self._live_rows(batch)]
        # With vLLM's candidate sets, rows are too large to send to another rank.
        trades = self.ranks.count > 1 and "sampling_mask" not in batches[0] and not self.keeps_left_padding
        if self.packs:
            micro_batches = self._deal_by_group(rows, size, len(batches), trades)
        else:
            micro_batches = self._deal_by_width(rows, size, trades)
        # Ranks meet after each micro-batch, so all take theirs in the same order of size.
        empty: list[list[Row]] = [[]] * (len(batches) - len(micro_batches))
        return [self._stack(rows, batches[0]) for rows in empty + micro_batches]

    def _deal_by_group(self, rows: list[Row], size: int, count: int, trades: bool) -> list[list[Row]]:
        """Return micro-batches with about equal numbers of tokens, as many on each rank, and the smallest first."""
        rows = _by_prompt(rows)
        if trades:
            sharing = Counter(row.prompt for row in rows)
            costs = [len(row) + len(row.prompt) / sharing[row.prompt] for row in rows]
            gathered = self.ranks.gather([(self.ranks.index, cost) for cost in costs])
            shares = partition([cost for _, cost in gathered], self.ranks.count, size * count)
            owners = [owner for owner, share in enumerate(shares) for _ in share]
            rows = _by_prompt(self._trade(rows, [rank for rank, _ in gathered], owners))
        needed = math.ceil(max(self.ranks.gather([len(rows)])) / size)
        parts = partition([len(row) for row in rows], needed, size)
        return sorted((rows[part.start : part.stop] for part in parts), key=lambda rows: sum(map(len, rows)))

    def _deal_by_width(self, rows: list[Row], size: int, trades: bool) -> list[list[Row]]:
        """Return micro-batches, the narrowest first. They fill from the widest row, so none is wider than TRL's."""
        if trades:
            gathered = self.ranks.gather([(self.ranks.index, row.width) for row in rows])
            holders = [rank for rank, _ in gathered]
            owners = owners_by_width([width for _, width in gathered], holders, self.ranks.count, size)
            rows = self._trade(rows, holders, owners)
        rows = sorted(rows, key=lambda row: row.width, reverse=True)
        return [rows[start : start + size] for start in reversed(range(0, len(rows), size))]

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
                prompt = tuple(prompt_ids[index].tolist())
                padding = int((~prompt_mask[index]).sum())
                if not self.keeps_left_padding:
                    prompt, padding = prompt[padding:], 0
                per_token = {key: column[index, : lengths[index]].clone() for key, column in columns.items()}
                rows.append(Row(prompt, padding, per_token, advantage * weight, loss_tokens[index]))
        return rows

    def _trade(self, rows: list[Row], holders: list[int], owners: list[int]) -> list[Row]:
        """Return this rank's new rows. The lists say, for the rows of all ranks, who has and who gets each one."""
        rank = self.ranks.index
        destinations = [owner for holder, owner in zip(holders, owners, strict=True) if holder == rank]
        assigned = list(zip(destinations, rows, strict=True))
        moving = self.ranks.gather([(owner, row) for owner, row in assigned if owner != rank])
        return [row for owner, row in assigned + moving if owner == rank]

    def _stack(self, rows: Sequence[Row], like: Batch) -> Batch:
        """Build a micro-batch of these rows, with the size, the types and the device of `like`."""
        if self.divides_by_tokens:
            tokens = sum(row.loss_tokens for row in rows)
            rows = [replace(row, advantage=row.advantage * tokens) for row in rows]
        prompts = [torch.tensor(row.prompt) for row in rows]
        masks = [torch.arange(len(row.prompt)) >= row.left_padding for row in rows]
        columns = {"prompt_ids": prompts, "prompt_mask": masks}
        for key in PER_TOKEN_COLUMNS:
            if key in like:
                columns[key] = [row.per_token[key] for row in rows]
        batch = like | {key: _padded(cells, like[key], key) for key, cells in columns.items()}
        fillers = len(like["advantages"]) - len(rows)
        batch["advantages"] = pad(torch.tensor([row.advantage for row in rows]), (0, fillers)).to(like["advantages"])
        return batch


def mask_idle_rows(batch: Batch, idle_below: float, divides_by_tokens: bool) -> Batch:
    """Take the rows with no advantage out of the loss, where they stand. The model's attention mask stays as it is."""
    before = loss_mask(batch)
    is_live = batch["advantages"].abs()[:, None] >= idle_below
    masked = batch | {"tool_mask": before * is_live}
    if divides_by_tokens:
        masked["advantages"] = batch["advantages"] * loss_mask(masked).sum() / before.sum().clamp(min=1)
    return masked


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


def owners_by_width(widths: Sequence[int], holders: Sequence[int], ranks: int, size: int) -> list[int]:
    """Give each row a rank, so that the micro-batches which run at the same time hold rows of like width.

    A row stays with the rank that holds it while there is room.
    """
    owners = list(holders)
    widest_first = sorted(range(len(widths)), key=lambda index: -widths[index])
    for start in range(0, len(widths), ranks * size):
        together = widest_first[start : start + ranks * size]
        room = [math.ceil(len(together) / ranks)] * ranks
        moving = []
        for index in together:
            if room[holders[index]]:
                room[holders[index]] -= 1
            else:
                moving.append(index)
        for index in moving:
            owners[index] = room.index(max(room))
            room[owners[index]] -= 1
    return owners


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
