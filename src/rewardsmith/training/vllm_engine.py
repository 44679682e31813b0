"""Ask a run's vLLM engine for its context and its finished completions, and clean up after it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from trl.generation.vllm_generation import extract_logprobs

from rewardsmith.generation.local.batch import Batch
from rewardsmith.training.swapping import swapped


@cache
def served_context(url: str) -> int | None:
    """Return the most tokens that a server takes in a sequence. A user may have started it with any."""
    from rewardsmith.generation.client import Client  # Its SDK takes half a second to import.

    lengths = [model.get("max_model_len") for model in Client(f"{url.rstrip('/')}/v1").models()]
    return min(filter(None, lengths), default=None)


@contextmanager
def answering_early(generation: Any, batch: Batch, first: int) -> Iterator[None]:
    """Within the block, answer each request as a colocated engine finishes it. `first` prompts come before ours."""
    engine = generation.llm.llm_engine
    step = engine.step
    first_id = generation.llm.request_counter.counter + first

    def step_and_answer() -> Any:
        outputs = step()
        for output in outputs:
            index = int(output.request_id) - first_id
            if output.finished and 0 <= index < len(batch.contexts):
                assert list(output.prompt_token_ids) == list(batch.contexts[index].ids), "vLLM numbers them in order"
                (completion,) = output.outputs
                (logprobs,), _ = extract_logprobs([output])
                candidates = completion.sampling_mask.token_ids if generation.return_sampling_mask else None
                sampled = [ranked[0] for ranked in logprobs]
                batch.answer(index, completion.token_ids, logprobs=sampled, candidates=candidates)
        return outputs

    with swapped(engine, "step", step_and_answer):
        yield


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
