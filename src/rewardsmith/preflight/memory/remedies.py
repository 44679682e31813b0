"""Search for the smallest change with which a run fits, by estimating each candidate.

A lever is a list of changes of which at most one is made. Every combination of the levers is a candidate.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from rewardsmith.errors import InputError
from rewardsmith.preflight.memory import generation
from rewardsmith.preflight.memory.engine import Engine
from rewardsmith.preflight.memory.fit import shortfalls
from rewardsmith.preflight.memory.workload import Layout, Workload

_MOST_NODES = 64
_SHARES = [step / 20 for step in range(1, 19)]


@dataclass(frozen=True)
class Choices:
    """What a launch could do differently."""

    engines: Mapping[str, Engine]
    """The values of `--accelerator` that can be tried, in order of preference."""
    lay_out: Callable[[int, int, Mapping[str, Any]], Layout | None]
    """Divides so many nodes of so many GPUs under these changed keys, or gives None if a launch would refuse."""


@dataclass(frozen=True)
class Change:
    """New values for recipe keys and for the options of a launch."""

    keys: Mapping[str, Any] = field(default_factory=dict)
    cost: float = 0
    """How unwelcome it is. A setting that slows the run a little costs about 1."""
    alters_the_update: bool = False

    def __add__(self, other: "Change") -> "Change":
        alters = self.alters_the_update or other.alters_the_update
        return Change({**self.keys, **other.keys}, self.cost + other.cost, alters)

    @property
    def options(self) -> str:
        """The change as words for a command line."""
        return " ".join(f"--{key} {str(value).lower()}" for key, value in self.keys.items())


@dataclass(frozen=True)
class Remedy:
    change: Change
    workload: Workload
    """The run after the change."""


def find_remedies(workload: Workload, choices: Choices) -> list[Remedy]:
    """Return the smallest change that keeps the update. If it needs more GPUs, add the smallest that does not."""
    layout = workload.layout
    present = (layout.nodes, layout.gpus_per_node)
    best = _smallest(workload, choices, present, may_alter=False)
    if best:
        return [best]

    def on_more_gpus(may_alter: bool) -> Remedy | None:
        found = (_smallest(workload, choices, size, may_alter) for size in _larger_jobs(layout))
        return next(filter(None, found), None)

    remedies = [on_more_gpus(may_alter=False), _smallest(workload, choices, present, may_alter=True)]
    if not any(remedies):
        remedies = [on_more_gpus(may_alter=True)]
    return [remedy for remedy in remedies if remedy]


def _larger_jobs(layout: Layout) -> Iterator[tuple[int, int]]:
    """Yield the nodes and the GPUs on each, in rising order. A lone node is filled before there is a second."""
    gpus = layout.gpus_per_node
    if layout.nodes == 1:
        yield from ((1, count) for count in range(gpus + 1, 9))
        gpus = max(gpus, 8)
    yield from ((nodes, gpus) for nodes in range(layout.nodes + 1, _MOST_NODES + 1))


def _smallest(workload: Workload, choices: Choices, size: tuple[int, int], may_alter: bool) -> Remedy | None:
    """Return the cheapest change that fits on a job of this size."""
    candidates = []
    for placement in _vllm_placements(workload, size[1]):
        layout = _layout(workload, choices, size, placement)
        if layout is None:
            continue
        placed = replace(workload, layout=layout, keys={**workload.keys, **placement.keys})
        levers = [
            _engines(placed, choices),
            _checkpointing(placed),
            _batches(workload, layout.processes),
            _vllm_settings(placed),
            _adapters(placed),
        ]
        allowed = [[change for change in lever if may_alter or not change.alters_the_update] for lever in levers]
        start = _job_size(workload.layout, layout) + placement
        candidates += [(sum(changes, start), layout) for changes in product(*allowed)]

    for change, layout in sorted(candidates, key=lambda candidate: candidate[0].cost):
        engine = choices.engines.get(change.keys.get("accelerator", ""), workload.engine)
        changed = replace(workload, keys={**workload.keys, **change.keys}, engine=engine, layout=layout)
        if _shards_quantized_weights(changed) and not _shards_quantized_weights(workload):
            continue
        if not shortfalls(changed):
            return Remedy(change, changed)
    return None


def _shards_quantized_weights(workload: Workload) -> bool:
    """That takes more settings than a remedy can promise to get right."""
    return bool(workload.quantized_bytes) and workload.engine.stage == 3


def _layout(workload: Workload, choices: Choices, size: tuple[int, int], placement: Change) -> Layout | None:
    layout: Layout | None = workload.layout
    if placement.keys or size != (workload.layout.nodes, workload.layout.gpus_per_node):
        layout = choices.lay_out(*size, placement.keys)
    keys = {**workload.keys, **placement.keys}
    colocates = keys["use_vllm"] and keys["vllm_mode"] == "colocate"
    if layout and colocates and layout.processes % keys["vllm_tensor_parallel_size"]:
        return None
    return layout


def _job_size(before: Layout, after: Layout) -> Change:
    if (before.nodes, before.gpus_per_node) == (after.nodes, after.gpus_per_node):
        return Change()
    return Change({"nodes": after.nodes, "gpus-per-node": after.gpus_per_node})


def _vllm_placements(workload: Workload, gpus_per_node: int) -> list[Change]:
    """Split vLLM's model across more GPUs, or move it to a server."""
    changes = [Change()]
    present = workload.layout.server_split
    if workload.colocates_vllm:
        present = workload.keys["vllm_tensor_parallel_size"]
    if present is None:
        return changes
    shape = workload.shape
    for split in (2, 4, 8):
        divides_keys = shape.key_heads % split == 0 or split % shape.key_heads == 0
        if present < split <= gpus_per_node and shape.heads % split == 0 and divides_keys:
            changes.append(Change({"vllm_tensor_parallel_size": split}, 2 + split / 8))
    if workload.colocates_vllm:
        changes += [Change({"vllm_mode": "server"}, 4) + change for change in changes]
    return changes


