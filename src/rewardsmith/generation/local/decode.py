"""Generate without vLLM: each token is read once, finished rows leave, and the cache is written in place."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from rewardsmith.generation.local.attention import Attention, attend_causally, own_attention

_PREFILL_TOKENS = 8192


class Cache:
    """The keys and values of all rows. Prompts are aligned at their ends, so that each step writes one column."""

    def __init__(self, lengths: Sequence[int], room: int, device: torch.device) -> None:
        """`lengths` are those of the prompts, and `room` is the number of tokens that may follow."""
        self.rows = len(lengths)
        self.filled = max(lengths)
        """The columns that are in use."""
        self.shape = (self.rows, self.filled + room)
        self.starts = self.filled - torch.tensor(lengths, device=device)
        """The column in which each row's prompt starts."""
        self.layers: dict[int, Tensor] = {}
        """Each is (key or value, row, head, column, channel)."""
        self._masks: dict[int | None, Tensor] = {}

    def store_prompt(self, layer: int, rows: Sequence[int], states: Tensor) -> None:
        """Copy one prompt's keys and values, stacked, into every row that continues it."""
        _, _, heads, length, channels = states.shape
        if layer not in self.layers:
            all_rows, columns = self.shape
            self.layers[layer] = states.new_empty(2, all_rows, heads, columns, channels)
            self.layers[layer][..., : self.filled, :] = 0  # Even behind a mask, a stray NaN would spread.
        self.layers[layer][:, rows, :, self.filled - length : self.filled] = states

    def copy_of(self, row: int, length: int) -> dict[int, Tensor]:
        """Return the keys and values of a row, which holds so many tokens."""
        columns = slice(self.filled - length, self.filled)
        return {layer: states[:, row, :, columns].clone() for layer, states in self.layers.items()}

    def advance(self) -> Tensor:
        """Make room for one more token in each row, and return their positions."""
        self.filled += 1
        self._masks = {}
        return (self.filled - 1 - self.starts[: self.rows])[:, None]

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, window: int | None, **sdpa_options: Any
    ) -> Tensor:
        """Store the newest token of each row, and let it attend to its row."""
        first = max(self.filled - window, 0) if window else 0
        keys, values = self.layers[layer][:, : self.rows, :, first : self.filled]
        keys[:, :, -1:] = key
        values[:, :, -1:] = value
        if window not in self._masks:
            columns = torch.arange(first, self.filled, device=key.device)
            is_padding = columns < self.starts[: self.rows, None, None, None]
            self._masks[window] = key.new_zeros(is_padding.shape).masked_fill_(is_padding, -torch.inf)
        # The query heads that share a key head count as its positions, so that keys are read once, and not copied.
        grouped = query.reshape(self.rows, key.size(1), -1, query.size(3))
        output = scaled_dot_product_attention(grouped, keys, values, self._masks[window], **sdpa_options)
        return output.reshape(query.shape)

    def move(self, sources: Sequence[int], holes: Sequence[int], rows: int) -> None:
        """Copy live rows over finished ones, then shrink the batch to `rows`."""
        self.rows = rows
        if holes:
            self.starts[holes] = self.starts[sources]
            for layer in self.layers.values():
                layer[:, holes, :, : self.filled] = layer[:, sources, :, : self.filled]


class Memory(NamedTuple):
    """What is kept of an episode from one turn to the next."""

    seed: int
    """Each turn has a random stream of its own, so that it does not matter which other turns share its batch."""
    layers: Mapping[int, Tensor] = {}
    """Each is (key or value, head, position, channel), for the first `length` tokens."""
    length: int = 0


class Start(NamedTuple):
    """A sequence to continue."""

    ids: Sequence[int]
    max_tokens: int
    memory: Memory | None = None
    """None for a task of one turn."""


def decode(
    model: Any, starts: Sequence[Start], config: Any, stops: Sequence[int], has_stopped: Callable[[list[int]], bool]
) -> Iterator[tuple[int, list[int], Memory | None]]:
    """Sample one completion of each start, as `model.generate` would under this config. It keeps its end token.

    As each ends, yield its index, its tokens and its memory. `has_stopped` says whether it has reached a stop string.
    """
    device = model.device
    width = max(len(start.ids) for start in starts)
    room = max(start.max_tokens for start in starts)
    config = resolved(model, config)
    config.max_length = width + room
    model._prepare_special_tokens(config, True, device)
    processors = model._get_logits_processor(config, input_ids_seq_length=width, device=device)
    ends = {*stops, *config._eos_token_tensor.tolist()}

    sequences = torch.full((len(starts), config.max_length), config.pad_token_id, device=device)
    for sequence, start in zip(sequences, starts, strict=True):
        sequence[width - len(start.ids) : width] = torch.tensor(start.ids)
    cache = Cache([len(start.ids) for start in starts], room - 1, device)
    logits = _prefill(model, starts, cache)
    chances = _random_streams(starts, room)

    completions: list[list[int]] = [[] for _ in starts]
    active = list(range(len(starts)))  # For each row of the batch, the index of its start.
    for length in range(width, config.max_length):
        scores = processors(sequences[: len(active), :length], logits.float())
        if config.do_sample:
            tokens = _draw(scores, None if chances is None else chances[active, length - width])
        else:
            tokens = scores.argmax(dim=1)
        sequences[: len(active), length] = tokens

        live = []
        for row, (index, token) in enumerate(zip(active, tokens.tolist(), strict=True)):
            start, completion = starts[index], completions[index]
            completion.append(token)
            if token not in ends and len(completion) < start.max_tokens and not has_stopped(completion):
                live.append(row)
                continue
            read = len(start.ids) + len(completion) - 1
            yield index, completion, start.memory and Memory(start.memory.seed + 1, cache.copy_of(row, read), read)
        if not live:
            break
        _keep_only(live, active, sequences, cache)
        newest = sequences[: len(active), length, None]
        logits = _forward(model, newest, cache.advance(), cache.attend)[:, 0]


