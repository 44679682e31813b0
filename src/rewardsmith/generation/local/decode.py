"""Generate without vLLM: each prompt is read once, finished rows leave, and the cache is written in place."""

from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any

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

    def store_prompt(self, layer: int, rows: Sequence[int], key: Tensor, value: Tensor) -> None:
        """Copy one prompt's keys and values into every row that continues it."""
        _, heads, length, channels = key.shape
        if layer not in self.layers:
            all_rows, columns = self.shape
            self.layers[layer] = key.new_empty(2, all_rows, heads, columns, channels)
            self.layers[layer][..., : self.filled, :] = 0  # Even behind a mask, a stray NaN would spread.
        self.layers[layer][:, rows, :, self.filled - length : self.filled] = torch.stack([key, value])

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


def decode(
    model: Any,
    prompts: Sequence[Sequence[int]],
    config: Any,
    stops: Sequence[int],
    has_stopped: Callable[[list[int]], bool],
) -> list[list[int]]:
    """Sample one completion for each prompt, as `model.generate` would under this config. It keeps its end token.

    `has_stopped` says whether a completion has reached a stop string.
    """
    device = model.device
    width = max(map(len, prompts))
    config = resolved(model, config)
    config.max_length = width + config.max_new_tokens
    model._prepare_special_tokens(config, True, device)
    processors = model._get_logits_processor(config, input_ids_seq_length=width, device=device)
    ends = {*stops, *config._eos_token_tensor.tolist()}

    sequences = torch.full((len(prompts), config.max_length), config.pad_token_id, device=device)
    for sequence, prompt in zip(sequences, prompts, strict=True):
        sequence[width - len(prompt) : width] = torch.tensor(prompt)
    cache = Cache(list(map(len, prompts)), config.max_new_tokens - 1, device)
    logits = _prefill(model, prompts, cache)

    completions: list[list[int]] = [[] for _ in prompts]
    active = list(range(len(prompts)))  # For each row of the batch, the index of its prompt.
    for length in range(width, config.max_length):
        scores = processors(sequences[: len(active), :length], logits.float())
        tokens = _draw(scores) if config.do_sample else scores.argmax(dim=1)
        sequences[: len(active), length] = tokens
        for index, token in zip(active, tokens.tolist(), strict=True):
            completions[index].append(token)

        live = [row for row, index in enumerate(active) if completions[index][-1] not in ends]
        live = [row for row in live if not has_stopped(completions[active[row]])]
        if not live or length + 1 == config.max_length:
            break
        _keep_only(live, active, sequences, cache)
        newest = sequences[: len(active), length, None]
        logits = _forward(model, newest, cache.advance(), cache.attend)[:, 0]
    return completions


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


def _prefill(model: Any, prompts: Sequence[Sequence[int]], cache: Cache) -> Tensor:
    """Fill the cache, and return each row's first logits."""
    rows_of: dict[tuple[int, ...], list[int]] = {}
    for row, prompt in enumerate(prompts):
        rows_of.setdefault(tuple(prompt), []).append(row)

    distinct = list(rows_of)
    at_once = max(_PREFILL_TOKENS // cache.filled, 1)
    logits = []
    for start in range(0, len(distinct), at_once):
        chunk = {prompt: rows_of[prompt] for prompt in distinct[start : start + at_once]}
        logits.append(_prefill_packed(model, chunk, cache))

    index_of = {prompt: index for index, prompt in enumerate(distinct)}
    return torch.cat(logits)[[index_of[tuple(prompt)] for prompt in prompts]]


def _prefill_packed(model: Any, rows_of: dict[tuple[int, ...], list[int]], cache: Cache) -> Tensor:
    """Run distinct prompts end to end in one forward pass, and return the logits of each one's last token."""
    sizes = list(map(len, rows_of))

    def attend(
        layer: int, query: Tensor, key: Tensor, value: Tensor, window: int | None, **sdpa_options: Any
    ) -> Tensor:
        queries, keys, values = (torch.split(tensor, sizes, dim=2) for tensor in (query, key, value))
        outputs = []
        for index, rows in enumerate(rows_of.values()):
            cache.store_prompt(layer, rows, keys[index], values[index])
            outputs.append(attend_causally(queries[index], keys[index], values[index], window, **sdpa_options))
        return torch.cat(outputs, dim=2)

    tokens = torch.tensor(list(chain(*rows_of)), device=model.device)
    positions = torch.tensor([position for size in sizes for position in range(size)], device=model.device)
    ends = torch.tensor(list(accumulate(sizes)), device=model.device)
    return _forward(model, tokens[None], positions[None], attend, logits_to_keep=ends - 1)[0]


def _forward(model: Any, tokens: Tensor, positions: Tensor, attention: Attention, **options: Any) -> Tensor:
    keywords = {"input_ids": tokens, "position_ids": positions, **own_attention(model, attention), **options}
    # This is the class's own forward: accelerate has wrapped the instance's in autocast.
    logits: Tensor = type(model).forward(model, **keywords).logits
    return logits


def _draw(scores: Tensor) -> Tensor:
    """Sample one token for each row."""
    probabilities = scores.softmax(dim=1)
    if not scores.is_cpu:
        return probabilities.multinomial(1)[:, 0]
    # `multinomial` draws a number for every token of the vocabulary, which on a CPU costs as much as the model.
    sums = probabilities.cumsum(dim=1)
    totals = sums[:, -1:]
    if not totals.isfinite().all():
        raise RuntimeError("the model's probabilities are not finite: its training has diverged")
    thresholds = (1 - torch.rand(len(sums), 1)) * totals
    return torch.searchsorted(sums, thresholds)[:, 0]
