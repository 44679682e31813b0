"""TRL's GRPOTrainer, with a rollout log, checkpoints that are known to be whole, and generation for evaluation."""

import copy
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate.utils import gather
from safetensors import SafetensorError
from trl import GRPOTrainer

from rewardsmith.answers.completion import Messages
from rewardsmith.errors import InputError
from rewardsmith.runs.checkpoints import remove_oldest, seal
from rewardsmith.runs.folder import RunFolder
from rewardsmith.training.grader import Grader, Rollout


class SignalTrainer(GRPOTrainer):
    def __init__(self, grader: Grader, folder: RunFolder, **arguments: Any) -> None:
        super().__init__(reward_funcs=grader, **arguments)
        self.grader, self.folder = grader, folder
        self._next_group: tuple[int, int] = (0, 0)
        self._groups: list[list[Rollout]] = []

    def take_groups(self) -> list[list[Rollout]]:
        """The training groups of all ranks, since the last call."""
        groups, self._groups = self._groups, []
        return groups

    def generate_ids(self, prompts: Sequence[str | Messages], repeats: int, greedy: bool) -> list[list[int]]:
        """Complete each prompt once, by the path that training uses. Prompts come in runs of `repeats`."""
        prompt_ids, _ = self._tokenize_prompts(list(prompts))
        with self._decoding(greedy):
            return list(self._generate_single_turn(prompt_ids, None, repeats)[0])

    def resend_weights(self) -> None:
        """TRL sends them to vLLM once a step, but loading the best checkpoint changes them within one."""
        self._last_loaded_step = -1

    @contextmanager
    def _decoding(self, greedy: bool) -> Iterator[None]:
        # Keeping only the likeliest token is greedy decoding, and leaves the other sampling options valid.
        changes = {"top_k": 1} if greedy else {}
        if self.use_vllm:
            engine = self.vllm_generation
            with _swapped(engine, "generation_kwargs", engine.generation_kwargs | changes):
                yield
            engine.sleep()
        else:
            config = copy.deepcopy(self.generation_config)
            config.update(**changes)
            with (
                _swapped(self, "generation_config", config),
                _swapped(self, "generation_kwargs", self.generation_kwargs | changes),
            ):
                yield

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        training = self.model.training
        self.grader.group_size = self.num_generations if training else self.num_generations_eval
        batch: dict[str, Any] = super()._generate_and_score_completions(inputs)
        if training:
            rollouts, size = self.grader.rollouts, self.num_generations
            self._groups += [rollouts[start : start + size] for start in range(0, len(rollouts), size)]
            self._log_rollouts(gather(batch["advantages"]).tolist())
        return batch

    def _log_rollouts(self, advantages: Sequence[float]) -> None:
        step = self.state.global_step + 1
        # One step may generate several batches, and its groups are numbered through.
        first_group = self._next_group[1] if self._next_group[0] == step else 0
        self._next_group = (step, first_group + len(advantages) // self.num_generations)
        if not self.is_world_process_zero():
            return
        records = []
        for position, (rollout, advantage) in enumerate(zip(self.grader.rollouts, advantages, strict=True)):
            problem = self.grader.problems[rollout.problem]
            place = {"step": step, "group": first_group + position // self.num_generations, "row_id": problem.id}
            output = {"completion": rollout.completion, "finished": rollout.finished, "tokens": rollout.tokens}
            about = {"task": problem.task, "prompt": problem.prompt}
            records.append(place | about | output | rollout.result.as_record() | {"advantage": advantage})
        self.folder.log_rollouts(step, records)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        # transformers would delete the older checkpoints before every rank has finished this one.
        name = f"checkpoint-{self.state.global_step}"
        with _swapped(self.args, "save_total_limit", None), saving(name, self.folder.path):
            super()._save_checkpoint(model, trial)
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            with saving(name, self.folder.path):
                seal(Path(self.args.output_dir, name))
            if (self.args.save_total_limit or 0) > 0:
                remove_oldest(self.folder.path, self.args.save_total_limit, self.state.best_model_checkpoint)

    def _run_epoch(self, *arguments: Any, **options: Any) -> None:
        # Resumed from its very last step, transformers would train one step too many.
        if self.state.global_step >= self.state.max_steps:
            self.control.should_training_stop = True
        else:
            super()._run_epoch(*arguments, **options)


@contextmanager
def saving(what: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, RuntimeError) as error:
        # torch reports a failed write as a RuntimeError from its zip container.
        if isinstance(error, RuntimeError) and "inline_container" not in str(error):
            raise
        free = f"{shutil.disk_usage(folder).free / 2**30:.1f} GB"
        raise InputError(
            f"{what} could not be saved in {folder}, where {free} are free: {str(error).splitlines()[0]}. "
            "Make room, and the same command resumes from the last complete checkpoint."
        ) from None


@contextmanager
def _swapped(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
