"""Clean up after the vLLM engine of a run, however the run ends."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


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
