"""The usual trainer of a run: the lean one, with the signal, dynamic sampling, and generation for evaluation."""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import gather, gather_object
from transformers import Trainer

from rewardsmith.answers.completion import Messages
from rewardsmith.evaluation.figures import metric_name
from rewardsmith.rewards.function import parts_of
from rewardsmith.runs.folder import RunFolder
from rewardsmith.training.grader import Grader
from rewardsmith.training.held_out import measure
from rewardsmith.training.keeping import RunKeeper
from rewardsmith.training.lean.trainer import LeanTrainer
from rewardsmith.training.sampling import Draw, DynamicSampler, spare_problems
from rewardsmith.training.swapping import swapped


class SignalTrainer(RunKeeper, LeanTrainer):
    def __init__(self, grader: Grader, folder: RunFolder, rounds: int, eval_samples: int, **arguments: Any) -> None:
        """With more than one round of generation for a batch, sampling is dynamic."""
        reward_funcs = parts_of(grader) if grader.scaling == "each reward" else grader
        super().__init__(grader, folder, reward_funcs=reward_funcs, **arguments)
        self.rounds, self.eval_samples = rounds, eval_samples
        self._chosen: list[Draw] | None = None

    @property
    def completions_at_once(self) -> int:
        """A generation batch is known to fit in memory, since training needs it to."""
        return int(max(self.args.generation_batch_size // self.args.world_size, self.args.per_device_eval_batch_size))

    def generate_ids(self, prompts: Sequence[str | Messages], repeats: int, greedy: bool) -> list[list[int]]:
        prompt_ids, _ = self._tokenize_prompts(list(prompts))
        with self._decoding(greedy):
            return list(self._generate_single_turn(prompt_ids, None, repeats)[0])

    def evaluate(self, **unused: Any) -> dict[str, float]:
        """What `eval_strategy` asks for: the held-out figures, on the validation prompts."""
        summary = measure(self, self.eval_dataset["problem"][:], self.eval_samples, "Validation", lambda: None)
        means = {metric_name(name): figure["mean"] for name, figure in summary["figures"].items()}
        metrics = {name: math.nan if mean is None else mean for name, mean in means.items()}
        Trainer.log(self, dict(metrics))  # TRL's own would add, and clear, the training metrics.
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        is_best: bool = super()._determine_best_metric(metrics, trial)
        self.control.should_save |= is_best and self.args.save_strategy != "no"
        return is_best

    def _load_best_model(self) -> None:
        super()._load_best_model()
        self._last_loaded_step = -1  # TRL sends the weights to vLLM once a step, and these are new within one.

    @contextmanager
    def _decoding(self, greedy: bool) -> Iterator[None]:
        # Keeping only the likeliest token is greedy decoding, and leaves the other sampling options valid.
        changes = {"top_k": 1} if greedy else {}
        if self.use_vllm:
            engine = self.vllm_generation
            with swapped(engine, "generation_kwargs", engine.generation_kwargs | changes):
                yield
            engine.sleep()
        else:
            config = copy.deepcopy(self.generation_config)
            config.update(**changes)
            with (
                swapped(self, "generation_config", config),
                swapped(self, "generation_kwargs", self.generation_kwargs | changes),
            ):
                yield

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        grader = self.grader
        grader.discarded = None
        if grader.scaling == "each reward":
            step = self.state.global_step
            self.reward_weights = torch.tensor([term.weight_at(step) for term in grader.signal.terms.values()])
        if self.rounds > 1:
            inputs = self._sample_dynamically([row["problem"] for row in inputs])
        batch: dict[str, Any] = super()._generate_and_score_completions(inputs)
        rollouts = grader.rollouts + (grader.discarded or [])
        self.keep_rollouts(self.state.global_step + 1, rollouts, gather(batch["advantages"]).tolist())
        return batch

    def _sample_dynamically(self, problems: list[int]) -> list[dict[str, Any]]:
        """Generate and grade ahead of TRL, which is then handed the chosen groups as if they were its own."""
        grader, size = self.grader, len(problems)
        first = gather_object(problems)[:: self.num_generations]
        sampler = DynamicSampler(grader.signal, self.num_generations, self.args.world_size, self.rounds)
        spare = spare_problems(len(self.train_dataset), first, f"{self.args.seed}/{self._step}")
        chosen, discarded = sampler.fill(first, spare, self._draw)
        grader.rollouts, grader.discarded = [each.rollout for each in chosen], [each.rollout for each in discarded]
        self._log_metric("discarded_groups", len(discarded) / self.num_generations)
        self._chosen = chosen[self.args.process_index * size :][:size]
        indices = [each.rollout.problem for each in self._chosen]
        return [{"prompt": grader.problems[index].prompt, "problem": index} for index in indices]

    def _draw(self, problems: Sequence[int]) -> list[Draw]:
        """A group for each, with all ranks sharing the work and getting all of it."""
        everyones = [index for index in problems for _ in range(self.num_generations)]
        size = len(everyones) // self.args.world_size
        mine = everyones[self.args.process_index * size :][:size]
        prompt_ids, _ = self._tokenize_prompts([self.grader.problems[index].prompt for index in mine])
        columns = self._generate_single_turn(prompt_ids, None, self.num_generations)
        rollouts = self.grader.grade_everywhere(mine, columns[0], self.state, self._log_metric)
        outputs = gather_object(list(zip(*(column or [None] * size for column in columns), strict=True)))
        return [Draw(rollout, output) for rollout, output in zip(rollouts, outputs, strict=True)]

    def _generate_single_turn(self, prompt_ids: list[list[int]], images: Any, num_generations: int) -> Any:
        if self._chosen:
            outputs, self._chosen = [each.output for each in self._chosen], None
            return tuple(None if column[0] is None else list(column) for column in zip(*outputs, strict=True))
        started = time.perf_counter()
        columns = super()._generate_single_turn(prompt_ids, images, num_generations)
        if self.model.training:
            self._log_metric("seconds/generation", time.perf_counter() - started)
        return columns

    def _log_metric(self, name: str, value: float) -> None:
        # TRL would average the rounds of one batch, but their times add up.
        if name.startswith("seconds/") and self._pending_metrics.get(name):
            self._pending_metrics[name][0] += value
        else:
            super()._log_metric(name, value)
