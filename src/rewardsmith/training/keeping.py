"""What both trainers do for a run folder: log the rollouts, and save checkpoints that are known to be whole."""

import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any

from safetensors import SafetensorError

from rewardsmith.answers.completion import Messages
from rewardsmith.errors import InputError
from rewardsmith.runs.checkpoints import remove_oldest, seal
from rewardsmith.runs.folder import RunFolder
from rewardsmith.training.grader import Grader, Rollout
from rewardsmith.training.privacy import DiscreetTrainer
from rewardsmith.training.weights import check_weights


class RunKeeper(DiscreetTrainer):
    """To be listed before one of TRL's trainers among a class's bases."""

    def __init__(self, grader: Grader, folder: RunFolder, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.grader, self.folder = grader, folder
        # transformers would delete the older checkpoints before every rank has finished the new one, and in the end
        # the last one, from which a longer run goes on.
        self._checkpoints_kept, self.args.save_total_limit = self.args.save_total_limit or 0, None
        self._next_group: tuple[int, int] = (0, 0)
        self._groups: list[list[Rollout]] = []

    @property
    def completions_at_once(self) -> int:
        """How many one rank can generate together."""
        raise NotImplementedError

    def generate_ids(self, prompts: Sequence[str | Messages], repeats: int, greedy: bool) -> list[list[int]]:
        """Complete each prompt once, by the path that training uses. Prompts come in runs of `repeats`."""
        raise NotImplementedError

    def take_groups(self) -> list[list[Rollout]]:
        """The training groups of all ranks, since the last call. Every rank must call this."""
        groups, self._groups = self._groups, []
        return groups

    def keep_rollouts(self, step: int, rollouts: Sequence[Rollout], advantages: Sequence[float]) -> None:
        """Whole groups. Those beyond the advantages were discarded."""
        size = self.args.num_generations
        self._groups += [list(rollouts[start : start + size]) for start in range(0, len(rollouts), size)]
        # One step may generate several batches, and its groups are numbered through.
        first_group = self._next_group[1] if self._next_group[0] == step else 0
        self._next_group = (step, first_group + len(rollouts) // size)
        if not self.is_world_process_zero():
            return
        # Only a user's function can read the ids, and a replay must give them to it again.
        keeps_ids, records = any(term.reward.is_users_code for term in self.grader.signal.terms.values()), []
        for position, (rollout, advantage) in enumerate(zip_longest(rollouts, advantages)):
            problem = self.grader.problems[rollout.problem]
            place = {"step": step, "group": first_group + position // size, "row_id": problem.id}
            output = {"completion": rollout.completion, "finished": rollout.finished, "tokens": len(rollout.token_ids)}
            output |= {"opened": True} if rollout.opened else {}
            output |= {"completion_ids": list(rollout.token_ids)} if keeps_ids else {}
            about = {"task": problem.task, "prompt": problem.prompt}
            use = {"advantage": 0.0, "discarded": True} if advantage is None else {"advantage": advantage}
            records.append(place | about | output | rollout.result.as_record() | use)
        self.folder.log_rollouts(step, records)

    def mean_since_log(self, metric: str) -> float | None:
        values = [value for value in self._metrics["train"].get(metric, ()) if not math.isnan(value)]
        return fmean(values) if values else None

    def save_now(self) -> None:
        """Every rank must call this."""
        self._save_checkpoint(self.model_wrapped, None)

    def create_model_card(self, *arguments: Any, **options: Any) -> None:
        # TRL writes it anew at every save, over any notes that the user has added.
        if not (self.folder.path / "README.md").exists():
            super().create_model_card(*arguments, **options)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        check_weights(self.model, self.state.global_step)
        name = f"checkpoint-{self.state.global_step}"
        with saving(name, self.folder.path):
            super()._save_checkpoint(model, trial)
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            with saving(name, self.folder.path):
                seal(Path(self.args.output_dir, name))
            if self._checkpoints_kept > 0:
                remove_oldest(self.folder.path, self._checkpoints_kept, self.state.best_model_checkpoint)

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
