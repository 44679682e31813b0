"""The bytes on one GPU that grow with the model and not with the batch: weights, gradients and the optimizer."""

from rewardsmith.preflight.memory.workload import Workload

# How many numbers an optimizer keeps for each weight, by a part of its name. The first match counts, and Adam has 2.
_MOMENTS = {
    "schedule_free_sgd": 1, "sgd": 0, "lomo": 0, "adafactor": 0, "ademamix": 3, "grokadamw": 3, "anyprecision": 3,
    "lion": 1, "rmsprop": 1, "adagrad": 1,
}  # fmt: skip
_MOMENT_BYTES = {"4bit": 0.53, "8bit": 1.02, "32bit": 4.0, "bnb": 4.0}
_UNFUSED = ("adamw_torch", "adagrad", "rmsprop")
"""On a GPU, these update all weights at once, through a temporary copy of them."""
_DEEPSPEED_SUB_GROUP = 1_000_000_000


def weights(workload: Workload) -> float:
    if workload.engine.offloads_weights:
        return 0
    if workload.adapter:
        whole = frozen_model(workload) + workload.adapter.parameters * _trained_bytes(workload)
    elif workload.quantized_bytes:
        whole = frozen_model(workload)
    else:
        whole = workload.shape.parameters * _trained_bytes(workload)
    return whole / _shards(workload, stage=3)


def reference_model(workload: Workload) -> float:
    """Under LoRA, the reference is the model itself with its adapter switched off."""
    if not workload.keys["beta"] or workload.adapter or workload.is_async or workload.engine.offloads_weights:
        return 0
    return frozen_model(workload) / _shards(workload, stage=3)


def frozen_model(workload: Workload) -> float:
    """Return the size of a whole model that is not trained."""
    shape = workload.shape
    size = workload.hidden_bytes if workload.engine.library == "deepspeed" else workload.loaded_bytes
    if workload.quantized_bytes is None:
        return shape.parameters * size
    return shape.linear_parameters * workload.quantized_bytes + (shape.parameters - shape.linear_parameters) * size


def gradients(workload: Workload) -> float:
    """Return the size of the gradients as the optimizer gets them."""
    if workload.engine.offloads_optimizer and workload.engine.stage >= 2:
        return 0
    return workload.trained_parameters * _trained_bytes(workload) / _shards(workload, stage=2)


def accumulated_gradients(workload: Workload) -> float:
    """Return the size of the gradients that a step's earlier micro-batches leave."""
    engine = workload.engine
    if engine.library == "deepspeed" and engine.stage == 3:
        return gradients(workload)  # Their buffer is never freed.
    if workload.batches.accumulation == 1:
        return 0
    if engine.library == "fsdp" and not workload.reduces_each_pass:
        # Until the step's last micro-batch, FSDP keeps the gradients whole.
        return workload.trained_parameters * workload.hidden_bytes
    return gradients(workload)


def optimizer(workload: Workload) -> float:
    """Return the size of the optimizer's moments, with DeepSpeed's fp32 copy of the weights."""
    if workload.engine.offloads_optimizer:
        return 0
    name = workload.keys["optim"]
    moments = next((count for part, count in _MOMENTS.items() if part in name), 2)
    # PyTorch's own optimizers keep their moments in the precision of the weights that they are given.
    own_bytes = _trained_bytes(workload)
    master_bytes = 0
    if workload.engine.library == "deepspeed":
        own_bytes = master_bytes = 4
    moment_bytes = next((size for part, size in _MOMENT_BYTES.items() if part in name), own_bytes)
    return workload.trained_parameters * (moments * moment_bytes + master_bytes) / _shards(workload, stage=1)


def update_buffers(workload: Workload) -> float:
    """Return what the optimizer needs only while it steps."""
    engine = workload.engine
    if engine.offloads_optimizer:
        return 0
    updated = workload.trained_parameters / _shards(workload, stage=1)
    copies = int(workload.keys["optim"] in _UNFUSED)
    if engine.library != "deepspeed":
        return updated * copies * _trained_bytes(workload)
    if engine.stage == 3:
        updated = min(updated, _DEEPSPEED_SUB_GROUP)
    # DeepSpeed flattens the gradients into one tensor, and casts that to fp32.
    return updated * (workload.hidden_bytes + 4 + copies * 4)


def lasting_buckets(workload: Workload) -> float:
    """Return the size of the buffers through which gradients are reduced, if the engine never frees them."""
    engine = workload.engine
    if engine.library == "ddp" and workload.layout.processes > 1:
        return gradients(workload)
    if engine.library == "deepspeed" and engine.stage == 3:
        return engine.bucket * workload.hidden_bytes
    return 0


def backward_buckets(workload: Workload) -> float:
    """Return the size of the buffers through which gradients are reduced, if only a backward pass has them."""
    engine = workload.engine
    if engine.library == "deepspeed" and engine.stage in (1, 2):
        return engine.bucket * workload.hidden_bytes
    if engine.library == "fsdp" and not workload.adapter:
        return 2 * workload.shape.layer_parameters * workload.hidden_bytes
    return 0


def gathered_weights(workload: Workload) -> float:
    """Return the size of the whole weights that a sharded model holds during a pass."""
    engine, shape = workload.engine, workload.shape
    if engine.stage < 3:
        return 0
    if engine.keeps_gathered:
        gathered = shape.parameters
    elif engine.library == "fsdp":
        # The embeddings and the head stay, beside the layer that runs and the one that is fetched.
        matrices = 1 if shape.is_tied else 2
        gathered = matrices * shape.embedding_parameters + 2 * shape.layer_parameters
    else:
        gathered = max(engine.live_parameters, shape.embedding_parameters, shape.layer_parameters)
    return min(gathered, shape.parameters) * workload.hidden_bytes


def _trained_bytes(workload: Workload) -> int:
    """Return the size of a trained weight, and of its gradient."""
    library = workload.engine.library
    if library == "deepspeed":
        return workload.hidden_bytes
    if workload.adapter and workload.quantized_bytes and workload.is_mixed:
        return 2
    if workload.adapter or (library == "fsdp" and workload.is_mixed):
        return 4  # PEFT and accelerate cast them up.
    return workload.loaded_bytes


def _shards(workload: Workload, stage: int) -> int:
    """Return into how many parts the engine cuts what ZeRO shards from this stage on."""
    return workload.layout.processes if workload.engine.stage >= stage else 1
