"""TRL's GRPOTrainer, with its loss untouched, spared the work that does not change the update."""

import logging
import math
from contextlib import nullcontext
from typing import Any

import torch
from accelerate.utils import gather_object
from torch import Tensor
from trl import GRPOTrainer
from trl.models import unwrap_model_for_generation

from rewardsmith.training.lean import obstacles
from rewardsmith.training.lean.dealing import Batch, Dealer
from rewardsmith.training.lean.decoding import generate
from rewardsmith.training.lean.head import cpu_head
from rewardsmith.training.lean.importance import importance_metrics
from rewardsmith.training.lean.packing import score_completions
from rewardsmith.training.lean.precision import in_bfloat16

log = logging.getLogger(__name__)

_ROUNDING = 1e-6
"""Under normalize_then_sum, a flat group's advantage is the batch's mean, which is 0 but for rounding."""


class LeanTrainer(GRPOTrainer):
    def __init__(self, *arguments: Any, savings: bool = True, **options: Any) -> None:
        super().__init__(*arguments, **options)
        model = self._bare(self.model)
        self.packs = savings and _unless(obstacles.to_packing(self, model), "The loss pass is TRL's own")
        self.deals = self.packs and not obstacles.to_dealing(self)
        self.skips = self.packs and _unless(obstacles.to_skipping(self), "Rows with no advantage are computed too")
        self.decodes = savings and not self.use_vllm
        self.decodes = self.decodes and _unless(obstacles.to_generation(self, model), "Generation is TRL's own")

    def _generate_single_turn(self, prompt_ids: list[list[int]], images: Any, num_generations: int) -> Any:
        if not self.decodes:
            return super()._generate_single_turn(prompt_ids, images, num_generations)
        checkpointing = self.args.gradient_checkpointing_kwargs
        with (
            unwrap_model_for_generation(self.model_wrapped, self.accelerator, True, None, checkpointing),
            in_bfloat16(self.model) if self.args.bf16 else self.accelerator.autocast(),
            torch.no_grad(),
        ):
            return generate(self._bare(self.model), prompt_ids, self.generation_config, self.eos_token_ids), None, None

    def _prepare_inputs(self, generation_batch: Any) -> Any:
        before = self._buffered_inputs
        inputs = super()._prepare_inputs(generation_batch)
        if not self.deals or not self.model.training:
            return inputs
        if self._buffered_inputs is not before:
            self._buffered_inputs: list[Batch] = self._dealt(self._buffered_inputs)
        return self._buffered_inputs[self._step % len(self._buffered_inputs)]

    def _dealt(self, batches: list[Batch]) -> list[Batch]:
        is_rounded = self.multi_objective_aggregation == "normalize_then_sum"
        idle_below = (_ROUNDING if is_rounded else math.ulp(0)) if self.skips else 0
        rank, ranks = self.args.process_index, self.args.world_size
        dealer = Dealer(idle_below, self.loss_type == "bnpo", rank, ranks, gather_object)
        # So many micro-batches in a row belong to one optimizer step, however often they are reused.
        together = math.gcd(len(batches), self.args.gradient_accumulation_steps)
        dealt = [each for at in range(0, len(batches), together) for each in dealer.deal(batches[at : at + together])]
        live = torch.cat([batch["completion_mask"][:, 0] for batch in dealt]).float()
        self._metrics["train"]["computed_rows"].append(self.accelerator.gather(live).mean().item())
        return dealt

    def _compute_loss(self, model: Any, inputs: Batch) -> Tensor:
        is_alone = self.args.world_size == 1 and not (self.is_deepspeed_enabled or self.is_fsdp_enabled)
        is_idle = self.deals and self.model.training and not inputs["completion_mask"].any()
        if is_idle and is_alone and not self.accelerator.sync_gradients:
            return torch.zeros((), device=self.args.device, requires_grad=True)
        loss: Tensor = super()._compute_loss(model, inputs)
        if self.packs and self.use_vllm and self.vllm_importance_sampling_correction:
            self._correct_importance_metrics(inputs)
        if is_idle and not (entropies := self._metrics["train"]["entropy"])[-1]:
            entropies[-1] = math.nan  # No rank had a token to measure, and TRL leaves NaN out of its means.
        return loss

    def _correct_importance_metrics(self, inputs: Batch) -> None:
        logps = inputs.get("old_per_token_logps", self._latest_logps)
        sampled, mask = inputs["sampling_per_token_logps"], inputs["completion_mask"]
        logged = self._metrics["train" if self.model.training else "eval"]
        for name, value in importance_metrics(logps, sampled, mask, self.args, self.accelerator.gather).items():
            if name in logged:
                logged[name][-1] = value

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, **options: Any
    ) -> Any:
        if not self.packs:
            return super()._get_per_token_logps_and_entropies(
                model, input_ids, attention_mask, logits_to_keep, **options
            )
        size, support = options.get("batch_size") or len(input_ids), options.get("sampling_mask")
        chunks = [slice(start, start + size) for start in range(0, len(input_ids), size)]
        has_own_head = input_ids.is_cpu and not self._entropy_bonus_enabled and not self._dist.is_zero3
        with self.accelerator.autocast(), cpu_head() if has_own_head else nullcontext():
            scored = [
                score_completions(
                    model,
                    self._bare(model),
                    input_ids[rows],
                    attention_mask[rows],
                    logits_to_keep,
                    None if support is None else support[rows],
                )
                for rows in chunks
            ]
        logps, entropies = zip(*scored, strict=True)
        self._latest_logps = torch.cat(logps).detach()  # TRL's loss keeps them to itself.
        return torch.cat(logps), torch.cat(entropies) if options.get("compute_entropy") else None, None

    def _bare(self, model: Any) -> Any:
        """The transformers model, without its distributed engine or PEFT around it."""
        model = self.accelerator.unwrap_model(model)
        return model.get_base_model() if hasattr(model, "get_base_model") else model


def _unless(obstacle: str | None, consequence: str) -> bool:
    if obstacle:
        log.info("%s, because %s.", consequence, obstacle)
    return obstacle is None
