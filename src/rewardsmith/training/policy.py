"""The policy of the model that is being trained. It generates by our decoder, or by TRL's own engine."""

import copy
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from itertools import groupby
from typing import Any

import torch
from accelerate.utils import gather_object
from trl.models import unwrap_model_for_generation

from rewardsmith.episodes import Prompt, Trace, Turn, already_generated
from rewardsmith.generation.local.decode import decode
from rewardsmith.generation.local.policy import GREEDY
from rewardsmith.generation.local.precision import in_bfloat16
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.training.swapping import swapped
from rewardsmith.training.trl_overrides import PackedGRPOTrainer


class TrainerPolicy:
    """Samples from the weights as they are now. Every rank must call `generate` together, with as many prompts."""

    def __init__(self, trainer: PackedGRPOTrainer, tokenizer: ChatTokenizer) -> None:
        self.trainer = trainer
        self.tokenizer = tokenizer.with_stops(stop_ids_of(trainer))
        args = trainer.args
        # A generation batch is known to fit in memory, since training needs it to.
        self.capacity: int = max(args.generation_batch_size // args.world_size, args.per_device_eval_batch_size)

    def generate(self, prompts: Sequence[Prompt], greedy: bool) -> list[Future[Turn]]:
        prompt_ids: list[list[int]] = []
        for prompt, repeats in groupby(prompts):
            prompt_ids += [self.tokenizer.prompt_ids(prompt)] * len(list(repeats))

        with self._greedily() if greedy else nullcontext():
            if self.trainer.decodes:
                completions, logprobs, candidates = self._decode(prompt_ids), None, None
            else:
                completions, logprobs, candidates = self.trainer.generate_by_trl(prompt_ids, self._repeats(prompt_ids))
        if self.trainer.use_vllm and not self.trainer.model.training:
            self.trainer.vllm_generation.sleep()  # Within a step, TRL does this after the last generation.

        turns = []
        for index, prompt in enumerate(prompts):
            trace = Trace(prompt_ids[index], logprobs and logprobs[index], candidates and candidates[index])
            turns.append(self.tokenizer.turn(prompt, completions[index], trace))
        return already_generated(turns)

    def _decode(self, prompt_ids: list[list[int]]) -> list[list[int]]:
        trainer = self.trainer
        checkpointing = trainer.args.gradient_checkpointing_kwargs
        with (
            unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator, True, None, checkpointing),
            in_bfloat16(trainer.model) if trainer.args.bf16 else trainer.accelerator.autocast(),
            torch.no_grad(),
        ):
            model, config = trainer.bare(trainer.model), trainer.generation_config
            return decode(model, prompt_ids, config, trainer.eos_token_ids, self.tokenizer.has_just_stopped)

    def _repeats(self, prompt_ids: list[list[int]]) -> int:
        """TRL sends a vLLM server every nth prompt of all ranks, and asks for n completions of each. Return that n."""
        if not self.trainer.use_vllm:
            return 1
        prompts = gather_object([hash(tuple(ids)) for ids in prompt_ids])
        return math.gcd(*(len(list(run)) for _, run in groupby(prompts)))

    @contextmanager
    def _greedily(self) -> Iterator[None]:
        trainer = self.trainer
        if trainer.use_vllm:
            engine = trainer.vllm_generation
            with swapped(engine, "generation_kwargs", engine.generation_kwargs | GREEDY):
                yield
            return
        config = copy.deepcopy(trainer.generation_config)
        config.update(**GREEDY)
        with (
            swapped(trainer, "generation_config", config),
            swapped(trainer, "generation_kwargs", trainer.generation_kwargs | GREEDY),
        ):
            yield


def stop_ids_of(trainer: Any) -> list[int]:
    """Return the tokens after which TRL counts a completion as finished."""
    return [*trainer.eos_token_ids, trainer.processing_class.pad_token_id]
