"""Our subclasses of TRL's trainers. Every private name of TRL's that we use stands in this file.

Six private methods are overridden, and each says why nothing public would do. `tests/contract/` pins what they rely
on, so that an upgrade of TRL that changes one fails there.
"""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from accelerate.utils import gather, patch_environment
from torch import Tensor
from transformers import Trainer
from trl import GRPOTrainer
from trl.trainer import utils as trl_utils

from rewardsmith.training import privacy
from rewardsmith.training.packing import support
from rewardsmith.training.packing.head import CpuHead
from rewardsmith.training.packing.importance import importance_metrics
from rewardsmith.training.packing.layout import score_completions
from rewardsmith.training.packing.micro_batches import Batch, Rebalancer, loss_mask
from rewardsmith.training.ranks import ProcessGroup
from rewardsmith.training.swapping import swapped
from rewardsmith.training.weights import check_weights, explaining_a_failed_save

log = logging.getLogger(__name__)

_ROUNDING = 1e-6
"""Under normalize_then_sum, a flat group's advantage is the batch's mean, which is 0 but for rounding."""


class SafeTrainer(Trainer):
    """It saves only sound weights and no secret. List it before one of TRL's trainers among a class's bases."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        privacy.clean_completion_tables()
        privacy.redact_for_trackers(self)

    def save_checkpoint(self) -> None:
        """Save outside the schedule. Every rank must call this."""
        self._save_checkpoint(self.model_wrapped, None)

    def save_model(self, *arguments: Any, **options: Any) -> None:
        with privacy.keeping_secrets(self):
            super().save_model(*arguments, **options)

    def push_to_hub(self, *arguments: Any, **options: Any) -> Any:
        with privacy.keeping_secrets(self):
            return super().push_to_hub(*arguments, **options)

    def create_model_card(self, *arguments: Any, **options: Any) -> None:
        # TRL writes it anew at every save, over any notes that the user has added.
        if not Path(self.args.output_dir, "README.md").exists():
            super().create_model_card(*arguments, **options)

    def add_metrics(self, metrics: Iterable[tuple[str, float]]) -> None:
        """Add values to those whose means the next log line holds."""
        for name, value in metrics:
            self._metrics["train"][name].append(value)

    def mean_since_log(self, metric: str) -> float | None:
        values = [value for value in self._metrics["train"].get(metric, ()) if not math.isnan(value)]
        return fmean(values) if values else None

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """No callback runs before or around a save, and a save also uploads the folder and pickles the arguments."""
        step = self.state.global_step
        check_weights(self.model, step)
        with explaining_a_failed_save(f"checkpoint-{step}", Path(self.args.output_dir)), privacy.keeping_secrets(self):
            super()._save_checkpoint(model, trial)

    def _run_epoch(self, *arguments: Any, **options: Any) -> None:
        """Resumed from its very last step, transformers trains one more before it asks any callback whether to stop."""
        if self.state.global_step >= self.state.max_steps:
            self.control.should_training_stop = True
        else:
            super()._run_epoch(*arguments, **options)


class PackedGRPOTrainer(SafeTrainer, GRPOTrainer):
    """TRL's GRPOTrainer with its loss untouched, spared the work that does not change the update.

    A step takes the methods below in their order. Beside what TRL asks for, `rollout_func` may return the `prompts`
    that it played and vLLM's `sampling_mask`. `on_advantages` gets its other fields, as they stand in a row of the
    batch, with the advantages of all ranks. `validate` takes the place of TRL's evaluation.
    """

    def __init__(
        self,
        *arguments: Any,
        savings: bool = True,
        on_advantages: Callable[[Mapping[str, Any], list[float]], None] | None = None,
        validate: Callable[[SafeTrainer], dict[str, float]] | None = None,
        **options: Any,
    ) -> None:
        with patch_environment(trl_experimental_silence="1"):  # It warns that `rollout_func` may change.
            super().__init__(*arguments, **options)
        self.on_advantages = on_advantages
        self.validate = validate

        args, model = self.args, self.bare(self.model)
        facts = support.TrainerFacts(
            has_auxiliary_loss=self.aux_loss_enabled,
            has_entropy_bonus=self._entropy_bonus_enabled,
            is_sharded=self.is_fsdp_enabled or self._dist.is_zero3,
            is_tensor_parallel=self._tp_size > 1,
        )
        self.packs = savings and _unless(support.why_not_packed(args, model, facts), "The loss pass is TRL's own")
        self.rebalances = self.packs and not support.why_not_rebalanced(args, facts)
        why_not_skipped = support.why_not_skipped(args, facts)
        self.skips = self.packs and _unless(why_not_skipped, "Rows with no advantage are computed too")
        self.decodes = False
        if savings and not self.use_vllm:
            why_not_decoded = support.why_not_decoded(args, model, self.generation_config, facts)
            self.decodes = _unless(why_not_decoded, "Generation is TRL's own")

    def _generate(self, prompts: list[Any]) -> Any:
        """TRL drops the sampling mask of a `rollout_func`, and its table would show the prompts that it asked for."""
        prompt_ids, completion_ids, tool_mask, completions, logprobs, mask, fields, images = super()._generate(prompts)
        mask = fields.pop("sampling_mask", mask)
        prompts[:] = fields.pop("prompts", prompts)  # The caller logs this very list.
        return prompt_ids, completion_ids, tool_mask, completions, logprobs, mask, fields, images

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> Batch:
        """No callback sees the advantages, and after this method the rows are shuffled."""
        batch: Batch = super()._generate_and_score_completions(inputs)
        if self.on_advantages:
            self.on_advantages(inputs[0], gather(batch["advantages"]).tolist())
        return batch

    def _prepare_inputs(self, generation_batch: Any) -> Any:
        """TRL cuts a new batch into micro-batches here, and keeps them to itself. We rebalance them."""
        before = self._buffered_inputs
        inputs = super()._prepare_inputs(generation_batch)
        if not self.rebalances or not self.model.training:
            return inputs
        if self._buffered_inputs is not before:
            self._buffered_inputs: list[Batch] = self._rebalanced(self._buffered_inputs)
        return self._buffered_inputs[self._step % len(self._buffered_inputs)]

    def _rebalanced(self, batches: list[Batch]) -> list[Batch]:
        idle_below = 0.0
        if self.skips:
            idle_below = _ROUNDING if self.multi_objective_aggregation == "normalize_then_sum" else math.ulp(0)
        rebalancer = Rebalancer(idle_below, divides_by_tokens=self.loss_type == "bnpo", ranks=ProcessGroup())
        # So many micro-batches in a row belong to one optimizer step, however often they are reused.
        together = math.gcd(len(batches), self.args.gradient_accumulation_steps)
        rebalanced = []
        for start in range(0, len(batches), together):
            rebalanced += rebalancer.rebalance(batches[start : start + together])
        is_live = torch.cat([batch["completion_mask"][:, 0] for batch in rebalanced]).float()
        self.add_metrics([("computed_rows", self.accelerator.gather(is_live).mean().item())])
        return rebalanced

    def compute_loss(self, model: Any, inputs: Batch, *arguments: Any, **options: Any) -> Tensor:
        """TRL's loss, which a lone process skips for an empty micro-batch. Filler rows stay out of the metrics."""
        is_alone = self.args.world_size == 1 and not (self.is_deepspeed_enabled or self.is_fsdp_enabled)
        is_empty = self.rebalances and self.model.training and not inputs["completion_mask"].any()
        if is_empty and is_alone and not self.accelerator.sync_gradients:
            return torch.zeros((), device=self.args.device, requires_grad=True)

        loss: Tensor = super().compute_loss(model, inputs, *arguments, **options)
        logged = self._metrics["train" if self.model.training else "eval"]
        if self.packs and self.use_vllm and self.vllm_importance_sampling_correction:
            logps = inputs.get("old_per_token_logps", self._latest_logps)
            sampled = inputs["sampling_per_token_logps"]
            corrected = importance_metrics(logps, sampled, loss_mask(inputs), self.args, self.accelerator.gather)
            for name in corrected.keys() & logged.keys():
                logged[name][-1] = corrected[name]
        if is_empty and not logged["entropy"][-1]:
            logged["entropy"][-1] = math.nan  # No rank had a token to measure, and TRL leaves NaN out of its means.
        return loss

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, **options: Any
    ) -> Any:
        """All of TRL's forward passes go through this method, so it is the one place to pack them."""
        if not self.packs:
            return super()._get_per_token_logps_and_entropies(
                model, input_ids, attention_mask, logits_to_keep, **options
            )
        size = options.get("batch_size") or len(input_ids)
        candidates = options.get("sampling_mask")
        logps, entropies = [], []
        with self.accelerator.autocast(), self._fastest_head(input_ids):
            for start in range(0, len(input_ids), size):
                rows = slice(start, start + size)
                rows_candidates = None if candidates is None else candidates[rows]
                scored = score_completions(
                    model, self.bare(model), input_ids[rows], attention_mask[rows], logits_to_keep, rows_candidates
                )
                logps.append(scored[0])
                entropies.append(scored[1])
        all_logps = torch.cat(logps)
        self._latest_logps = all_logps.detach()  # For `compute_loss`. TRL's loss keeps them to itself.
        if not options.get("compute_entropy"):
            return all_logps, None, None
        return all_logps, torch.cat([entropy for entropy in entropies if entropy is not None]), None

    def _fastest_head(self, input_ids: Tensor) -> AbstractContextManager[None]:
        """On a CPU, ours stands in for TRL's language-model head. Its entropies carry no gradient."""
        if not input_ids.is_cpu or self._entropy_bonus_enabled or self._dist.is_zero3:
            return nullcontext()
        return swapped(trl_utils, "_ChunkedLogProbFunction", CpuHead(trl_utils._ChunkedLogProbFunction))

    def evaluate(self, *arguments: Any, **options: Any) -> dict[str, float]:
        """What `eval_strategy` asks for. TRL's own would run a loss pass."""
        assert self.validate
        metrics = self.validate(self)
        Trainer.log(self, dict(metrics))  # TRL's own would add, and clear, the training metrics.
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def train(self, *arguments: Any, **options: Any) -> Any:
        output = super().train(*arguments, **options)
        if self.args.load_best_model_at_end:
            self._last_loaded_step = -1  # TRL sends the weights to vLLM once a step, and these are new within one.
        return output

    def generate_by_trl(self, prompt_ids: list[list[int]], repeats: int) -> tuple[Any, Any, Any]:
        """Use TRL's own engine. Return the token ids and, from vLLM, their log-probabilities and sampling masks."""
        completion_ids, logprobs, sampling_masks = self._generate_single_turn(prompt_ids, None, repeats)
        return completion_ids, logprobs, sampling_masks

    @property
    def micro_step(self) -> int:
        return int(self._step)

    def bare(self, model: Any) -> Any:
        """Return the transformers model, without its distributed engine or PEFT around it."""
        model = self.accelerator.unwrap_model(model)
        return model.get_base_model() if hasattr(model, "get_base_model") else model


def limit_dropped_groups(async_trainer: Any, most: int | None) -> None:
    """Set how many groups in a row the async worker may drop. TRL's config has no key for it."""
    if async_trainer.rollout_worker:
        async_trainer.rollout_worker._loop_kwargs["max_dropped_groups"] = most


def served_model(async_trainer: Any) -> str:
    """Return the name under which the vLLM server has the newest weights. Only the main process knows it."""
    names = async_trainer.rollout_worker._loop_kwargs
    if names["lora_name"]:
        return f"{names['lora_name']}-v{async_trainer.model_version}"
    return str(names["model_name"])


def _unless(reason: str | None, consequence: str) -> bool:
    """Return whether a saving applies. If it does not, say why."""
    if reason:
        log.info("%s, because %s.", consequence, reason)
    return reason is None
