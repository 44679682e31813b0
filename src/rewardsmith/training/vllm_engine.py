"""Ask a run's vLLM engine for its context, and clean up after it, however the run ends."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any


@cache
def served_context(url: str) -> int | None:
    """Return the most tokens that a server takes in a sequence. A user may have started it with any."""
    from rewardsmith.generation.client import Client  # Its SDK takes half a second to import.

    lengths = [model.get("max_model_len") for model in Client(f"{url.rstrip('/')}/v1").models()]
    return min(filter(None, lengths), default=None)


@contextmanager
def closing_vllm(trainer: Any) -> Iterator[None]:
    try:
        yield
    finally:
        # A colocated engine must end before the process groups that it shares with the trainer.
        colocated = getattr(getattr(trainer, "vllm_generation", None), "llm", None)
        if colocated:
            colocated.llm_engine.engine_core.shutdown()
        if trainer.is_world_process_zero():
            # TRL leaves the adapters there that it has sent to a server.
            shutil.rmtree(Path(trainer.args.output_dir, ".vllm_lora"), ignore_errors=True)
