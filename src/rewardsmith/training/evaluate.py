"""Measure the model that is being trained, on its held-out or validation problems. Every rank must take part."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rewardsmith.data.problems import ProblemRef
from rewardsmith.evaluation.attempts import Attempts, attempt
from rewardsmith.evaluation.metrics import figure_names, metric_name, summarize
from rewardsmith.generation.policy import Policy
from rewardsmith.rollouts.groups import RolloutRunner
from rewardsmith.rollouts.records import Group
from rewardsmith.runs.held_out import writing_rollouts
from rewardsmith.training import sft
from rewardsmith.training.asynchronous import server_policy
from rewardsmith.training.callbacks import progress_of
from rewardsmith.training.checks import Prepared
from rewardsmith.training.policy import policy_of
from rewardsmith.training.ranks import ProcessGroup
from rewardsmith.training.trl_config.keys import validation_samples
from rewardsmith.training.trl_overrides import PackedGRPOTrainer, SafeTrainer


def measure_held_out(
    prepared: Prepared,
    trainer: SafeTrainer,
    moment: str,
    between_batches: Callable[[], None] | None = None,
    rollouts_file: Path | None = None,
) -> dict[str, Any]:
    """Return the summary that eval.json keeps for `moment`, which is "before" or "after"."""
    if not prepared.recipe.signal.entries:
        with _apart_from_training(trainer):
            return {"step": trainer.state.global_step, **sft.held_out_loss(prepared, trainer)}
    samples = prepared.recipe.settings.eval_samples
    splits = prepared.splits
    with ExitStack() as files:
        keep = None
        if rollouts_file and trainer.is_world_process_zero():
            write = files.enter_context(writing_rollouts(rollouts_file, prepared.recipe.signal, with_rows=False))
            keep = partial(write, moment)
        attempts = _attempt(prepared, trainer, splits.held_out, samples, f"Held-out, {moment}", between_batches, keep)
    summary = summarize(attempts, figure_names(prepared.recipe.signal, [samples]), splits.all_held_out.tasks())
    return {"step": trainer.state.global_step, **summary}


def validate(prepared: Prepared, trainer: SafeTrainer) -> dict[str, float]:
    """Return the metrics by which a best checkpoint is chosen."""
    samples = validation_samples(prepared.recipe, prepared.trl.complete)
    splits = prepared.splits
    attempts = _attempt(prepared, trainer, splits.validation, samples, "Validation", None)
    summary = summarize(attempts, figure_names(prepared.recipe.signal, [samples]), splits.all_validation.tasks())
    means = {metric_name(name): figure["mean"] for name, figure in summary["figures"].items()}
    return {name: math.nan if mean is None else mean for name, mean in means.items()}


def _attempt(
    prepared: Prepared,
    trainer: SafeTrainer,
    problems: Sequence[ProblemRef],
    samples: int,
    title: str,
    between_batches: Callable[[], None] | None,
    keep: Callable[[Group, bool], None] | None = None,
) -> list[Attempts]:
    recipe = prepared.recipe
    with (
        _apart_from_training(trainer),
        _policy_of(prepared, trainer) as policy,
        progress_of(title, len(problems) * (samples + 1), trainer.args) as progress,
    ):
        runner = RolloutRunner(policy, recipe.signal, recipe.rules, ProcessGroup())

        def advance(count: int) -> None:
            progress.advance(count)
            if between_batches:
                between_batches()

        context = replace(recipe.context(trainer.state), initial_weights=True)
        return attempt(runner, problems, samples, context, advance, keep)


def _policy_of(prepared: Prepared, trainer: SafeTrainer) -> AbstractContextManager[Policy]:
    if isinstance(trainer, PackedGRPOTrainer):
        return nullcontext(policy_of(trainer, prepared.tokenizer, prepared.positions))
    if prepared.recipe.settings.method == "sft":
        return sft.policy_of(prepared, trainer)
    return nullcontext(server_policy(trainer, prepared.tokenizer))


@contextmanager
def _apart_from_training(trainer: SafeTrainer) -> Iterator[None]:
    """Draw from random streams of its own, so that training is the same whether or not this ran before it."""
    device = trainer.args.device
    python_state = random.getstate()
    was_training = trainer.model.training
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.manual_seed(trainer.args.seed + trainer.args.process_index)
        trainer.model.eval()
        yield
    trainer.model.train(was_training)
    random.setstate(python_state)
