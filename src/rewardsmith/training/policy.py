"""The policy of the model that is being trained. It generates by our decoder, by TRL's own engine, or on a server."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import torch
from trl.models import unwrap_model_for_generation

from rewardsmith.generation.local.batch import Batch
from rewardsmith.generation.local.policy import GREEDY
from rewardsmith.generation.local.precision import in_bfloat16
from rewardsmith.generation.policy import Policy, TurnRequest
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.generation.transcriber import Transcriber
from rewardsmith.rollouts.ranks import Ranks
from rewardsmith.training.ranks import ProcessGroup
from rewardsmith.training.server_policy import ServerPolicy
from rewardsmith.training.swapping import swapped
from rewardsmith.training.trl_overrides import PackedGRPOTrainer
from rewardsmith.training.vllm_engine import answering_early


def policy_of(trainer: PackedGRPOTrainer, tokenizer: ChatTokenizer, positions: int | None = None) -> Policy:
    """Return the policy of the weights as they are now. Every rank must call this.

    `positions` is the most tokens that its engine takes in a sequence.
    """
    args = trainer.args
    transcriber = _transcriber(tokenizer, tuple(stop_ids_of(trainer)))
    # A generation batch is known to fit in memory, since training needs it to.
    capacity = max(args.generation_batch_size // args.world_size, args.per_device_eval_batch_size)
    kind = ServerPolicy if trainer.use_vllm and args.vllm_mode == "server" else TrainerPolicy
    return kind(trainer, transcriber, capacity, positions)


class TrainerPolicy:
    """Generates in the trainer's own process."""

    works_in_batches = True

    def __init__(
        self, trainer: PackedGRPOTrainer, transcriber: Transcriber, capacity: int, positions: int | None
    ) -> None:
        self.trainer = trainer
        self.transcriber = transcriber
        self.capacity = capacity
        self.positions = positions
        self._ranks_per_engine = trainer.args.vllm_tensor_parallel_size if trainer.use_vllm else 1
        in_lockstep = self._ranks_per_engine > 1 or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
        self._ranks = ProcessGroup() if in_lockstep else Ranks()
        """The ranks that must all take part whenever one of them generates."""

    def generate(self, requests: Sequence[TurnRequest], greedy: bool) -> None:
        self._join_round(Batch(requests, self.transcriber, self.trainer.max_completion_length, self.positions), greedy)

    def rest(self) -> None:
        """Generate along with the other ranks, until their episodes have ended too."""
        while self._join_round(Batch([], self.transcriber, None, None), greedy=None):
            pass
        if self.trainer.use_vllm and not self.trainer.model.training:
            self.trainer.vllm_generation.sleep()  # Within a step, TRL does this after the last generation.

    def _join_round(self, batch: Batch, greedy: bool | None) -> bool:
        """Join one round of generation, and return whether any rank is still playing. One that is done passes None."""
        asked = self._ranks.gather([(greedy, batch.max_tokens, len(batch.contexts))])
        greedy_by_rank, limits, counts = zip(*asked, strict=True)
        if any(counts):
            max_tokens = max(filter(None, limits), default=None)
            with self._greedily() if any(greedy_by_rank) else nullcontext():
                if self.trainer.decodes:
                    self._decode(batch)
                else:
                    self._generate_by_trl(batch, max_tokens, counts)
        return any(is_greedy is not None for is_greedy in greedy_by_rank)

    def _decode(self, batch: Batch) -> None:
        trainer = self.trainer
        checkpointing = trainer.args.gradient_checkpointing_kwargs
        with (
            unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator, True, None, checkpointing),
            in_bfloat16(trainer.model) if trainer.args.bf16 else trainer.accelerator.autocast(),
            torch.no_grad(),
        ):
            batch.decode(trainer.bare(trainer.model), trainer.generation_config, trainer.eos_token_ids)

    def _generate_by_trl(self, batch: Batch, max_tokens: int | None, counts: Sequence[int]) -> None:
        """`counts` holds each rank's number of prompts."""
        prompt_ids = [context.ids for context in batch.contexts]
        if not prompt_ids and not self.trainer.use_vllm:
            prompt_ids = [self.trainer.eos_token_ids[:1]]  # A sharded model runs only if every rank runs it.
        with self._limited_to(max_tokens), self._answering_early(batch, counts):
            completions, logprobs, candidates = self.trainer.generate_by_trl(prompt_ids)
        for index, request in enumerate(batch.requests):
            if not request.turn.done():
                traced = {"logprobs": logprobs and logprobs[index], "candidates": candidates and candidates[index]}
                batch.answer(index, completions[index], **traced)

    def _answering_early(self, batch: Batch, counts: Sequence[int]) -> AbstractContextManager[None]:
        """A colocated vLLM returns when its longest completion ends. The others need not wait for that."""
        if not self.trainer.use_vllm:
            return nullcontext()
        rank = self._ranks.index
        # Ranks that share an engine give it the prompts of all, in their order.
        first = sum(counts[rank - rank % self._ranks_per_engine : rank])
        return answering_early(self.trainer.vllm_generation, batch, first)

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