def new_memory() -> Memory:
    """Return the memory for an episode's first turn. Its seed comes from torch's own stream."""
    return Memory(seed=int(torch.randint(1 << 62, ())))


def _random_streams(starts: Sequence[Start], tokens: int) -> Tensor | None:
    """Return a random number for each row and token, or None if all rows are tasks of one turn."""
    if not any(start.memory for start in starts):
        return None
    seeds = [(start.memory or new_memory()).seed for start in starts]
    streams = [np.random.default_rng(seed).random(tokens, np.float32) for seed in seeds]
    return torch.from_numpy(np.stack(streams))


def resolved(model: Any, config: Any) -> Any:
    """Return a copy of a generation config, with the model's own defaults filled in."""
    return model._prepare_generation_config(config)[0]


def _keep_only(live: Sequence[int], active: list[int], sequences: Tensor, cache: Cache) -> None:
    """Shrink the batch to its live rows, in place. The last rows replace the finished ones, so that few are copied."""
    count = len(live)
    holes = sorted(set(range(count)) - set(live))
    sources = [row for row in live if row >= count]
    for hole, source in zip(holes, sources, strict=True):
        active[hole] = active[source]
        sequences[hole] = sequences[source]
    del active[count:]
    cache.move(sources, holes, count)


def _prefill(model: Any, starts: Sequence[Start], cache: Cache) -> Tensor:
    """Fill the cache, and return each row's first logits."""
    rows_of: dict[tuple[int, ...], list[int]] = {}
    for row, start in enumerate(starts):
        rows_of.setdefault(tuple(start.ids), []).append(row)

    distinct = [(starts[rows[0]], rows) for rows in rows_of.values()]
    at_once = max(_PREFILL_TOKENS // max(len(_unread(start)) for start in starts), 1)
    logits = []
    for first in range(0, len(distinct), at_once):
        logits.append(_prefill_packed(model, distinct[first : first + at_once], cache))

    index_of = {ids: index for index, ids in enumerate(rows_of)}
    return torch.cat(logits)[[index_of[tuple(start.ids)] for start in starts]]


def _unread(start: Start) -> Sequence[int]:
    return start.ids[start.memory.length :] if start.memory else start.ids


def _prefill_packed(model: Any, distinct: Sequence[tuple[Start, list[int]]], cache: Cache) -> Tensor:
    """Run the unread tokens of distinct starts end to end in one pass, and return the logits of each one's last."""
    unread = [_unread(start) for start, _ in distinct]
    sizes = list(map(len, unread))

    def attend(
        layer: int, query: Tensor, key: Tensor, value: Tensor, window: int | None, **sdpa_options: Any
    ) -> Tensor:
        queries = torch.split(query, sizes, dim=2)
        new_states = torch.split(torch.stack([key, value]), sizes, dim=3)
        outputs = []
        for (start, rows), own_queries, states in zip(distinct, queries, new_states, strict=True):
            if start.memory and start.memory.length:
                states = torch.cat([start.memory.layers[layer][:, None], states], dim=3)
            cache.store_prompt(layer, rows, states)
            outputs.append(attend_causally(own_queries, states[0], states[1], window, **sdpa_options))
        return torch.cat(outputs, dim=2)

    positions: list[int] = []
    for (start, _), size in zip(distinct, sizes, strict=True):
        positions += range(len(start.ids) - size, len(start.ids))
    as_tensor = partial(torch.tensor, device=model.device)
    ends = as_tensor(list(accumulate(sizes)))
    return _forward(model, as_tensor([list(chain(*unread))]), as_tensor([positions]), attend, logits_to_keep=ends - 1)[
        0
    ]


def _forward(model: Any, tokens: Tensor, positions: Tensor, attention: Attention, **options: Any) -> Tensor:
    keywords = {"input_ids": tokens, "position_ids": positions, **own_attention(model, attention), **options}
    # This is the class's own forward: accelerate has wrapped the instance's in autocast.
    logits: Tensor = type(model).forward(model, **keywords).logits
    return logits


def _draw(scores: Tensor, chances: Tensor | None) -> Tensor:
    """Sample one token for each row, by its random number if `chances` gives one."""
    probabilities = scores.softmax(dim=1)
    if not scores.is_cpu and chances is None:
        return probabilities.multinomial(1)[:, 0]
    # `multinomial` draws a number for every token of the vocabulary, which on a CPU costs as much as the model.
    sums = probabilities.cumsum(dim=1)
    totals = sums[:, -1:]
    if not totals.isfinite().all():
        raise RuntimeError("the model's probabilities are not finite: its training has diverged")
    if chances is None:
        chances = torch.rand(len(sums))
    thresholds = (1 - chances[:, None].to(totals.device)) * totals
    return torch.searchsorted(sums, thresholds)[:, 0]
