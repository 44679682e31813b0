"""Connect TRL's AsyncGRPOTrainer, whose GPUs wait for neither generation nor grading, to our signal and logs.

A worker process of TRL's asks the vLLM server for completions, and calls `WorkerGrader` on each group. All that the
worker is given must be picklable, so it returns the groups through a folder, which `GroupCollector` empties.
"""

import asyncio
import copy
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from transformers import TrainerCallback
from trl import AsyncGRPOTrainer
from trl.trainer.async_grpo_trainer import AsyncRolloutLoop, Rollout, TurnRecord

from rewardsmith.background import in_background
from rewardsmith.cluster.launcher import stop_signals
from rewardsmith.data.problems import ProblemRef
from rewardsmith.episodes import Conversation, Episode, Trace, Turn
from rewardsmith.errors import TrainingError
from rewardsmith.generation.endpoint import REQUESTS_AT_ONCE, VllmServerPolicy
from rewardsmith.generation.policy import Sampling
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.generation.transcriber import Transcriber
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.context import TrainerState
from rewardsmith.rewards.metrics import is_flat
from rewardsmith.rollouts.groups import grade
from rewardsmith.rollouts.open_episode import OpenEpisode
from rewardsmith.rollouts.ranks import Ranks
from rewardsmith.rollouts.records import Group, scores_of
from rewardsmith.runs.files import write_atomically
from rewardsmith.training.callbacks import RolloutLogger
from rewardsmith.training.checks import Prepared
from rewardsmith.training.grpo import Metric, metrics_of
from rewardsmith.training.policy import stop_ids_of
from rewardsmith.training.privacy import clean_completion_tables
from rewardsmith.training.ranks import on_main_process
from rewardsmith.training.trl_overrides import SafeTrainer, limit_dropped_groups, served_model
from rewardsmith.training.vllm_engine import served_context

_GROUPS_PER_STEP = 8
"""What `guards.no_gradient_steps` counts as a step, since no step ends while every group is dropped."""


class Transcript(list[Mapping[str, Any]]):
    """An episode's messages, as TRL passes them to the reward function. The episode itself comes along."""

    def __init__(self, episode: Episode) -> None:
        super().__init__(turn.message for turn in episode.turns)
        self.episode = episode


@dataclass
class WorkerGrader:
    """The reward function, in the worker. TRL calls it with one whole group, and then asks for its advantages."""

    recipe: Recipe
    problems: Sequence[ProblemRef]
    tokenizer: ChatTokenizer
    positions: int | None
    group_dir: Path
    max_steps: int
    group: Group = field(default_factory=list)
    """The group that is waiting for its advantages."""
    metrics: list[Metric] = field(default_factory=list)

    __name__ = "signal"

    def __call__(self, completions: list[Transcript], **unused: Any) -> list[float | None]:
        # TRL sends the messages on to the trainer, which has no use for the episodes.
        episodes = [vars(transcript).pop("episode") for transcript in completions]
        state = TrainerState(global_step=int((self.group_dir / "step").read_text()), max_steps=self.max_steps)
        self.metrics = []
        context = replace(self.recipe.context(state), log_metric=lambda *metric: self.metrics.append(metric))
        self.group = grade(episodes, self.recipe.signal, context, Ranks())
        return [rollout.score.reward for rollout in self.group]

    def send_to_trainer(self, advantages: list[float]) -> None:
        group = [replace(rollout, episode=rollout.episode.to_send()) for rollout in self.group]
        draft = self.group_dir / "draft"
        draft.write_bytes(pickle.dumps((group, advantages, self.metrics)))
        draft.rename(self.group_dir / f"{time.monotonic_ns():020}.group")


