"""Connect TRL's GRPOTrainer to our rollouts. One generation batch goes like this:

1. TRL draws keys from a data set that holds only the index of each problem, so that no gold is retyped or printed.
2. `BatchPlayer`, its `rollout_func`, has `rollouts/` play and score those problems with the policy in `policy.py`.
3. Its reward function only returns their scores, and TRL computes the advantages.
4. `trl_overrides.py` logs the batch, packs it into micro-batches, and leaves the loss and the optimizer to TRL.

Steps 1 to 3 are all in this file. Read it to its end, and then read `rollouts/groups.py`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pyarrow
import torch
from datasets import Dataset

from rewardsmith.episodes import Episode, Prompt, prompt_text
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.metrics import batch_metrics, differs_in_correctness
from rewardsmith.rewards.trl_adapter import LogExtra, log_columns, part_for_trl
from rewardsmith.rollouts.dynamic import fill_batch, spare_problems
from rewardsmith.rollouts.flat_prompts import FlatPrompts
from rewardsmith.rollouts.groups import RolloutRunner, in_order
from rewardsmith.rollouts.metrics import count_episodes, episode_metrics
from rewardsmith.rollouts.records import Group, Rollout, scores_of
from rewardsmith.rollouts.tokens import TokenRow, token_row
from rewardsmith.training.callbacks import KeepFlatPrompts, RolloutLogger
from rewardsmith.training.checks import Prepared
from rewardsmith.training.policy import policy_of, stop_ids_of
from rewardsmith.training.ranks import ProcessGroup
from rewardsmith.training.screening import DrawnRows
from rewardsmith.training.trl_overrides import PackedGRPOTrainer, SafeTrainer

Metric = tuple[str, float]


def build_trainer(
    prepared: Prepared, logger: RolloutLogger, validate: Callable[[SafeTrainer], dict[str, float]], **options: Any
) -> PackedGRPOTrainer:
    """`options` are further arguments of TRL's trainer."""
    recipe, splits = prepared.recipe, prepared.splits
    is_chat = not isinstance(splits.train[0].prompt, str)

    def log_batch(row: Mapping[str, Any], advantages: list[float]) -> None:
        batch: PlayedBatch = row["batch"]
        logger.add(batch.step + 1, batch.groups, advantages)
        logger.add(batch.step + 1, batch.discarded, advantages=None)

    player = BatchPlayer(prepared, logger, FlatPrompts() if recipe.settings.skip_flat_prompts else None)
    return PackedGRPOTrainer(
        train_dataset=_keys(len(splits.train), is_chat),
        eval_dataset=_keys(len(splits.validation), is_chat) if splits.validation else None,
        rollout_func=player,
        callbacks=[KeepFlatPrompts(player.flat_prompts)] if player.flat_prompts else None,
        reward_funcs=_reward_functions(recipe),
        on_advantages=log_batch,
        validate=validate,
        savings=recipe.settings.savings,
        **options,
    )


def _keys(count: int, is_chat: bool) -> Dataset:
    """`rollout_func` gets nothing but prompts, so each index is written as one. TRL reads from its form whether a
    chat template ends the turns."""
    keys = pyarrow.array(np.arange(count)).cast(pyarrow.string())
    if is_chat:
        messages = pyarrow.StructArray.from_arrays([pyarrow.repeat("user", count), keys], ["role", "content"])
        keys = pyarrow.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32), messages)
    return Dataset(pyarrow.table({"prompt": keys}), fingerprint=f"keys-{count}-{is_chat}")


@dataclass(frozen=True, repr=False)  # TRL would print it for each batch with an ungraded completion.
class PlayedBatch:
    """One generation batch. `rollout_func` returns it as a field, which TRL copies into each row that it passes on.

    That is how it reaches the reward function, `PrecomputedReward`, and then `log_batch`.
    """

    step: int
    """The optimizer steps that had been taken."""
    groups: list[Group]
    """Those of all ranks that are trained on."""
    discarded: list[Group]
    local: Sequence[Rollout]
    """This rank's slice of `groups`."""
    metrics: list[Metric]


