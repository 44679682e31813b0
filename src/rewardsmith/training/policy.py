"""The policy of the model that is being trained. It generates by our decoder, or by TRL's own engine."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from itertools import groupby
from typing import Any

import torch
from trl.models import unwrap_model_for_generation

from rewardsmith.generation.local.batch import Batch
from rewardsmith.generation.local.policy import GREEDY
from rewardsmith.generation.local.precision import in_bfloat16
from rewardsmith.generation.policy import TurnRequest
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.generation.transcriber import Transcriber
from rewardsmith.rollouts.ranks import Ranks
from rewardsmith.training.ranks import ProcessGroup, on_main_process
from rewardsmith.training.swapping import swapped
from rewardsmith.training.trl_overrides import PackedGRPOTrainer
from rewardsmith.training.vllm_engine import served_context


class TrainerPolicy:
    """Samples from the weights as they are now. `positions` is the most tokens that its engine takes in a sequence."""

    works_in_batches = True

    def __init__(self, trainer: PackedGRPOTrainer, tokenizer: ChatTokenizer, positions: int | None = None) -> None:
        self.trainer = trainer
        self.transcriber = _transcriber(tokenizer, tuple(stop_ids_of(trainer)))
        self.positions = positions
        args = trainer.args
        if positions and trainer.use_vllm and args.vllm_mode == "server":
            self.positions = on_main_process(lambda: served_context(trainer.vllm_generation.vllm_client.base_url))
        # A generation batch is known to fit in memory, since training needs it to.
        self.capacity: int = max(args.generation_batch_size // args.world_size, args.per_device_eval_batch_size)
        self._shares_vllm = trainer.use_vllm and (args.vllm_mode == "server" or args.vllm_tensor_parallel_size > 1)
        in_lockstep = self._shares_vllm or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
        self._ranks = ProcessGroup() if in_lockstep else Ranks()
        """Those that must all take part whenever one of them generates."""

    def generate(self, requests: Sequence[TurnRequest], greedy: bool) -> None:
        self._take_part(Batch(requests, self.transcriber, self.trainer.max_completion_length, self.positions), greedy)

    def rest(self) -> None:
        """Generate along with the other ranks, until their episodes have ended too."""
        while self._take_part(Batch([], self.transcriber, None, None), greedy=None):
            pass
        if self.trainer.use_vllm and not self.trainer.model.training:
            self.trainer.vllm_generation.sleep()  # Within a step, TRL does this after the last generation.

    def _take_part(self, batch: Batch, greedy: bool | None) -> bool:
        """Take part in one round, and return whether any rank is still playing. One that is not has no `greedy`."""
        lengths = [len(context.ids) for context in batch.contexts]
        asked = self._ranks.gather([(greedy, batch.max_tokens, lengths)])
        all_lengths = [length for _, _, lengths in asked for length in lengths]
        if all_lengths:
            max_tokens = max((tokens for _, tokens, _ in asked if tokens), default=None)
            with self._greedily() if any(is_greedy for is_greedy, _, _ in asked) else nullcontext():
                self._answer(batch, max_tokens, max(all_lengths), min(all_lengths))
        return any(is_greedy is not None for is_greedy, _, _ in asked)

    def _answer(self, batch: Batch, max_tokens: int | None, longest: int, shortest: int) -> None:
        """TRL's engines take one limit for all of a call, which a server refuses for a prompt with less room."""
        if self.trainer.decodes:
            self._decode(batch)
            return
        indices = range(len(batch.contexts))
        if not (self.trainer.use_vllm and self.positions and max_tokens):
            self._generate_by_trl(batch, indices, max_tokens)
            return
        roomy = self.positions - max_tokens
        if shortest <= roomy:
            self._generate_by_trl(
                batch, [index for index in indices if len(batch.contexts[index].ids) <= roomy], max_tokens
            )
        if longest > roomy:
            self._generate_by_trl(batch, [index for index in indices if len(batch.contexts[index].ids) > roomy], None)

    def _decode(self, batch: Batch) -> None:
        trainer = self.trainer
        checkpointing = trainer.args.gradient_checkpointing_kwargs
        with (
            unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator, True, None, checkpointing),
            in_bfloat16(trainer.model) if trainer.args.bf16 else trainer.accelerator.autocast(),
            torch.no_grad(),
        ):
            batch.decode(trainer.bare(trainer.model), trainer.generation_config, trainer.eos_token_ids)

    def _generate_by_trl(self, batch: Batch, indices: Sequence[int], max_tokens: int | None) -> None:
        prompt_ids = [batch.contexts[index].ids for index in indices]
        if not prompt_ids and not self.trainer.use_vllm:
            prompt_ids = [self.trainer.eos_token_ids[:1]]  # A sharded model runs only if every rank runs it.
        with self._limited_to(max_tokens):
            completions, logprobs, candidates = self.trainer.generate_by_trl(prompt_ids, self._repeats(prompt_ids))
        for row, index in enumerate(indices):
            traced = {"logprobs": logprobs and logprobs[row], "candidates": candidates and candidates[row]}
            batch.answer(index, completions[row], **traced)

    def _repeats(self, prompt_ids: list[list[int]]) -> int:
        """TRL sends a vLLM server every nth prompt of all ranks, and asks for n completions of each. Return that n."""
        if not self._shares_vllm:
            return 1
        prompts = self._ranks.gather([hash(tuple(ids)) for ids in prompt_ids])
        return math.gcd(*(len(list(run)) for _, run in groupby(prompts)))

    def _limited_to(self, max_tokens: int | None) -> AbstractContextManager[None]:
        """With None, vLLM writes until its context is full."""
        if max_tokens == self.trainer.max_completion_length:
            return nullcontext()
        return self._with_options({"max_tokens" if self.trainer.use_vllm else "max_new_tokens": max_tokens})

    def _greedily(self) -> AbstractContextManager[None]:
        return self._with_options(GREEDY)

    @contextmanager
    def _with_options(self, options: Mapping[str, Any]) -> Iterator[None]:
        trainer = self.trainer
        if trainer.use_vllm:
            engine = trainer.vllm_generation
            with swapped(engine, "generation_kwargs", engine.generation_kwargs | options):
                yield
            return
        config = copy.deepcopy(trainer.generation_config)
        config.update(**options)
        with (
            swapped(trainer, "generation_config", config),
            swapped(trainer, "generation_kwargs", trainer.generation_kwargs | options),
        ):
            yield


@lru_cache(maxsize=1)
def _transcriber(tokenizer: ChatTokenizer, stop_ids: tuple[int, ...]) -> Transcriber:
    """It finds the template's format for tools once, and not at every step."""
    return Transcriber(tokenizer.with_stops(stop_ids))


def stop_ids_of(trainer: Any) -> list[int]:
    """Return the tokens after which TRL counts a completion as finished."""
    return [*trainer.eos_token_ids, trainer.processing_class.pad_token_id]