class RolloutLoop(AsyncRolloutLoop):
    """TRL's loop in the worker, which plays our episodes, and sends each group to the trainer."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.grader: WorkerGrader = self.reward_funcs[0]
        # Only TRL knows which tokens end a turn, once it has loaded the model.
        stop_ids = [*self.eos_token_ids, self.tokenizer.pad_token_id]
        self.transcriber = Transcriber(self.grader.tokenizer.with_stops(stop_ids))
        clean_completion_tables()
        # Asked to stop, the trainer finishes its step, and needs rollouts for that.
        for number in stop_signals():
            signal.signal(number, lambda *_: None)
        threading.Thread(target=_end_with_the_trainer, daemon=True).start()

    async def setup(self) -> None:
        await super().setup()
        if self.grader.positions:
            self.grader.positions = min(self.grader.positions, served_context(self.vllm_server_url) or sys.maxsize)

    async def generate_one(self, prompt: list[dict[str, Any]], tools: Any, group_id: int = 0) -> Rollout:
        """Play one episode. Each context extends the one before, so TRL joins its turns into one sequence."""
        problem = self.grader.problems[prompt[0]["problem"]].load()
        episode = OpenEpisode(problem, 0, self.grader.recipe.rules)
        sampled: list[TurnRecord] = []
        try:
            await asyncio.wrap_future(in_background(episode.start))
            while not episode.has_ended:
                turn = asyncio.ensure_future(self._take_turn(episode.conversation, sampled))
                await asyncio.wait([turn])
                await asyncio.wrap_future(in_background(partial(episode.advance, turn.result)))
        except BaseException:
            episode.close()
            raise
        result = episode.result
        return Rollout(Transcript(result), list(result.token_ids or ()), sampled)

    async def _take_turn(self, conversation: Conversation, sampled: list[TurnRecord]) -> Turn:
        context = self.transcriber.context(conversation, self.config.max_completion_length, self.grader.positions)
        limited = copy.copy(self)  # TRL reads the limit from its config, which other episodes are using.
        limited.config = copy.copy(self.config)
        limited.config.max_completion_length = context.max_tokens
        sampled.append(await limited.generate_one_turn(context.ids))
        return self.transcriber.turn(conversation, sampled[-1].output_ids, Trace(context.ids))

    def compute_advantages(self, group: Any) -> Any:
        advantages = super().compute_advantages(group)
        if self.grader.recipe.scaling == "nothing" and advantages.any():
            advantages = np.nan_to_num(group.rewards - np.nanmean(group.rewards))
        self.grader.send_to_trainer(advantages.tolist())
        return advantages


def _end_with_the_trainer() -> None:
    trainer = multiprocessing.parent_process()
    if trainer:
        trainer.join()
        os._exit(1)


def _with_prompts(problems: Sequence[ProblemRef], batch: dict[str, list[int]]) -> dict[str, list[Any]]:
    """TRL gives `generate_one` nothing of a row but its prompt, so the first message names the problem."""
    prompts = []
    for index in batch["problem"]:
        prompt = problems[index].prompt
        assert not isinstance(prompt, str), "the checks refuse plain text for this trainer"
        first, *others = prompt
        prompts.append([{**first, "problem": index}, *others])
    return {"prompt": prompts, **batch}


class AsyncTrainer(SafeTrainer, AsyncGRPOTrainer):
    loop_cls = RolloutLoop

    def __init__(self, prepared: Prepared, logger: RolloutLogger, **options: Any) -> None:
        recipe, problems, args = prepared.recipe, prepared.splits.train, options["args"]
        self.collector = GroupCollector(self, recipe, logger)
        grader = WorkerGrader(
            recipe, problems, prepared.tokenizer, prepared.positions, self.collector.group_dir, args.max_steps
        )
        # Unlike GRPOTrainer, it takes the prompts in the order that it is given.
        dataset = Dataset.from_dict({"problem": np.arange(len(problems))}).shuffle(seed=args.seed)
        dataset.set_transform(partial(_with_prompts, problems))
        super().__init__(train_dataset=dataset, reward_funcs=grader, **options)
        idle_steps = recipe.settings.guards.no_gradient_steps
        limit_dropped_groups(self, idle_steps and idle_steps * _GROUPS_PER_STEP)
        self.add_callback(self.collector)

    def train(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().train(*arguments, **options)
        except RuntimeError as error:
            if "generated groups were all dropped" not in str(error.__cause__):
                raise
        self.collector.collect(self.state.global_step + 1)
        raise TrainingError(
            f"stopped at step {self.state.global_step}, because every recent group had equal rewards or could not be "
            f"graded. The reasons are in {Path(self.args.output_dir, 'rollouts')}. To continue anyway, raise "
            "guards.no_gradient_steps. The same command resumes from the last checkpoint."
        )


class GroupCollector(TrainerCallback):
    """Tells the worker the step, and logs the groups that the worker has graded."""

    def __init__(self, trainer: SafeTrainer, recipe: Recipe, logger: RolloutLogger) -> None:
        self.trainer = trainer
        self.recipe = recipe
        self.logger = logger
        self._temporary = tempfile.TemporaryDirectory(prefix="rewardsmith-")
        self.group_dir = Path(self._temporary.name)
        self._tell_step(0)  # TRL's own callback starts the worker before ours runs.

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._tell_step(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._tell_step(state.global_step)
        self.collect(state.global_step)

    def collect(self, step: int) -> None:
        """Log the groups that were graded during this step. It, or one of the next few, trains on them."""
        groups: list[Group] = []
        logged: list[Metric] = []
        for file in sorted(self.group_dir.glob("*.group")):
            group, advantages, metrics = pickle.loads(file.read_bytes())
            file.unlink()
            was_dropped = is_flat(scores_of(group))
            self.logger.add(step, [group], None if was_dropped else advantages)
            groups.append(group)
            logged += metrics
        if groups:
            self.trainer.add_metrics(metrics_of(self.recipe, groups, step - 1, logged))

    def _tell_step(self, step: int) -> None:
        write_atomically(self.group_dir / "step", str(step))


def server_policy(trainer: SafeTrainer, tokenizer: ChatTokenizer) -> VllmServerPolicy:
    """Return the policy of the weights that the run's vLLM server has now. Every rank must call this."""
    from rewardsmith.generation.client import Client  # Its SDK takes half a second to import.

    args = trainer.args
    return VllmServerPolicy(
        Client(f"{args.vllm_server_base_url.rstrip('/')}/v1"),
        on_main_process(lambda: served_model(trainer)),
        Sampling(args.max_completion_length, args.temperature, args.top_p, args.top_k, args.min_p),
        args.seed,
        REQUESTS_AT_ONCE,
        Transcriber(tokenizer.with_stops(stop_ids_of(trainer))),
        trainer.eos_token_ids,
    )