@dataclass(frozen=True)
class BatchPlayer:
    """TRL's `rollout_func`."""

    prepared: Prepared
    logger: RolloutLogger
    flat_prompts: FlatPrompts | None

    def __call__(self, keys: list[Prompt], trainer: PackedGRPOTrainer) -> dict[str, Any]:
        batch = self._play([int(prompt_text(key)) for key in keys], trainer)
        recipe = self.prepared.recipe
        if recipe.scaling == "each reward":
            weights = [entry.weight_at(batch.step) for entry in recipe.signal.entries.values()]
            trainer.reward_weights = torch.tensor(weights)

        episodes = [rollout.episode for rollout in batch.local]
        fields = _token_fields(episodes, trainer, recipe.rules.has_several_turns or bool(recipe.stop_strings))
        return fields | {"prompts": [episode.problem.prompt for episode in episodes], "batch": batch}

    def _play(self, local_indices: list[int], trainer: PackedGRPOTrainer) -> PlayedBatch:
        recipe, problems = self.prepared.recipe, self.prepared.splits.train
        settings, group_size = recipe.settings, trainer.args.num_generations
        ranks = ProcessGroup()
        policy = policy_of(trainer, self.prepared.tokenizer, self.prepared.positions)
        # Under dynamic sampling, a rank may train on what another one generated.
        runner = RolloutRunner(policy, recipe.signal, recipe.rules, ranks, sends_traces=settings.dynamic_sampling)
        logged: list[Metric] = []
        context = replace(recipe.context(trainer.state), log_metric=lambda name, value: logged.append((name, value)))

        seed = f"{trainer.args.seed}/{trainer.batches_generated}"
        drawn_rows = DrawnRows(
            recipe, problems, self.prepared.screened, partial(self.logger.leave_out, context.step + 1)
        )

        def roll_out(indices: Sequence[int]) -> list[Group]:
            indices = drawn_rows.gradable(indices, seed)
            return in_order(runner.run([problems[index] for index in indices], group_size, context))

        # TRL has repeated each key for a whole group, and cut the batch into a slice for each rank.
        indices = ranks.gather(local_indices)[::group_size]

        def is_useful(group: Group) -> bool:
            return differs_in_correctness(recipe.signal, scores_of(group))

        if self.flat_prompts:
            drawn = indices
            indices = self.flat_prompts.choose(problems, drawn, spare_problems(len(problems), drawn, seed), seed)
            logged.append(("skipped_prompts", len(set(drawn) - set(indices))))
        if settings.dynamic_sampling:
            spare = spare_problems(len(problems), indices, seed)
            unit = ranks.groups_that_divide_evenly(group_size)
            groups, discarded = fill_batch(indices, spare, roll_out, is_useful, settings.dynamic_sampling_rounds, unit)
            logged.append(("discarded_groups", len(discarded)))
        else:
            groups, discarded = roll_out(indices), []

        if self.flat_prompts:
            for group in groups + discarded:
                if all(rollout.score.reward is not None for rollout in group):  # An outage says nothing of a prompt.
                    self.flat_prompts.note(group[0].episode.problem.id, was_flat=not is_useful(group))

        # The metrics cover all that was generated: the chosen groups alone would always be about half right.
        metrics = metrics_of(recipe, groups + discarded, context.step, logged)
        local = ranks.slice_of([rollout for group in groups for rollout in group])
        return PlayedBatch(context.step, groups, discarded, local, metrics)


def _token_fields(episodes: Sequence[Episode], trainer: PackedGRPOTrainer, has_a_mask: bool) -> dict[str, Any]:
    """Return the episodes' tokens as TRL takes them from a `rollout_func`."""
    rows = [_with_its_ending(token_row(episode), episode, stop_ids_of(trainer)) for episode in episodes]
    names = ["prompt_ids", "completion_ids"]
    if has_a_mask:
        names.append("env_mask")
    if trainer.use_vllm:
        names.append("logprobs")
    if trainer.use_vllm and trainer.vllm_generation.return_sampling_mask:
        names.append("sampling_mask")
    return {"logprobs": None, "sampling_mask": None} | {name: [getattr(row, name) for row in rows] for name in names}


def _with_its_ending(row: TokenRow, episode: Episode, stop_ids: Sequence[int]) -> TokenRow:
    """TRL reads from a row's last token whether it was cut off. Where that would mislead, one with no loss is added.

    A turn may end at a stop string, and an episode may run out of room just after a whole turn.
    """
    is_cut_off = episode.status == "out of tokens"
    row.prompt_ids = row.prompt_ids or [stop_ids[0]]
    ends_in_a_stop = bool(row.completion_ids) and row.completion_ids[-1] in stop_ids
    if not is_cut_off and not ends_in_a_stop:
        row.add_unsampled([stop_ids[0]])
    elif is_cut_off and ends_in_a_stop:
        row.add_unsampled([next(token for token in count() if token not in stop_ids)])
    return row


def metrics_of(recipe: Recipe, groups: Sequence[Group], step: int, logged: Iterable[Metric]) -> list[Metric]:
    """Return a batch's metrics, with those that were logged while it was played. Of these, the times add up."""
    scores = [score for group in groups for score in scores_of(group)]
    numbers = [number for number, group in enumerate(groups) for _ in group]
    metrics = list(batch_metrics(recipe.signal, scores, numbers, step, recipe.scaling).items())
    metrics += episode_metrics(count_episodes(rollout.episode for group in groups for rollout in group)).items()
    seconds: dict[str, float] = defaultdict(float)
    for name, value in logged:
        if name.startswith("seconds/"):
            seconds[name] += value
        else:
            metrics.append((name, value))
    return metrics + list(seconds.items())


def _reward_functions(recipe: Recipe) -> list["PrecomputedReward"]:
    """TRL gets the total. Only if it is to normalize each reward by itself does it get them one by one."""
    if recipe.scaling != "each reward":
        return [PrecomputedReward(part=None, logs=True)]
    return [PrecomputedReward(name, logs=index == 0) for index, name in enumerate(recipe.signal.entries)]


@dataclass(frozen=True)
class PrecomputedReward:
    """A TRL reward function that returns scores which `BatchPlayer` has already found."""

    part: str | None
    """The reward whose unweighted scores it returns, or None for the total."""
    logs: bool

    @property
    def __name__(self) -> str:
        return "signal" if self.part is None else f"signal/{self.part}"

    def __call__(
        self, batch: list[PlayedBatch], log_metric: Callable[[str, float], None], log_extra: LogExtra, **unused: Any
    ) -> list[float | None]:
        played = batch[0]  # TRL repeats it for every row.
        scores = [rollout.score for rollout in played.local]
        if self.logs:
            log_columns(log_extra, scores)
            for name, value in played.metrics:
                log_metric(name, value)
        if self.part is None:
            return [score.reward for score in scores]
        return part_for_trl(scores, self.part)
