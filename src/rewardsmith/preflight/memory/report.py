"""Report a run's memory: one fact, and a warning with the smallest change if it does not fit."""

from rewardsmith.preflight.findings import Findings
from rewardsmith.preflight.memory.estimate import highest_peak
from rewardsmith.preflight.memory.fit import in_gb, list_parts, shortfalls
from rewardsmith.preflight.memory.remedies import Choices, Remedy, find_remedies
from rewardsmith.preflight.memory.workload import Workload
from rewardsmith.wording import pluralize

WILL_NOT_FIT = "the run will not fit in memory"


def report_memory(workload: Workload, choices: Choices, is_assumed: bool, where: str, findings: Findings) -> None:
    """`is_assumed` says that no GPU was seen, and that nobody gave its size."""
    peak = highest_peak(workload)
    gpus = f"{pluralize(workload.layout.processes, 'GPU')} of {in_gb(workload.gpu_bytes)} GB"
    if is_assumed:
        gpus = f"{gpus}, assumed"
    findings.facts.append(
        f"Memory: at most about {in_gb(peak.total)} GB a GPU ({gpus}, {workload.engine.name}), in {peak.phase}: "
        f"{list_parts(peak.parts)}."
    )
    reasons = shortfalls(workload)
    if not reasons:
        return
    sentences = [f"{where}{WILL_NOT_FIT}: {'; '.join(reasons)}."]
    if is_assumed:
        sentences.append("No GPU is visible: give its size with --gpu-memory, or set use_cpu.")
    remedies = find_remedies(workload, choices)
    for opening, remedy in zip(("The smallest change that fits", "Or, on the same GPUs"), remedies, strict=False):
        sentences.append(f"{opening} ({_describe(remedy)}): {remedy.change.options}")
    if not remedies:
        cures = "shorter sequences, a smaller model, larger GPUs, or more of them with a larger batch"
        sentences.append(f"No change that was tried fits. Use {cures}.")
    findings.warn("\n  ".join(sentences))


def _describe(remedy: Remedy) -> str:
    update = "changes the update" if remedy.change.alters_the_update else "the same update"
    return f"{in_gb(highest_peak(remedy.workload).total)} GB, {update}"
