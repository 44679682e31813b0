"""TRL's AsyncGRPOTrainer, whose GPUs wait for neither generation nor grading.

A worker process of TRL's asks the vLLM server for completions and grades them. It hands each group back to us through a
folder, because all that it is given must be picklable.
"""

import multiprocessing
import os
import pickle
import signal
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import httpx
import numpy as np
from transformers import TrainerCallback
from trl import AsyncGRPOTrainer
from trl.trainer.async_grpo_trainer import AsyncRolloutLoop

from rewardsmith.answers.completion import Messages
from rewardsmith.cluster.launcher import stop_signals
from rewardsmith.errors import InputError
from rewardsmith.rewards.metrics import batch_metrics, is_flat
from rewardsmith.runs.files import write_atomically
from rewardsmith.runs.folder import RunFolder
from rewardsmith.training.grader import Grader, Rollout
from rewardsmith.training.keeping import RunKeeper
from rewardsmith.training.privacy import clean_completion_tables
from rewardsmith.training.ranks import on_main_process

_REQUESTS_AT_ONCE = 64
_GROUPS_PER_STEP = 8
"""What `guards.no_gradient_steps` counts as a step, since no step ends while every group is dropped."""


@dataclass
class WorkersGrader:
    """The reward function, in the worker. It is called with one whole group at a time."""

    grader: Grader
    mailbox: Path
    max_steps: int
    rollouts: list[Rollout] = field(default_factory=list)
    metrics: list[tuple[str, float]] = field(default_factory=list)

    __name__ = "signal"

    def __call__(self, problem: list[int], completion_ids: list[list[int]], **unused: Any) -> list[float | None]:
        state = SimpleNamespace(global_step=int((self.mailbox / "step").read_text()), max_steps=self.max_steps)
        self.metrics = []
        self.rollouts = self.grader.grade_everywhere(problem, completion_ids, state, self._note)
        return [rollout.result.reward for rollout in self.rollouts]

    def post(self, advantages: list[float]) -> None:
        draft = self.mailbox / "draft"
        draft.write_bytes(pickle.dumps((self.rollouts, advantages, self.metrics)))
        draft.rename(self.mailbox / f"{time.monotonic_ns():020}.group")

    def _note(self, name: str, value: float) -> None:
        self.metrics.append((name, value))


class PostingLoop(AsyncRolloutLoop):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        clean_completion_tables()
        # Asked to stop, the trainer finishes its step, and needs rollouts for that.
        for number in stop_signals():
            signal.signal(number, lambda *_: None)
        threading.Thread(target=_end_with_the_trainer, daemon=True).start()

    def compute_advantages(self, group: Any) -> Any:
        advantages = super().compute_advantages(group)
        if self.reward_funcs[0].grader.scaling == "nothing" and advantages.any():
            advantages = np.nan_to_num(group.rewards - np.nanmean(group.rewards))
        self.reward_funcs[0].post(advantages.tolist())
        return advantages


def _end_with_the_trainer() -> None:
    if trainer := multiprocessing.parent_process():
        trainer.join()
        os._exit(1)


class AsyncSignalTrainer(RunKeeper, AsyncGRPOTrainer):
    loop_cls = PostingLoop

    def __init__(self, grader: Grader, folder: RunFolder, no_gradient_steps: int | None, **arguments: Any) -> None:
        self._mailbox = tempfile.TemporaryDirectory(prefix="rewardsmith-")
        self.mailbox, args = Path(self._mailbox.name), arguments["args"]
        # Unlike GRPOTrainer, it takes the prompts in the order that it is given.
        arguments["train_dataset"] = arguments["train_dataset"].shuffle(seed=args.seed)
        super().__init__(grader, folder, reward_funcs=WorkersGrader(grader, self.mailbox, args.max_steps), **arguments)
        if self.rollout_worker:
            most = no_gradient_steps and no_gradient_steps * _GROUPS_PER_STEP
            self.rollout_worker._loop_kwargs["max_dropped_groups"] = most
        self.add_callback(_Postman(self))

    @property
    def completions_at_once(self) -> int:
        return _REQUESTS_AT_ONCE

    def generate_ids(self, prompts: Sequence[str | Messages], repeats: int, greedy: bool) -> list[list[int]]:
        args, served = self.args, on_main_process(self._served_model)
        sampling = {"temperature": args.temperature, "top_p": args.top_p, "top_k": 1 if greedy else args.top_k}
        request = sampling | {"min_p": args.min_p or 0.0, "repetition_penalty": 1.0, "return_token_ids": True}
        request |= {"model": served, "max_tokens": args.max_completion_length, "stop_token_ids": self.eos_token_ids}
        options = {"add_generation_prompt": True, "return_dict": False, **(args.chat_template_kwargs or {})}
        prompt_ids = [self.processing_class.apply_chat_template(prompt, **options) for prompt in prompts]

        def complete(ids: list[int]) -> list[int]:
            reply = client.post("/v1/completions", json=request | {"prompt": ids}).raise_for_status()
            return list(reply.json()["choices"][0]["token_ids"])

        client = httpx.Client(base_url=args.vllm_server_base_url, timeout=args.vllm_server_timeout)
        try:
            with client, ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
                return list(threads.map(complete, prompt_ids))
        except httpx.HTTPError as error:
            raise InputError(f"the vLLM server failed on a held-out prompt: {error}") from None

    def take_groups(self) -> list[list[Rollout]]:
        return on_main_process(super().take_groups)

    def train(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().train(*arguments, **options)
        except RuntimeError as error:
            if "generated groups were all dropped" not in str(error.__cause__):
                raise
        self.collect(self.state.global_step + 1)
        raise InputError(
            f"stopped at step {self.state.global_step}, because every recent group had equal rewards or could not be "
            f"graded. The reasons are in {self.folder.path / 'rollouts'}. To go on as it is, raise "
            "guards.no_gradient_steps. The same command resumes from the last checkpoint."
        )

    def collect(self, step: int) -> None:
        """Keep the groups that were graded during this step. It, or one of the next few, trains on them."""
        results, figures = [], defaultdict(list)
        for file in sorted(self.mailbox.glob("*.group")):
            rollouts, advantages, metrics = pickle.loads(file.read_bytes())
            file.unlink()
            group = [rollout.result for rollout in rollouts]
            self.keep_rollouts(step, rollouts, [] if is_flat(group) else advantages)
            results += group
            for name, value in metrics:
                figures[name].append(value)
        if results:
            groups = [position // self.args.num_generations for position in range(len(results))]
            for name, value in batch_metrics(
                self.grader.signal, results, groups, step - 1, self.grader.scaling
            ).items():
                figures[name].append(value)
            self.grader.tally.add(results)
        for name, values in figures.items():
            self._metrics["train"][name] += [sum(values)] if name.startswith("seconds/") else values

    def _served_model(self) -> str:
        names = self.rollout_worker._loop_kwargs
        return f"{names['lora_name']}-v{self.model_version}" if names["lora_name"] else str(names["model_name"])


class _Postman(TrainerCallback):
    def __init__(self, trainer: AsyncSignalTrainer) -> None:
        self.trainer = trainer
        # Before TRL's own callback, which starts the worker.
        write_atomically(trainer.mailbox / "step", "0")

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        write_atomically(self.trainer.mailbox / "step", str(state.global_step))

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.on_train_begin(args, state, control)
        self.trainer.collect(state.global_step)
