"""Our subclasses of TRL's trainers. Every private name of TRL's that we use stands in this file.

Seven private methods are overridden, and each says why nothing public would do. `tests/contract/` pins what they rely
on, so that an upgrade of TRL that changes one fails there.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import torch
from accelerate.utils import gather, patch_environment
from torch import Tensor
from transformers import Trainer
from trl import GRPOTrainer, SFTTrainer
from trl.trainer import utils as trl_utils

from rewardsmith.recipe.batches import micro_steps_taken
from rewardsmith.training import privacy
from rewardsmith.training.packing import support
from rewardsmith.training.packing.forward import Rows, score_completions
from rewardsmith.training.packing.head import CpuHead
from rewardsmith.training.packing.importance import importance_metrics
from rewardsmith.training.packing.micro_batches import Batch, Rebalancer, loss_mask, mask_idle_rows
from rewardsmith.training.packing.padding import Trim
from rewardsmith.training.packing.plan import Plan, applies, plan_loss_pass
from rewardsmith.training.ranks import ProcessGroup
from rewardsmith.training.swapping import swapped
from rewardsmith.training.weights import check_weights, explaining_a_failed_save

_ROUNDING = 1e-6
"""Under normalize_then_sum, a flat group's advantage is the batch's mean, which is 0 but for rounding."""
_MEANS_OVER_ROWS = ("grpo", "sapo", "dr_grpo", "luspo")
"""These losses divide by a micro-batch's number of rows, which may have grown."""
_SMALLEST = torch.finfo(torch.float32).tiny


class SafeTrainer(Trainer):
    """It saves only sound weights and no secret. List it before one of TRL's trainers among a class's bases."""

    validate: Callable[["SafeTrainer"], dict[str, float]] | None = None
    """It takes the place of TRL's evaluation."""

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

    def evaluate(self, *arguments: Any, **options: Any) -> dict[str, float]:
        """What `eval_strategy` asks for. TRL's own would run a loss pass."""
        if not self.validate:
            return dict(super().evaluate(*arguments, **options))
        metrics = self.validate(self)
        Trainer.log(self, dict(metrics))  # TRL's own would add, and clear, the training metrics.
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def bare(self, model: Any) -> Any:
        """Return the transformers model, without its distributed engine or PEFT around it."""
        model = self.accelerator.unwrap_model(model)
        return model.get_base_model() if hasattr(model, "get_base_model") else model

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

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """A tied weight is saved once, and transformers would call its other name missing at every resume."""
        tied = self.bare(self.model).all_tied_weights_keys
        missing = [name for name in load_result.missing_keys if name not in tied]
        super()._issue_warnings_after_load(load_result._replace(missing_keys=missing))

    def _run_epoch(self, *arguments: Any, **options: Any) -> None:
        """Resumed from its very last step, transformers trains one more before it asks any callback whether to stop."""
        if self.state.global_step >= self.state.max_steps:
            self.control.should_training_stop = True
        else:
            super()._run_epoch(*arguments, **options)


class SafeSFTTrainer(SafeTrainer, SFTTrainer):
    """TRL's SFTTrainer, with its step untouched."""


