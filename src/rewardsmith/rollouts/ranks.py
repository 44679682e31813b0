"""Gather and slice a batch across processes. This base class is a lone process; training has a subclass for many."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import Grade

T = TypeVar("T")


class Ranks:
    index = 0
    count = 1

    def gather(self, items: Sequence[T]) -> list[T]:
        """Join the items of all ranks, in the ranks' order."""
        return list(items)

    def playing(self) -> AbstractContextManager[object]:
        """Return the context in which episodes are played, while tools and slow rewards run on other threads."""
        return nullcontext()

    def grading(self) -> AbstractContextManager[object]:
        """Return the context in which the rewards run."""
        return nullcontext()

    def slice_of(self, items: Sequence[T]) -> Sequence[T]:
        """Return this rank's equal part of a batch."""
        size = len(items) // self.count
        return items[self.index * size : (self.index + 1) * size]

    def groups_that_divide_evenly(self, group_size: int) -> int:
        """Return the fewest groups whose episodes give each rank as many."""
        return self.count // math.gcd(self.count, group_size)

    def grade_in_whole_groups(
        self, episodes: list[Episode], grade: Callable[[list[Episode]], list[Grade]]
    ) -> list[Grade]:
        """Grade this rank's episodes, where a group may straddle ranks. The first rank with a part of one grades it."""
        # Rows stay behind: the rank that grades a group has the same row.
        rows = {episode.group: episode.row for episode in episodes}
        sent = self.gather([(self.index, episode.to_send()) for episode in episodes])
        graders = {episode.group: sender for sender, episode in reversed(sent)}
        assigned = [episode for _, episode in sent if graders[episode.group] == self.index]
        # Groups are contiguous, so the grades come back in the order in which the episodes were sent.
        grades = self.gather(grade([episode.with_row(rows[episode.group]) for episode in assigned]))
        return [given for given, (sender, _) in zip(grades, sent, strict=True) if sender == self.index]
