"""Generate without vLLM: each prompt is read once, finished rows leave, and the cache is written in place."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from rewardsmith.generation.local.attention import attend_causally, own_attention

_PREFILL_TOKENS = 8192


class Cache:
    """Keys and values of all rows. Prompts are aligned at their ends, so that each step writes one column."""

    def __init__(self, lengths: Sequence[int], room: int, device: torch.device) -> None:
        self.rows, self.filled = len(lengths), max(lengths)
        self.shape = (len(lengths), self.filled + room)
        self.starts = self.filled - torch.tensor(lengths, device=device)
        self.layers: dict[int, Tensor] = {}
        self._masks: dict[int | None, Tensor] = {}

    def store_prompt(self, layer: int, rows: Sequence[int], key: Tensor, value: Tensor) -> None:
        if layer not in self.layers:
            self.layers[layer] = key.new_empty(2, self.shape[0], key.size(1), self.shape[1], key.size(3))
            self.layers[layer][..., : self.filled, :] = 0  # Even behind a mask, a stray NaN would spread.
        self.layers[layer][:, rows, :, self.filled - key.size(2) : self.filled] = torch.stack([key, value])

    def advance(self) -> Tensor:
        """Make room for one more token in each row, and return their positions."""
        self.filled, self._masks = self.filled + 1, {}
        return (self.filled - 1 - self.starts[: self.rows])[:, None]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, window: int | None, **how: Any) -> Tensor:
        first = max(self.filled - window, 0) if window else 0
        keys, values = self.layers[layer][:, : self.rows, :, first : self.filled]
        keys[:, :, -1:], values[:, :, -1:] = key, value
        if window not in self._masks:
            hidden = torch.arange(first, self.filled, device=key.device) < self.starts[: self.rows, None, None, None]
            self._masks[window] = key.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        # The query heads that share a key head count as its positions, so that keys are read once, and not copied.
        grouped = query.reshape(self.rows, key.size(1), -1, query.size(3))
        return scaled_dot_product_attention(grouped, keys, values, self._masks[window], **how).reshape(query.shape)

    def move(self, sources: Sequence[int], holes: Sequence[int], rows: int) -> None:
        """Keep the first so many rows, once these have filled the holes among them."""
        self.rows = rows
        if holes:
            self.starts[holes] = self.starts[sources]
            for layer in self.layers.values():
                layer[:, holes, :, : self.filled] = layer[:, sources, :, : self.filled]


def decode(model: Any, prompts: Sequence[Sequence[int]], config: Any, stops: Sequence[int]) -> list[list[int]]:
    """One completion for each prompt, sampled as `model.generate` would under this config. It keeps its end token."""
    device, width = model.device, max(map(len, prompts))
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
    active = list(range(len(prompts)))
    for length in range(width, config.max_length):
        scores = processors(sequences[: len(active), :length], logits.float())
        sequences[: len(active), length] = tokens = _draw(scores) if config.do_sample else scores.argmax(dim=1)
        for row, token in zip(active, tokens.tolist(), strict=True):
            completions[row].append(token)
        going = [place for place, row in enumerate(active) if completions[row][-1] not in ends]
        if not going or length + 1 == config.max_length:
            break
        # The last rows take the places of those that have finished, so that few are copied.
        holes, sources = sorted(set(range(len(going))) - set(going)), [at for at in going if at >= len(going)]
        for hole, source in zip(holes, sources, strict=True):
            active[hole], sequences[hole] = active[source], sequences[source]
        del active[len(going) :]
        cache.move(sources, holes, len(active))
        logits = _forward(model, sequences[: len(active), length, None], cache.advance(), cache.attend)[:, 0]
    return completions


def resolved(model: Any, config: Any) -> Any:
    """A copy, with the model's own defaults filled in."""
    return model._prepare_generation_config(config)[0]


def _prefill(model: Any, prompts: Sequence[Sequence[int]], cache: Cache) -> Tensor:
    """Fill the cache, and return each row's first logits."""
    rows: dict[tuple[int, ...], list[int]] = {}
    for row, prompt in enumerate(prompts):
        rows.setdefault(tuple(prompt), []).append(row)
    distinct, at_once = list(rows), max(_PREFILL_TOKENS // cache.filled, 1)
    logits = [
        _read(model, {prompt: rows[prompt] for prompt in distinct[start : start + at_once]}, cache)
        for start in range(0, len(distinct), at_once)
    ]
    places = {prompt: place for place, prompt in enumerate(distinct)}
    return torch.cat(logits)[[places[tuple(prompt)] for prompt in prompts]]


def _read(model: Any, rows: dict[tuple[int, ...], list[int]], cache: Cache) -> Tensor:
    sizes = list(map(len, rows))

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, window: int | None, **how: Any) -> Tensor:
        pieces = list(zip(*(torch.split(each, sizes, dim=2) for each in (query, key, value)), strict=True))
        for own, piece in zip(rows.values(), pieces, strict=True):
            cache.store_prompt(layer, own, *piece[1:])
        return torch.cat([attend_causally(q, k, v, window, **how) for q, k, v in pieces], dim=2)

    tokens, positions, ends = (
        torch.tensor(list(each), device=model.device)
        for each in (chain(*rows), chain(*map(range, sizes)), accumulate(sizes))
    )
    return _forward(model, tokens[None], positions[None], attend, logits_to_keep=ends - 1)[0]


def _forward(model: Any, tokens: Tensor, positions: Tensor, attention: Any, **options: Any) -> Tensor:
    # The class's own forward: accelerate has wrapped the instance's in autocast.
    keywords = {"input_ids": tokens, "position_ids": positions, **own_attention(model, attention), **options}
    logits: Tensor = type(model).forward(model, **keywords).logits
    return logits


def _draw(scores: Tensor) -> Tensor:
    probabilities = scores.softmax(dim=1)
    if not scores.is_cpu:
        return probabilities.multinomial(1)[:, 0]
    # `multinomial` draws a number for every token of the vocabulary, which on a CPU costs as much as the model.
    sums = probabilities.cumsum(dim=1)
    if not sums[:, -1].isfinite().all():
        raise RuntimeError("the model's probabilities are not finite: its training has diverged")
    return torch.searchsorted(sums, (1 - torch.rand(len(sums), 1)) * sums[:, -1:])[:, 0]
