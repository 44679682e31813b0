"""The reward function of our own trainer: the signal, applied to problems that stay out of TRL's batches."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object

from rewardsmith.data.problems import Problem
from rewardsmith.rewards.base import Context, Grade, Sample
from rewardsmith.rewards.function import Reader, log_columns
from rewardsmith.rewards.metrics import Scaling, UngradedTally, batch_metrics
from rewardsmith.rewards.signal import Result, Signal
from rewardsmith.training.modes import loading_whole_models
from rewardsmith.training.ranks import failing_together, gather


@dataclass(frozen=True)
class Rollout:
    problem: int
    completion: str
    finished: bool
    opened: bool
    """Whether its first `<think>` came from the prompt."""
    token_ids: Sequence[int]
    result: Result
    extras: dict[str, Any]
    """Cells that a user's function adds to TRL's table of completions."""


@dataclass
class Grader:
    signal: Signal
    reader: Reader
    problems: Sequence[Problem]
    """TRL's data set holds only each prompt and its index in this list, so no gold is retyped or printed."""
    scaling: Scaling
    side_by_side: bool
    group_size: int
    tally: UngradedTally = field(default_factory=UngradedTally)
    rollouts: list[Rollout] = field(default_factory=list)
    """The latest batch, from all ranks."""
    discarded: list[Rollout] | None = None
    """Set by dynamic sampling, which has then graded and chosen `rollouts` before TRL asks."""
    results: list[Result] = field(default_factory=list)
    """This rank's slice of the latest batch."""

    __name__ = "signal"

    def __call__(
        self,
        problem: Sequence[int],
        completion_ids: Sequence[Sequence[int]],
        trainer_state: Any,
        log_metric: Callable[[str, float], None],
        log_extra: Callable[[str, list[Any]], None],
        **unused: Any,
    ) -> list[float | None]:
        if self.discarded is None:
            self.rollouts = self.grade_everywhere(problem, completion_ids, trainer_state, log_metric)
        # The figures cover all that was generated: the chosen groups alone would always be about half right.
        everyones = [rollout.result for rollout in self.rollouts + (self.discarded or [])]
        groups = [position // self.group_size for position in range(len(everyones))]
        for name, value in batch_metrics(
            self.signal, everyones, groups, trainer_state.global_step, self.scaling
        ).items():
            log_metric(name, value)
        self.tally.add(everyones)
        mine = self.rollouts[PartialState().process_index * len(problem) :][: len(problem)]
        self.results = [rollout.result for rollout in mine]
        log_columns(log_extra, [rollout.extras for rollout in mine], self.results)
        return [result.reward for result in self.results]

    def grade_everywhere(
        self,
        problems: Sequence[int],
        completion_ids: Sequence[Sequence[int]],
        trainer_state: Any,
        log_metric: Callable[[str, float], None],
    ) -> list[Rollout]:
        """Grade this rank's slice of a batch, and return the whole batch."""
        started = time.perf_counter()
        context = self.context(step=trainer_state.global_step, trainer_state=trainer_state, log_metric=log_metric)
        samples, results = self.grade(problems, completion_ids, self.group_size, context)
        everyones: list[Rollout] = gather_object(
            [
                Rollout(index, each.completion.text, each.completion.finished, _opened(each), ids, result, each.extras)
                for index, each, ids, result in zip(problems, samples, completion_ids, results, strict=True)
            ]
        )
        log_metric("seconds/grading", time.perf_counter() - started)
        return everyones

    def context(self, **details: Any) -> Context:
        return self.reader.context(side_by_side=self.side_by_side, **details)

    def grade(
        self, problems: Sequence[int], completion_ids: Sequence[Sequence[int]], group_size: int, context: Context
    ) -> tuple[list[Sample], list[Result]]:
        """Grade this rank's slice of a batch. Every rank must call this, with slices of equal length."""
        rows = {index: self.problems[index].row() for index in set(problems)}
        first = PartialState().process_index * len(problems)
        samples = []
        for position, (index, ids) in enumerate(zip(problems, completion_ids, strict=True), start=first):
            prompt = self.problems[index].prompt
            # The reader decodes the ids. The empty output only says whether it should become text or messages.
            samples.append(self.reader.sample(prompt[:0], prompt, ids, rows[index], position // group_size))
        straddles = len(problems) % group_size != 0
        with failing_together(), loading_whole_models():
            results = self.signal.score(samples, context, _in_whole_groups if straddles else None)
        return samples, results


def _opened(sample: Sample) -> bool:
    return sample.completion.text != (sample.output if isinstance(sample.output, str) else sample.output[0]["content"])


def _in_whole_groups(samples: list[Sample], grade: Callable[[list[Sample]], list[Grade]]) -> list[Grade]:
    """Each group is graded by the first rank that has a part of it. Rows stay behind: that rank has the same one."""
    rank, rows = PartialState().process_index, {sample.group: sample.row for sample in samples}
    sent = gather([(rank, place, replace(sample, row={})) for place, sample in enumerate(samples)])
    owners = {sample.group: sender for sender, _, sample in reversed(sent)}
    owned = {
        (sender, place): replace(each, row=rows[each.group])
        for sender, place, each in sent
        if owners[each.group] == rank
    }
    grades = grade(list(owned.values()))
    returned = dict(gather([(key, (given, owned[key].extras)) for key, given in zip(owned, grades, strict=True)]))
    for place, sample in enumerate(samples):
        sample.extras.update(returned[rank, place][1])
    return [returned[rank, place][0] for place in range(len(samples))]