class PackedGRPOTrainer(SafeTrainer, GRPOTrainer):
    """TRL's GRPOTrainer with its loss untouched, spared the work that does not change the update.

    The methods below stand in the order in which our part of each runs within a step. Beside what TRL asks for,
    `rollout_func` may return the `prompts` that it played and vLLM's `sampling_mask`. `on_advantages` gets its other
    fields, with the advantages of all ranks.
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
        self.plan = plan_loss_pass(args, model, facts) if savings else None
        self._tokens_in_the_loss: Tensor | None = None
        self.decodes = False
        """Whether our own decoder generates."""
        if savings and not self.use_vllm:
            why_not_decoded = support.why_not_decoded(args, model, self.generation_config, facts)
            self.decodes = applies(why_not_decoded, "Generation is TRL's own")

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
            # TRL has copied the fields of `rollout_func` into each row.
            self.on_advantages(inputs[0], gather(batch["advantages"]).tolist())
        return batch

    def _prepare_inputs(self, generation_batch: Any) -> Any:
        """TRL cuts a new batch into micro-batches here, and keeps them to itself. We rebalance them."""
        before = self._buffered_inputs
        if before is None and not self.args.ignore_data_skip:
            # After a resume, TRL would count its passes as if no epoch had ended on a short step.
            per_epoch = len(self.callback_handler.train_dataloader)
            self._step: int = micro_steps_taken(
                self.state.global_step, self.args.gradient_accumulation_steps, per_epoch
            )
        with swapped(self.args, "ignore_data_skip", True):  # So it leaves that count alone.
            inputs = super()._prepare_inputs(generation_batch)
        if not self.plan or not self.model.training:
            return inputs
        if self._buffered_inputs is not before:
            self._buffered_inputs: list[Batch] = self._without_idle_rows(self._buffered_inputs, self.plan)
        return self._buffered_inputs[self._step % len(self._buffered_inputs)]

    def _without_idle_rows(self, batches: list[Batch], plan: Plan) -> list[Batch]:
        idle_below = 0.0
        if plan.skips:
            idle_below = _ROUNDING if self.multi_objective_aggregation == "normalize_then_sum" else _SMALLEST
        divides_by_tokens = self.loss_type == "bnpo"
        self._rows_per_micro_batch = len(batches[0]["advantages"])
        arranged = []
        if plan.rebalances:
            rebalancer = Rebalancer(idle_below, divides_by_tokens, ProcessGroup(), plan.packs, plan.trim is Trim.RIGHT)
            # This many micro-batches in a row belong to one optimizer step, however often they are reused.
            together = math.gcd(len(batches), self.args.gradient_accumulation_steps)
            for start in range(0, len(batches), together):
                arranged += rebalancer.rebalance(batches[start : start + together])
        else:
            arranged += [mask_idle_rows(batch, idle_below, divides_by_tokens) for batch in batches]
        is_computed = torch.cat([loss_mask(batch).any(dim=1) for batch in arranged]) | self.aux_loss_enabled
        share = is_computed.sum()[None] / (len(batches) * self._rows_per_micro_batch)
        self.add_metrics([("computed_rows", self.accelerator.gather(share).mean().item())])
        return arranged

    def training_step(self, *arguments: Any, **options: Any) -> Tensor:
        """A micro-batch that is empty on every rank has a loss with no graph, and gets no backward pass."""
        backward = self.accelerator.backward

        def backward_if_any(loss: Tensor, **keywords: Any) -> None:
            if loss.requires_grad:
                backward(loss, **keywords)

        with swapped(self.accelerator, "backward", backward_if_any):
            return cast(Tensor, super().training_step(*arguments, **options))

    def compute_loss(self, model: Any, inputs: Batch, *arguments: Any, **options: Any) -> Tensor:
        """TRL's loss, unless no rank has a row. Filler rows stay out of the metrics."""
        if not self.plan:
            return cast(Tensor, super().compute_loss(model, inputs, *arguments, **options))
        has_rows = loss_mask(inputs).any()
        is_empty = self.model.training and not has_rows
        may_be_skipped = self.model.training and self.plan.rebalances and not self.accelerator.sync_gradients
        if may_be_skipped and not self.accelerator.gather(has_rows[None].int()).any():
            return torch.zeros((), device=self.args.device)

        is_scored = loss_mask(inputs).bool()
        if "old_per_token_logps" in inputs:  # An unscored token's ratio could overflow, and infinity times 0 is NaN.
            inputs = inputs | {"old_per_token_logps": inputs["old_per_token_logps"] * is_scored}
        with swapped(self, "_tokens_in_the_loss", is_scored):  # TRL gives its forward pass only the attention mask.
            loss: Tensor = super().compute_loss(model, inputs, *arguments, **options)
        logged = self._metrics["train" if self.model.training else "eval"]
        if self.use_vllm and self.vllm_importance_sampling_correction:
            logps = inputs.get("old_per_token_logps", self._latest_logps)
            sampled = inputs["sampling_per_token_logps"]
            corrected = importance_metrics(logps, sampled, loss_mask(inputs), self.args, self.accelerator.gather)
            for name in corrected.keys() & logged.keys():
                logged[name][-1] = corrected[name]
        if is_empty and not logged["entropy"][-1]:
            logged["entropy"][-1] = math.nan  # No rank had a token to measure, and TRL leaves NaN out of its means.
        if self.plan.rebalances and self.model.training and self.loss_type in _MEANS_OVER_ROWS:
            return loss * (len(inputs["advantages"]) / self._rows_per_micro_batch)
        return loss

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, **options: Any
    ) -> Any:
        """All of TRL's forward passes go through this method, so it is the one place to pack or trim them."""
        if not self.plan:
            return super()._get_per_token_logps_and_entropies(
                model, input_ids, attention_mask, logits_to_keep, **options
            )
        scored = attention_mask[:, -logits_to_keep:].bool()
        if self._tokens_in_the_loss is not None:
            scored = scored & self._tokens_in_the_loss
        rows = Rows(input_ids, attention_mask, scored, options.get("sampling_mask"))
        size = options.get("batch_size") or len(input_ids)
        with_auxiliary_loss = options.get("compute_aux_loss", False)
        with self.accelerator.autocast(), self._fastest_head(input_ids):
            parts = [
                score_completions(model, self.bare(model), rows[start : start + size], self.plan, with_auxiliary_loss)
                for start in range(0, len(input_ids), size)
            ]
        logps, entropies, auxiliary_losses = zip(*parts, strict=True)
        all_logps = torch.cat(logps)
        self._latest_logps = all_logps.detach()  # For `compute_loss`. TRL's loss keeps them to itself.
        all_entropies = torch.cat(entropies) if options.get("compute_entropy") else None
        auxiliary_loss = torch.stack(auxiliary_losses).mean() if with_auxiliary_loss else None
        return all_logps, all_entropies, auxiliary_loss

    def _fastest_head(self, input_ids: Tensor) -> AbstractContextManager[None]:
        """On a CPU, ours stands in for TRL's language-model head. Its entropies carry no gradient."""
        if not input_ids.is_cpu or self._entropy_bonus_enabled or self._dist.is_zero3:
            return nullcontext()
        return swapped(trl_utils, "_ChunkedLogProbFunction", CpuHead(trl_utils._ChunkedLogProbFunction))

    def train(self, *arguments: Any, **options: Any) -> Any:
        output = super().train(*arguments, **options)
        if self.args.load_best_model_at_end:
            self._last_loaded_step = -1  # TRL sends the weights to vLLM once a step, and these are new within one.
        return output

    def send_weights_to_vllm(self) -> None:
        """Send vLLM the current weights, unless it has them already. Every rank must call this."""
        if self._last_loaded_step != self.state.global_step:
            self.vllm_generation.sync_weights()
            self._last_loaded_step = self.state.global_step

    def generate_by_trl(self, prompt_ids: list[list[int]]) -> tuple[Any, Any, Any]:
        """Use TRL's own engine. Return the token ids and, from vLLM, their log-probabilities and sampling masks."""
        completion_ids, logprobs, sampling_masks = self._generate_single_turn(prompt_ids, None, 1)
        return completion_ids, logprobs, sampling_masks

    @property
    def batches_generated(self) -> int:
        """The number of generation batches so far. It does not depend on how a step is cut into micro-batches."""
        return int(self._step // (self.args.steps_per_generation * self.args.num_iterations))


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
