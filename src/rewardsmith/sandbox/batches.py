"""Call a trusted function on many untrusted inputs in the sandbox, with one job for many of them.

    [results] = run_each(sandbox, [Batch(module, items, timeout_s=5)])

The module's `main` calls `each.serve`. An input that kills its job loses only its own result.
"""

import json
import signal
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from rewardsmith.sandbox.each import OUT_OF_MEMORY, OUT_OF_TIME
from rewardsmith.sandbox.jobs import MB, Job, Limits, Outcome, Runtime, Sandbox, SandboxError
from rewardsmith.sandbox.retry import BroughtDownError, Retrying

Result = dict[str, Any]
"""What the function returned or, if it failed, the reason under the key `error`."""

_MIN_ITEMS_PER_JOB = 8
_MAX_ITEMS_PER_JOB = 256


class Batch(NamedTuple):
    """The inputs for one module's function, with the limits and the files that it runs with."""

    module: str
    items: Sequence[Any]
    """Each must be serializable as JSON."""
    timeout_s: float
    """CPU seconds for one item."""
    memory: int = 1024 * MB
    files: Mapping[str, bytes] = {}
    readable: tuple[str, ...] = ()


def run_each(sandbox: Sandbox, batches: Sequence[Batch]) -> list[list[Result]]:
    """Return a result for each item of each batch. Raise SandboxError if the sandbox fails through no item's fault."""
    workers = sandbox.usual_workers
    total = sum(len(batch.items) for batch in batches)
    size = min(max(-(-total // workers), _MIN_ITEMS_PER_JOB), _MAX_ITEMS_PER_JOB)
    parts = []
    for number, batch in enumerate(batches):
        for start in range(0, len(batch.items), size):
            parts.append((number, batch._replace(items=batch.items[start : start + size])))

    results: list[list[Result]] = [[] for _ in batches]
    with ThreadPoolExecutor(workers) as threads:
        run = map if len(parts) == 1 else threads.map
        for (number, _), found in zip(parts, run(lambda part: _run(sandbox, part[1]), parts), strict=True):
            results[number] += found
    return results


def _run(sandbox: Sandbox, batch: Batch) -> list[Result]:
    results: list[Result] = []
    while len(results) < len(batch.items):
        found, ending = _run_job(sandbox, batch._replace(items=batch.items[len(results) :]))
        results += found
        if len(results) == len(batch.items):
            break
        if ending != OUT_OF_TIME and (found or len(batch.items) - len(results) > 1):
            # The next item is run alone, to tell whether it is what ended the job.
            found, ending = _run_job(sandbox, batch._replace(items=[batch.items[len(results)]]))
        else:
            found = []
        results += found or [{"error": ending}]
    return results


def _run_job(sandbox: Sandbox, batch: Batch) -> tuple[list[Result], str]:
    """Return the results that the job gave before it ended, and why it may have ended early."""
    limits = Limits((batch.timeout_s + 1) * len(batch.items) + 1, batch.memory, output=256 * MB)
    request = json.dumps([batch.timeout_s, batch.items]).encode()
    job = Job(("python", "-m", batch.module), batch.files, request, limits, Runtime((batch.module,), batch.readable))
    try:
        outcome = Retrying(sandbox).run(job)
    except BroughtDownError:
        return [], "it brought down its sandbox"
    started, *lines = outcome.stdout.split(b"\n")
    if not started and outcome.breach is None:
        raise SandboxError(outcome.last_error or f"a job ended with code {outcome.exit_code}")
    return json.loads(b"[%s]" % b",".join(lines[:-1])), _ending(outcome)


def _ending(outcome: Outcome) -> str:
    if outcome.breach == "time" or outcome.exit_code == -signal.SIGVTALRM:
        return OUT_OF_TIME
    return OUT_OF_MEMORY if outcome.breach == "memory" else "it crashed"
