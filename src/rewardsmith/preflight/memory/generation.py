"""The bytes that generation takes on one GPU: by our decoder, by transformers, or by vLLM."""

import math

from rewardsmith.preflight.memory import state
from rewardsmith.preflight.memory.activations import layer_without_gradients
from rewardsmith.preflight.memory.workload import GB, Workload

SERVER_SHARE = 0.92
"""The share of each GPU that `vllm serve` takes by default."""
_VLLM_BATCHED_TOKENS = 8192
_VLLM_WORKING_BYTES = 1 * GB
"""An allowance for vLLM's activations and CUDA graphs."""
_PREFILL_TOKENS = 8192
_LOGITS_COPIES = 4
"""Sampling holds the logits in fp32, scaled, filtered and as probabilities."""


def generating_locally(workload: Workload) -> dict[str, float]:
    """Return what generation without vLLM adds to the model."""
    shape, rows = workload.shape, workload.generated_rows
    logits = rows * shape.vocabulary * 4 * _LOGITS_COPIES
    if workload.savings.decodes and workload.engine.stage < 3:
        prompts = math.ceil(rows / workload.batches.num_generations)
        prefill = max(min(prompts * workload.prompt, _PREFILL_TOKENS), workload.prompt)
        return {
            "bf16 weights": _rounded_weights(workload),
            "KV cache": rows * workload.sequence * _cache_numbers(workload) * workload.compute_bytes,
            "activations": max(logits, layer_without_gradients(workload, prefill)),
        }

    # transformers reads all prompts at once. Later it copies a layer's cache for each token, with a key for each head.
    per_token = _cache_numbers(workload) * workload.hidden_bytes
    cache = rows * workload.sequence * per_token
    unfilled = rows * workload.completion * per_token
    reading = layer_without_gradients(workload, rows * workload.prompt) - unfilled
    copy_bytes = workload.hidden_bytes + workload.compute_bytes * workload.autocasts
    decoding = rows * workload.sequence * 2 * shape.query_width * copy_bytes
    gathered = state.gathered_weights(workload)
    is_zero3 = workload.engine.library == "deepspeed" and workload.engine.stage == 3
    if is_zero3 and workload.keys["ds3_gather_for_generation"]:
        gathered = state.frozen_model(workload)
    casts = 0
    if workload.autocasts and not workload.adapter:
        casts = (shape.linear_parameters + shape.embedding_parameters) * workload.compute_bytes
    return {
        "gathered weights": gathered,
        "bf16 weights": casts,
        "KV cache": cache,
        "activations": max(reading, decoding, logits),
    }


def sending_weights(workload: Workload) -> float:
    """Return what the trainer adds while it sends vLLM its weights: the largest one, gathered or merged."""
    return workload.shape.embedding_parameters * workload.hidden_bytes


def colocated_share(workload: Workload) -> float:
    """Return the bytes that vLLM takes of a training GPU. It fills what the weights leave with its KV cache."""
    if not workload.colocates_vllm:
        return 0
    return float(workload.keys["vllm_gpu_memory_utilization"] * workload.gpu_bytes)


def least_for_vllm(workload: Workload, split: int) -> dict[str, float]:
    """Return what vLLM needs on each of `split` GPUs in order to start. It holds 16 bits, whatever the trainer does."""
    shape = workload.shape
    # A layer with a sliding window keeps only that, and the tokens that are being read in.
    in_a_window = min(workload.context, (shape.window or 0) + _VLLM_BATCHED_TOKENS)
    windowed = shape.windowed_layers / shape.layers
    cached_tokens = windowed * in_a_window + (1 - windowed) * workload.context
    cache = cached_tokens * _cache_numbers(workload) * 2
    return {
        "weights": shape.parameters * 2 / split,
        f"one sequence of {workload.context:,} tokens": cache / min(split, shape.key_heads),
        "working memory": _VLLM_WORKING_BYTES,
    }


def _cache_numbers(workload: Workload) -> int:
    """Return how many numbers a token's keys and values have, over all layers."""
    return 2 * workload.shape.layers * workload.shape.key_width


def _rounded_weights(workload: Workload) -> float:
    """Our decoder computes with a bf16 copy of each fp32 weight."""
    shape = workload.shape
    if not workload.autocasts:
        return 0
    if workload.quantized_bytes:
        return (shape.parameters - shape.linear_parameters) * 2
    return shape.parameters * 2
