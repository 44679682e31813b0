"""Estimate one training GPU's peak.

A step generates, computes the loss and updates the weights. Each phase frees what the one before it needed, so the
peak is that of the largest phase, and not their sum. `scripts/bench_memory.py` compares each with a measured one.
"""

from dataclasses import dataclass

from rewardsmith.preflight.memory import activations, generation, state
from rewardsmith.preflight.memory.workload import GB, Workload

# Allowances for what is not a tensor: CUDA's context, NCCL's buffers, and the gaps in PyTorch's allocator.
_CONTEXT_BYTES = 1 * GB
_NCCL_BYTES = 1 * GB
_FRAGMENTATION = 0.05

Parts = dict[str, float]


@dataclass(frozen=True)
class Peak:
    """The most that one GPU holds during a phase, in bytes."""

    phase: str
    tensors: Parts
    vllm: float
    overhead: float

    @property
    def total(self) -> float:
        return sum(self.tensors.values()) + self.vllm + self.overhead

    @property
    def parts(self) -> Parts:
        return self.tensors | {"vLLM": self.vllm, "overhead": self.overhead}


def highest_peak(workload: Workload) -> Peak:
    return max(peaks(workload), key=lambda peak: peak.total)


def peaks(workload: Workload) -> list[Peak]:
    """Return the peak of each phase, in any step but the first, which has no optimizer state yet."""
    lasting = {
        "weights": state.weights(workload),
        "reference model": state.reference_model(workload),
        "optimizer": state.optimizer(workload),
        "gradient buckets": state.lasting_buckets(workload),
    }
    awake = generation.colocated_share(workload)
    training = 0 if workload.keys["vllm_enable_sleep_mode"] else awake

    def peak(phase: str, added: Parts, vllm: float) -> Peak:
        tensors = {name: lasting.get(name, 0) + added.get(name, 0) for name in lasting | added}
        overhead = _CONTEXT_BYTES + _FRAGMENTATION * sum(tensors.values())
        if workload.layout.processes > 1:
            overhead += _NCCL_BYTES
        return Peak(phase, tensors, vllm, overhead)

    return [
        peak("generation", _generation(workload), awake),
        peak("the loss pass", _loss_pass(workload), training),
        peak("the update", _update(workload), training),
    ]


def _generation(workload: Workload) -> Parts:
    batches, engine = workload.batches, workload.engine
    passes = batches.completions // (batches.per_device * batches.processes) * batches.num_iterations
    is_within_a_step = passes % batches.accumulation != 0
    gradients = 0.0
    if is_within_a_step or (engine.library == "deepspeed" and engine.stage == 3):
        gradients = state.accumulated_gradients(workload)
    if workload.keys["use_vllm"]:
        return {"gradients": gradients, "weights on their way to vLLM": generation.sending_weights(workload)}
    return {"gradients": gradients, **generation.generating_locally(workload)}


def _loss_pass(workload: Workload) -> Parts:
    """Activations grow through the forward pass, and gradients through the backward pass. Take the fullest moment."""
    shape = workload.shape
    batch = activations.micro_batch(workload)
    saved = activations.saved_by_forward(workload, batch)
    earlier = state.accumulated_gradients(workload)
    embedding = shape.embedding_parameters if workload.trains_embeddings else 0
    embedding_gradient = embedding * workload.hidden_bytes
    # Autocast holds a copy of each trained weight until the forward pass ends. A layer that is not checkpointed saves
    # its copies for the backward pass.
    casts = shape.linear_parameters * workload.compute_bytes * workload.autocasts
    saved_casts = casts * (1 - workload.checkpointed_layers / shape.layers)
    layer_casts = (casts - saved_casts) / shape.layers
    layer = activations.layer_backward(workload, batch)
    layer_gradients = 0 if workload.adapter else shape.layer_parameters * workload.hidden_bytes / 3

    forward = {
        "gradients": earlier,
        "bf16 weights": saved_casts if workload.adapter else casts,
        "activations": saved + max(activations.head(workload, batch), _checkpointed_forward(workload, batch)),
    }
    # The head sums its weight's gradient in fp32, and then casts it.
    head_gradient = embedding * 4 + embedding_gradient * (workload.hidden_bytes < 4)
    head = {
        "gradients": earlier + head_gradient,
        "bf16 weights": saved_casts,
        "activations": saved + activations.head(workload, batch),
    }
    # A tied head's gradient waits for that of the embeddings.
    waiting = embedding_gradient * (shape.is_tied or not earlier)
    last_layer = {
        "gradients": earlier + waiting + layer_gradients,
        "bf16 weights": saved_casts + layer_casts,
        "activations": saved + layer,
    }
    complete = max(earlier, state.gradients(workload))
    first_layer = {
        "gradients": complete + embedding_gradient * (shape.is_tied and bool(earlier)),
        "bf16 weights": casts / shape.layers,
        "activations": saved / shape.layers + layer,
    }
    embeddings = {"gradients": complete + embedding_gradient * (shape.is_tied + bool(earlier))}

    backward = [
        moment | {"gradient buckets": state.backward_buckets(workload)}
        for moment in (head, last_layer, first_layer, embeddings)
    ]
    fullest = max([forward, *backward], key=lambda moment: sum(moment.values()))
    return fullest | {"gathered weights": state.gathered_weights(workload)}


def _checkpointed_forward(workload: Workload, batch: activations.MicroBatch) -> float:
    if not workload.checkpointed_layers:
        return 0
    return activations.layer_without_gradients(workload, batch.tokens)


def _update(workload: Workload) -> Parts:
    return {"gradients": state.gradients(workload), "optimizer": state.update_buffers(workload)}
