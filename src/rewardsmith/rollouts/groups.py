"""Turn problems into graded groups.

    runner = RolloutRunner(policy, recipe.signal, recipe.rules)
    for groups in runner.run(problems, group_size=8, context=recipe.context()):
        ...

Training, held-out evaluation, `eval` and `filter` differ only in the policy, and in what they do with the groups.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import groupby
from typing import Protocol

from rewardsmith.environments.options import Rules
from rewardsmith.episodes import Episode, Problem
from rewardsmith.generation.policy import Policy
from rewardsmith.rewards.concurrency import Regroup
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.signal import Signal
from rewardsmith.rollouts.early_grading import EarlyGrader, Grades
from rewardsmith.rollouts.loop import Assignment, OnEnd, play
from rewardsmith.rollouts.open_episode import closing_objects
from rewardsmith.rollouts.ranks import Ranks
from rewardsmith.rollouts.records import Group, Rollout

_LONGEST_GOLD = 1000


class StoredProblem(Protocol):
    def load(self) -> Problem:
        """Read the problem's row, which may be large."""


@dataclass(frozen=True)
class RolloutRunner:
    policy: Policy
    signal: Signal
    rules: Rules
    ranks: Ranks = field(default_factory=Ranks)
    sends_traces: bool = False
    """Whether a rank gets the traces of the other ranks' turns. They are large, and only training on one needs it."""

    def run(
        self, problems: Sequence[StoredProblem], group_size: int, context: Context, greedy: bool = False
    ) -> Iterator[list[Group]]:
        """Yield the groups as they finish. A rollout's `group` is the index of its problem.

        Every rank must call this with the same problems, and each gets all groups.
        """
        rows = cache(lambda index: _load(problems, index).row)
        with closing(EarlyGrader(self.signal, context, group_size)) as early:
            play_groups = partial(self._play, context=context, greedy=greedy, on_end=early.add)

            def graded(episodes: Sequence[Episode], regroup: Regroup | None = None) -> list[Rollout]:
                find_known = partial(early.finish, episodes, self.ranks, rows)
                rollouts = grade(episodes, self.signal, context, self.ranks, regroup, find_known)
                rows.cache_clear()
                early.resume()
                return rollouts

            if self.ranks.count == 1:
                assignments = ([(problem.load(), index)] * group_size for index, problem in enumerate(problems))
                for episodes in play_groups(assignments):
                    yield _in_groups(graded(episodes))
                return
            for local, count in self._slices(problems, group_size):
                straddles = len(local) % group_size != 0
                with self.ranks.playing():
                    (episodes,) = play_groups([local])
                    rollouts = graded(episodes, self.ranks.grade_in_whole_groups if straddles else None)
                yield _in_groups(self._gather(rollouts))[:count]

    def _slices(self, problems: Sequence[StoredProblem], group_size: int) -> Iterator[tuple[list[Assignment], int]]:
        """Yield this rank's slice of one batch after another, and the number of problems in that batch.

        The slices are equal, because sharded ranks generate in lockstep.
        """
        unit = self.ranks.groups_that_divide_evenly(group_size)
        fitting = self.policy.capacity * self.ranks.count // group_size
        groups_at_once = max(fitting // unit, 1) * unit
        for start in range(0, len(problems), groups_at_once):
            count = min(groups_at_once, len(problems) - start)
            # A short last batch is padded with groups that play the last problem again, and are then dropped.
            indices = range(start, start + math.ceil(count / unit) * unit)
            local = self.ranks.slice_of([index for index in indices for _ in range(group_size)])
            load = cache(partial(_load, problems))
            yield [(load(index), index) for index in local], count

    def _play(
        self, groups: Iterable[Sequence[Assignment]], context: Context, greedy: bool, on_end: OnEnd
    ) -> Iterator[list[Episode]]:
        finished = play(groups, self.policy, self.rules, greedy, on_end)
        while True:
            with context.timing("generation"):
                episodes = next(finished, None)
            if episodes is None:
                return
            yield episodes

    def _gather(self, local: list[Rollout]) -> list[Rollout]:
        """Join the rollouts of all ranks. The rows stay behind, since only grading reads them."""
        sent = []
        for rollout in local:
            episode = rollout.episode.to_send()
            sent.append(replace(rollout, episode=episode if self.sends_traces else episode.without_traces()))
        gathered = self.ranks.gather(sent)
        start = self.ranks.index * len(local)
        gathered[start : start + len(local)] = local
        return gathered


def grade(
    episodes: Sequence[Episode],
    signal: Signal,
    context: Context,
    ranks: Ranks,
    regroup: Regroup | None = None,
    find_known: Callable[[], Sequence[Grades]] = list,
) -> list[Rollout]:
    """Score episodes whose `group` is a number. `find_known` returns the grades that were begun ahead of time."""
    failures = [(episode.group, episode.failure) for episode in episodes if episode.fails_its_group]
    failed_groups = dict(ranks.gather(failures) if regroup else failures)
    if failed_groups:
        episodes = [
            replace(episode, failure=episode.failure or failed_groups.get(episode.group)) for episode in episodes
        ]
    with context.timing("grading"), ranks.grading(), closing_objects(episodes):
        scores = signal.score(episodes, context, regroup, find_known())
    problems = {episode.group: episode.problem for episode in episodes}
    golds = {group: _gold_of(problem, signal) for group, problem in problems.items()}
    rollouts = []
    for episode, score in zip(episodes, scores, strict=True):
        assert isinstance(episode.group, int)
        rollouts.append(Rollout(episode.without_object(), score, episode.group, gold=golds[episode.group]))
    return rollouts


def _load(problems: Sequence[StoredProblem], index: int) -> Problem:
    """An index past the end belongs to a group that pads the last batch, and gives the last problem."""
    return problems[min(index, len(problems) - 1)].load()


def _gold_of(problem: Problem, signal: Signal) -> str | None:
    """Return a right answer for the log, shortened: every rollout's line repeats it, and a program may be long."""
    answers = signal.right_answers(problem)
    if not answers:
        return None
    return answers[0] if len(answers[0]) <= _LONGEST_GOLD else f"{answers[0][:_LONGEST_GOLD]} [...]"


def in_order(batches: Iterable[list[Group]]) -> list[Group]:
    """Collect all that a run yields, in the order of its problems."""
    groups = [group for batch in batches for group in batch]
    return sorted(groups, key=lambda group: group[0].group)


def _in_groups(rollouts: Iterable[Rollout]) -> list[Group]:
    return [list(group) for _, group in groupby(rollouts, key=lambda rollout: rollout.group)]
