"""Say whether a run fits its GPUs, and what it needs in words."""

from rewardsmith.preflight.memory import generation
from rewardsmith.preflight.memory.estimate import Parts, highest_peak
from rewardsmith.preflight.memory.workload import GB, Workload
from rewardsmith.wording import join_with_and, pluralize


def shortfalls(workload: Workload) -> list[str]:
    """Return each reason for which the run does not fit."""
    reasons = []
    peak = highest_peak(workload)
    if peak.total > workload.gpu_bytes:
        reasons.append(f"{peak.phase} needs about {in_gb(peak.total)} GB on each GPU of {in_gb(workload.gpu_bytes)} GB")
    if workload.colocates_vllm:
        share = f"vllm_gpu_memory_utilization: {workload.keys['vllm_gpu_memory_utilization']:g}"
        split = workload.keys["vllm_tensor_parallel_size"]
        reasons += _vllm_shortfall(workload, "vLLM", split, generation.colocated_share(workload), share)
    split = workload.layout.server_split
    if split:
        room = generation.SERVER_SHARE * workload.gpu_bytes
        reasons += _vllm_shortfall(
            workload, "the vLLM server", split, room, f"a split across {pluralize(split, 'GPU')}"
        )
    return reasons


def _vllm_shortfall(workload: Workload, who: str, split: int, room: float, setting: str) -> list[str]:
    parts = generation.least_for_vllm(workload, split)
    needed = sum(parts.values())
    if needed <= room:
        return []
    return [f"{who} needs {in_gb(needed)} GB to start ({list_parts(parts)}), but has {in_gb(room)} GB with {setting}"]


def list_parts(parts: Parts) -> str:
    """List the parts that do not round to nothing, each with its gigabytes."""
    return join_with_and([f"{name} {in_gb(size)}" for name, size in parts.items() if size >= 0.05 * GB])


def in_gb(size: float) -> str:
    return f"{size / GB:,.1f}".removesuffix(".0")
