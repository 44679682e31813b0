"""The bytes of one micro-batch's loss pass. Each term is a tensor that autograd saves in a Llama-like layer."""

import math
from dataclasses import dataclass

from rewardsmith.preflight.memory.workload import Workload

# TRL's head computes the logits in tiles of this size, so they never exist in full.
TILE_TOKENS = 4096
TILE_VOCABULARY = 32768


@dataclass(frozen=True)
class MicroBatch:
    """The tokens of one forward pass."""

    tokens: int
    scored: int
    """Those whose log-probabilities the head computes."""
    rows: int
    attended: int
    """The positions that attention sees. In a packed pass, each row brings its own copy of its prompt."""


def micro_batch(workload: Workload) -> MicroBatch:
    if workload.is_async:
        budget = workload.token_budget
        return MicroBatch(budget, budget, math.ceil(budget / workload.sequence), budget)
    rows = workload.rows_per_pass
    scored = rows * workload.completion
    padded = rows * workload.sequence
    if not workload.savings.packs:
        return MicroBatch(padded, scored, rows, padded)
    prompts = workload.prompts_per_pass * workload.prompt
    return MicroBatch(prompts + scored, scored, rows, prompts + padded)


def saved_by_forward(workload: Workload, batch: MicroBatch) -> float:
    """Return what all the layers keep for the backward pass. A checkpointed layer keeps only its input."""
    checkpointed = workload.checkpointed_layers
    saved = (workload.shape.layers - checkpointed) * saved_by_layer(workload, batch)
    if not workload.offloads_checkpoints:
        saved += checkpointed * batch.tokens * workload.shape.hidden * workload.hidden_bytes
    return saved


def saved_by_layer(workload: Workload, batch: MicroBatch) -> float:
    shape = workload.shape
    per_token = shape.norms * shape.hidden * _norm_bytes(workload, workload.hidden_bytes)
    if shape.normalizes_heads:
        per_token += (shape.query_width + shape.key_width) * _norm_bytes(workload, workload.compute_bytes)
    per_token += _linear_inputs(workload)
    per_token += 3 * shape.mlp_width * workload.compute_bytes  # The gate, its activation, and the other factor.
    # The experts' grouped products escape autocast. Each also keeps its input, and its output for the router.
    per_token += shape.active_experts * (4 * shape.expert_width + 2 * shape.hidden) * workload.hidden_bytes
    return batch.tokens * per_token + _saved_by_attention(workload, batch)


def layer_backward(workload: Workload, batch: MicroBatch) -> float:
    """Return what the backward pass through one layer adds: the layer computed again, and its widest gradients."""
    shape, adapter = workload.shape, workload.adapter
    mlp = 2 * shape.mlp_width * workload.compute_bytes
    experts = shape.active_experts * 2 * max(shape.expert_width, shape.hidden) * workload.hidden_bytes
    widest = max(mlp, experts)
    if adapter:
        # PEFT casts an input to fp32, and adds its own scaled output to the layer's.
        widest = max(widest, adapter.widest_output * (4 + workload.compute_bytes))
    working = batch.tokens * widest
    if _keeps_scores(workload):
        working = max(working, _scores(workload, batch) * 4 * 2)
    working += batch.tokens * shape.hidden * workload.hidden_bytes
    if workload.checkpointed_layers:
        working += int(saved_by_layer(workload, batch))
    return working


def layer_without_gradients(workload: Workload, tokens: int) -> float:
    """Return the most that one layer holds at once, when nothing is saved."""
    shape = workload.shape
    mlp = 3 * shape.mlp_width * workload.compute_bytes
    experts = shape.active_experts * (4 * shape.expert_width + 2 * shape.hidden) * workload.hidden_bytes
    return tokens * (max(mlp, experts) + 4 * shape.hidden * workload.hidden_bytes)


def head(workload: Workload, batch: MicroBatch) -> float:
    """Return what the last norm and the head hold in the backward pass, without the gradient of the head's weight."""
    hidden = workload.shape.hidden
    norm = batch.tokens * hidden * (_norm_bytes(workload, workload.hidden_bytes) + workload.hidden_bytes)
    states = batch.scored * hidden * (workload.hidden_bytes + 4)
    return norm + states + logits_tile(workload, batch)


def logits_tile(workload: Workload, batch: MicroBatch) -> float:
    return min(batch.scored, TILE_TOKENS) * TILE_VOCABULARY * workload.compute_bytes


def _norm_bytes(workload: Workload, input_bytes: int) -> int:
    """A norm keeps its input in fp32. If its weight is trained, it also keeps what that multiplies."""
    return 4 if workload.adapter else 4 + input_bytes


def _linear_inputs(workload: Workload) -> int:
    """A matrix keeps its input only if it is trained. Matrices share one input, unless each casts its own."""
    shape, adapter = workload.shape, workload.adapter
    shared = 2 * shape.hidden + shape.query_width + shape.mlp_width
    if adapter is None:
        width = shape.linear_inputs if workload.autocasts else shared
        return width * workload.compute_bytes
    size = workload.compute_bytes if workload.is_mixed else 4
    if workload.keys["lora_dropout"]:
        size += 1  # The mask.
    if workload.keys["use_dora"]:
        size *= 3  # It also keeps the outputs that it rescales.
    return adapter.inputs * size


def _saved_by_attention(workload: Workload, batch: MicroBatch) -> float:
    shape, size = workload.shape, workload.compute_bytes
    is_padded = not (workload.savings.packs or workload.is_async)
    is_windowed = shape.window is not None and shape.window < workload.sequence and not workload.is_async
    key_width = shape.key_width
    mask = 0
    if is_padded or is_windowed:
        # The kernel that takes a mask needs a key head for each query head.
        key_width = shape.query_width
        mask = batch.rows * workload.sequence**2 * size
    saved = batch.attended * 2 * (shape.query_width + key_width) * size
    if workload.savings.packs:
        saved += batch.tokens * 2 * shape.key_width * size  # A prompt's keys and values are views of the whole row's.
    if not _keeps_scores(workload):
        return saved + mask
    rounded_bytes = size if size < 4 else 0
    return saved + _scores(workload, batch) * (4 + rounded_bytes)


def _keeps_scores(workload: Workload) -> bool:
    """Whether attention builds its whole matrix of scores. In fp32, no fast GPU kernel takes grouped heads."""
    has_grouped_heads = workload.shape.key_heads < workload.shape.heads
    return workload.has_eager_attention or (workload.compute_bytes == 4 and has_grouped_heads)


def _scores(workload: Workload, batch: MicroBatch) -> int:
    return batch.rows * workload.shape.heads * workload.sequence**2
