"""Connect TRL's SFTTrainer to our data, and sample from its model for the held-out figures."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch.distributed.fsdp import FSDPModule
from trl.models import unwrap_model_for_generation

from rewardsmith.generation.local.policy import LocalPolicy, end_tokens
from rewardsmith.generation.policy import Sampling
from rewardsmith.training.architecture import most_positions
from rewardsmith.training.checks import Prepared
from rewardsmith.training.trl_overrides import SafeSFTTrainer, SafeTrainer


def build_trainer(
    prepared: Prepared, validate: Callable[[SafeTrainer], dict[str, float]], **options: Any
) -> SafeSFTTrainer:
    """`options` are further arguments of TRL's trainer. Without rewards, validation is TRL's own, by the loss."""
    examples, splits = prepared.examples, prepared.splits
    assert examples
    has_rewards = bool(prepared.recipe.signal.entries)
    train = examples.dataset(splits.train, prepared.trl.complete)
    validation = None
    if splits.validation:
        validation = train.select([0]) if has_rewards else examples.dataset(splits.validation)  # TRL insists on one.
    trainer = SafeSFTTrainer(train_dataset=train, eval_dataset=validation, **options)
    trainer.validate = validate if has_rewards else None
    model, is_chat = trainer.bare(trainer.model), splits.tables[0].as_chat
    model.generation_config.eos_token_id = end_tokens(model.generation_config, prepared.tokenizer.tokenizer, is_chat)
    return trainer


def held_out_loss(prepared: Prepared, trainer: SafeTrainer) -> dict[str, Any]:
    """Return the summary for eval.json of a run that has no rewards."""
    assert prepared.examples
    held_out = prepared.splits.held_out
    rows = trainer.get_eval_dataloader(prepared.examples.dataset(held_out))
    loss = trainer.evaluation_loop(rows, "Held-out", prediction_loss_only=True).metrics["eval_loss"]
    counts = {
        "prompts": len(held_out),
        "out_of": len(prepared.splits.all_held_out),
        "samples_per_prompt": 0,
        "ungraded": 0,
    }
    return counts | {"figures": {"loss": {"mean": loss, "interval": None, "prompts": len(held_out)}}, "tasks": {}}


@contextmanager
def policy_of(prepared: Prepared, trainer: SafeTrainer) -> Iterator[LocalPolicy]:
    """Within the block each rank holds the whole model, and so generates without waiting for the others."""
    args, keys = trainer.args, prepared.trl.complete
    is_sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
    checkpointing = args.gradient_checkpointing_kwargs
    with (
        unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator, True, None, checkpointing),
        _unsharded(trainer.model),
    ):
        model = trainer.bare(trainer.model)
        yield LocalPolicy(
            model,
            prepared.tokenizer,
            end_tokens(model.generation_config, prepared.tokenizer.tokenizer, prepared.splits.tables[0].as_chat),
            Sampling.from_keys(keys),
            capacity=max(prepared.trl.batch_plan(1).completions, args.per_device_eval_batch_size),
            positions=most_positions(model.config.get_text_config(), {}),
            bf16=args.bf16 and not is_sharded,
            savings=prepared.recipe.settings.savings and not is_sharded,
        )


@contextmanager
def _unsharded(model: Any) -> Iterator[None]:
    """FSDP2 would gather each layer anew for every token, which all ranks must then generate together."""
    with ExitStack() as undo:
        for module in model.modules():
            if isinstance(module, FSDPModule):
                module.set_reshard_after_forward(False, recurse=False)
                module.unshard()
                undo.callback(module.set_reshard_after_forward, module is not model, recurse=False)
                undo.callback(module.reshard)
        yield
