"""Balance a step's rows across ranks and micro-batches, from their lengths alone.

A round is one micro-batch on every rank. The ranks synchronize after each round, so a step takes as long as the
largest micro-batch of each round, added up.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rewardsmith.recipe.batches import REPEATED_PROMPT

_EXTRA_ROUNDS_TRIED = 2


class Size(NamedTuple):
    """A row's lengths, and where it is."""

    holder: int
    """The rank that has it now."""
    prompt: Hashable
    prompt_tokens: int
    completion_tokens: int


@dataclass
class MicroBatch:
    rows: list[int] = field(default_factory=list)
    tokens: int = 0
    """With each prompt counted once."""
    memory: float = 0
    """In tokens, with a share of the prompt counted again for each further row that reads it."""


def balance_by_tokens(sizes: Sequence[Size], ranks: int, budget: int, most_rounds: int) -> list[list[MicroBatch]]:
    """Return the rounds, the smallest first, each with a micro-batch for every rank. None takes more than `budget`.

    The rows must fit into `most_rounds`, as they do if the budget holds as many of the widest as TRL's micro-batch.
    """
    by_prompt = defaultdict(list)
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index].completion_tokens):
        by_prompt[sizes[index].prompt].append(index)
    groups = sorted(by_prompt.values(), key=min)

    def in_rounds(count: int) -> list[list[MicroBatch]]:
        def fits(limit: int) -> bool:
            return len(_fill(groups, sizes, limit, budget)) <= count * ranks

        lowest_limit = bisect_left(range(budget), True, key=fits)
        filled = sorted(_fill(groups, sizes, lowest_limit, budget), key=lambda batch: batch.tokens)
        filled = [MicroBatch() for _ in range(-len(filled) % ranks)] + filled
        return [filled[start : start + ranks] for start in range(0, len(filled), ranks)]

    fewest = math.ceil(len(_fill(groups, sizes, budget, budget)) / ranks)
    most = fewest if ranks == 1 else min(fewest + _EXTRA_ROUNDS_TRIED, most_rounds)
    rounds = min(map(in_rounds, range(fewest, most + 1)), key=slowest_tokens)
    return [_assign_to_ranks(batches, sizes) for batches in rounds]


def slowest_tokens(rounds: Sequence[Sequence[MicroBatch]]) -> int:
    """Return the tokens of each round's largest micro-batch, added up."""
    return sum(max(batch.tokens for batch in batches) for batches in rounds)


def _fill(groups: Sequence[Sequence[int]], sizes: Sequence[Size], limit: int, budget: int) -> list[MicroBatch]:
    """Fill one micro-batch after another up to `limit` tokens, group by group, with the longest row that fits."""
    filled: list[MicroBatch] = []
    batch = MicroBatch()
    for group in groups:
        left = list(group)
        prompt = sizes[group[0]].prompt_tokens
        while left:
            too_long = []
            has_the_prompt = False
            for index in left:
                completion = sizes[index].completion_tokens
                tokens = batch.tokens + completion + (0 if has_the_prompt else prompt)
                memory = batch.memory + completion + prompt * (REPEATED_PROMPT if has_the_prompt else 1)
                if batch.rows and (tokens > limit or memory > budget):
                    too_long.append(index)
                    continue
                batch.rows.append(index)
                batch.tokens, batch.memory = tokens, memory
                has_the_prompt = True
            left = too_long
            if left:
                filled.append(batch)
                batch = MicroBatch()
    return [*filled, batch] if batch.rows else filled


def _assign_to_ranks(batches: Sequence[MicroBatch], sizes: Sequence[Size]) -> list[MicroBatch]:
    """Give each micro-batch to the free rank that holds most of its rows, so that few have to be sent."""
    by_rank: dict[int, MicroBatch] = {}
    unassigned = []
    for batch in batches:
        holders = Counter(sizes[index].holder for index in batch.rows)
        free = [rank for rank, _ in holders.most_common() if rank not in by_rank and rank < len(batches)]
        if free:
            by_rank[free[0]] = batch
        else:
            unassigned.append(batch)
    return [by_rank.get(rank) or unassigned.pop() for rank in range(len(batches))]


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