def _vllm_settings(workload: Workload) -> list[Change]:
    """Let vLLM sleep, give it another share, or spare it the room for a context that the run never fills."""
    keys = workload.keys
    contexts = [Change()]
    is_ours = workload.colocates_vllm or workload.layout.server_split
    if is_ours and not keys["vllm_max_model_length"] and workload.sequence < workload.context and not workload.is_async:
        contexts.append(Change({"vllm_max_model_length": workload.sequence}, 0.9))
    if not workload.colocates_vllm:
        return contexts

    sleeps = [Change()]
    if not keys["vllm_enable_sleep_mode"]:
        sleeps.append(Change({"vllm_enable_sleep_mode": True}, 1.1))
    present = keys["vllm_gpu_memory_utilization"]
    needed = sum(generation.least_for_vllm(workload, keys["vllm_tensor_parallel_size"]).values()) / workload.gpu_bytes
    if needed > present:
        # A share that only just starts would generate one sequence at a time, so a roomier one is tried first.
        enough = [share for share in _SHARES if share >= needed][:3]
        shares = [Change({"vllm_gpu_memory_utilization": share}, 2 - share) for share in enough]
    else:
        enough = [share for share in _SHARES if needed <= share < present]
        shares = [Change({"vllm_gpu_memory_utilization": share}, 1 + math.log2(present / share)) for share in enough]
    return [context + sleep + share for context, sleep, share in product(contexts, sleeps, [Change(), *shares])]


def _engines(workload: Workload, choices: Choices) -> list[Change]:
    changes = [Change()]
    if workload.layout.processes == 1:
        return changes
    for rank, (name, engine) in enumerate(choices.engines.items()):
        if engine != workload.engine and not (workload.is_async and engine.library == "deepspeed"):
            changes.append(Change({"accelerator": name}, 2 + rank / 4))
    return changes


def _checkpointing(workload: Workload) -> list[Change]:
    if workload.checkpointed_layers:
        return [Change()]
    return [Change(), Change({"gradient_checkpointing": True}, 1.2)]


def _batches(workload: Workload, processes: int) -> list[Change]:
    """Cut the same step into smaller micro-batches, for this number of processes."""
    if workload.is_async:
        return _token_budgets(workload, processes)
    before = workload.batches
    step = before.per_device * before.processes * before.accumulation
    # These losses weigh a row by the others in its micro-batch.
    depends_on_cut = workload.keys["loss_type"] == "bnpo" or workload.keys["top_entropy_quantile"] < 1
    changes = []
    for rows in range(before.per_device, 0, -1):
        per_pass = rows * processes
        if step % per_pass or before.completions % per_pass:
            continue
        keys = {"per_device_train_batch_size": rows, "gradient_accumulation_steps": step // per_pass}
        if before.steps_per_generation:
            keys["steps_per_generation"] = before.completions // per_pass
        is_cut = rows < before.per_device
        cost = is_cut * (0.5 + math.log2(before.per_device / rows) / 2)
        cut = Change(_that_differ(keys, workload), cost, is_cut and depends_on_cut)
        changes += [cut, *(cut + smaller for smaller in _generation_batches(workload, rows, processes))]
    return changes


def _generation_batches(workload: Workload, rows: int, processes: int) -> Iterator[Change]:
    """Generate fewer completions at once. The loss is normalized over a generation batch, so the update changes."""
    before = workload.batches
    if workload.keys["use_vllm"]:
        return
    for factor in (2, 4, 8, 16, 32):
        completions, left_over = divmod(before.completions, factor)
        batches = replace(before, per_device=rows, processes=processes, steps_per_generation=None)
        try:
            replace(batches, generation_batch_size=completions).check("")
        except InputError:
            return
        if left_over or not completions:
            return
        keys = {"generation_batch_size": completions}
        if before.steps_per_generation:
            keys = {"steps_per_generation": completions // (rows * processes)}
        yield Change(keys, 1 + math.log2(factor) / 2, alters_the_update=True)


def _token_budgets(workload: Workload, processes: int) -> list[Change]:
    """The async trainer's micro-batch is its token budget, which must hold the longest sequence."""
    passes = workload.batches.accumulation * workload.layout.processes
    changes = []
    for halvings in range(8):
        budget = workload.token_budget >> halvings
        accumulation, left_over = divmod(passes << halvings, processes)
        if left_over or (halvings and budget < workload.sequence):
            continue
        keys = {"gradient_accumulation_steps": accumulation}
        if halvings:
            keys["token_budget"] = budget
        changes.append(Change(_that_differ(keys, workload), halvings))
    return changes


def _adapters(workload: Workload) -> list[Change]:
    """Train an adapter, on a base of 16 bits, or of 4."""
    keys = workload.keys
    changes = [Change()]
    if workload.shape.adapter is None or keys["sync_ref_model"]:
        return changes
    lora = Change()
    if not keys["use_peft"]:
        lora = Change({"use_peft": True, "lora_target_modules": "all-linear"}, 10, alters_the_update=True)
    if workload.loaded_bytes == 4:
        lora += Change({"dtype": "bfloat16"}, 1, alters_the_update=True)
    if lora.keys:
        changes.append(lora)
    if not workload.quantized_bytes and not workload.is_async:
        changes.append(lora + Change({"load_in_4bit": True}, 20, alters_the_update=True))
    return changes


def _that_differ(keys: Mapping[str, Any], workload: Workload) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if workload.keys[key] != value}
