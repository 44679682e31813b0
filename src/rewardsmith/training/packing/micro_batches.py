"""Rebalance the rows of one optimizer step over its micro-batches: drop idle rows, and even out the ranks.

An idle row is one that carries no gradient. Rows that will be packed fill a budget of tokens, group by group. Rows that
will be padded go with others of their length. A micro-batch with fewer rows than TRL's is filled up with masked ones,
so that TRL's normalizers hold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from rewardsmith.rollouts.ranks import Ranks
from rewardsmith.training.packing.balancing import Size, balance_by_tokens, owners_by_width

Batch = dict[str, Any]
T = TypeVar("T")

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
        across_ranks = self.ranks.count > 1 and "sampling_mask" not in batches[0] and not self.keeps_left_padding
        if self.packs:
            widths = [batch["prompt_ids"].size(1) + batch["completion_ids"].size(1) for batch in batches]
            budget = size * max(self.ranks.gather(widths))
            micro_batches = self._split_by_tokens(rows, budget, len(batches), across_ranks)
        else:
            micro_batches = self._split_by_width(rows, size, across_ranks)
        assert len(micro_batches) <= len(batches), "TRL would leave the further ones out of the step"
        # Ranks synchronize after each micro-batch, so all take theirs in the same order of size.
        empty: list[list[Row]] = [[]] * (len(batches) - len(micro_batches))
        micro_batches = empty + micro_batches
        # TRL gathers a number for each row, so the micro-batches that run at the same time need equal numbers of rows.
        counts = zip(*self.ranks.gather([list(map(len, micro_batches))]), strict=True)
        sizes = [max(size, *of_each_rank) for of_each_rank in counts]
        return [self._stack(rows, size, batches[0]) for rows, size in zip(micro_batches, sizes, strict=True)]

    def _split_by_tokens(self, rows: list[Row], budget: int, most: int, across_ranks: bool) -> list[list[Row]]:
        """Return at most `most` micro-batches, the smallest first. `budget` is the tokens of TRL's largest."""
        ranks = self.ranks if across_ranks else Ranks()
        sizes = ranks.gather([Size(ranks.index, hash(row.prompt), len(row.prompt), len(row)) for row in rows])
        rounds = balance_by_tokens(sizes, ranks.count, budget, most)
        owners = {index: rank for batches in rounds for rank, batch in enumerate(batches) for index in batch.rows}
        held = [index for index, size in enumerate(sizes) if size.holder == ranks.index]
        by_index = dict(
            _exchange(ranks, [(owners[index], (index, row)) for index, row in zip(held, rows, strict=True)])
        )
        return [[by_index[index] for index in batches[ranks.index].rows] for batches in rounds]

    def _split_by_width(self, rows: list[Row], size: int, across_ranks: bool) -> list[list[Row]]:
        """Return micro-batches, the narrowest first. They fill from the widest row, so none is wider than TRL's."""
        if across_ranks:
            gathered = self.ranks.gather([(self.ranks.index, row.width) for row in rows])
            holders = [rank for rank, _ in gathered]
            owners = owners_by_width([width for _, width in gathered], holders, self.ranks.count, size)
            destinations = [owner for holder, owner in zip(holders, owners, strict=True) if holder == self.ranks.index]
            rows = _exchange(self.ranks, list(zip(destinations, rows, strict=True)))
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

    def _stack(self, rows: Sequence[Row], size: int, like: Batch) -> Batch:
        """Build a micro-batch of these rows, filled up to `size`, with the types and the device of `like`."""
        if self.divides_by_tokens:
            tokens = sum(row.loss_tokens for row in rows)
            rows = [replace(row, advantage=row.advantage * tokens) for row in rows]
        prompts = [torch.tensor(row.prompt) for row in rows]
        masks = [torch.arange(len(row.prompt)) >= row.left_padding for row in rows]
        columns = {"prompt_ids": prompts, "prompt_mask": masks}
        for key in PER_TOKEN_COLUMNS:
            if key in like:
                columns[key] = [row.per_token[key] for row in rows]
        fillers = size - len(rows)
        batch = like | {key: _padded(cells, fillers, like[key], key) for key, cells in columns.items()}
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


def _exchange(ranks: Ranks, addressed: list[tuple[int, T]]) -> list[T]:
    """Send each item of the (rank, item) pairs to its rank, and return the items for this rank."""
    moving = ranks.gather([(owner, item) for owner, item in addressed if owner != ranks.index])
    return [item for owner, item in addressed + moving if owner == ranks.index]


def _padded(cells: Sequence[Tensor], fillers: int, like: Tensor, key: str) -> Tensor:
    """Pad as TRL does: prompts on the left, and candidate sets with -1."""
    width = max(map(len, cells), default=1)
    filler = -1 if key == "sampling_mask" else 0
    padded = torch.full((len(cells) + fillers, width, *like.shape[2:]), filler, dtype=like.dtype)
    for row, cell in zip(padded, cells, strict=False):
        start = width - len(cell) if key.startswith("prompt") else 0
        row[start : start + len(cell)] = cell
    return padded.to(like.device)
