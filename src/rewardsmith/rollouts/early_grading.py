"""Start on the slow rewards while the policy is still generating, and share what is left among the ranks.

    with closing(EarlyGrader(signal, context, group_size)) as grader:
        ...                                   # `grader.add(episode, position)` as each one ends
        known = grader.finish(episodes, ranks, row_of)
        scores = signal.score(episodes, context, known=known)

It only finds grades ahead of time. Whatever it leaves out, the signal grades as usual.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any

from rewardsmith.background import in_background
from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import NOT_APPLICABLE, Grade
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.signal import Signal
from rewardsmith.rollouts.ranks import Ranks

Grades = dict[str, Grade]
RowOf = Callable[[Hashable], Mapping[str, Any]]
"""Gives the row of a group that another rank has played."""


class EarlyGrader:
    """One thread grades all the episodes that are waiting, and then those that have ended meanwhile.

    Episodes hold lists and rows, so they are told apart by their `id`.
    """

    def __init__(self, signal: Signal, context: Context, group_size: int) -> None:
        self.signal = signal.for_early_grading()
        self.context = context
        rewards = [entry.reward for entry in self.signal.entries.values()]
        self._is_on = bool(rewards) and context.concurrent
        self._needs_whole_groups = not all(reward.grades_alone for reward in rewards)
        self._is_reentrant = all(reward.is_reentrant for reward in rewards if reward.is_slow)
        self._episodes_per_unit = group_size if self._needs_whole_groups else 1
        self._lock = threading.Lock()
        self._incomplete: dict[Hashable, dict[int, Episode]] = defaultdict(dict)
        """For each group, the ended episodes that wait for the rest of it, by their position."""
        self._waiting: dict[int, Episode] = {}
        """The episodes that the next call will grade."""
        self._started: dict[int, tuple[Future[list[Grades]], int]] = {}
        """For each episode, the call that grades it, and its place in that call."""
        self._running: Future[list[Grades]] | None = None
        self._is_paused = False

    def add(self, episode: Episode, position: int) -> None:
        """Take an episode that has ended, from any thread. `position` orders it within its group."""
        if not self._is_on:
            return
        with self._lock:
            members = self._incomplete[episode.group]
            members[position] = episode
            if len(members) == self._episodes_per_unit:
                del self._incomplete[episode.group]
                self._waiting |= {id(members[place]): members[place] for place in sorted(members)}
        self._start_a_call()

    def finish(self, episodes: Sequence[Episode], ranks: Ranks, row_of: RowOf) -> list[Grades]:
        """Return the grades of these episodes. Every rank must call this. No new call starts until `resume`."""
        if not self._is_on:
            return []
        with self._lock:
            self._is_paused = True
            running = self._running
            left = [episode for episode in episodes if self._waiting.pop(id(episode), None)]
            for episode in episodes:
                self._incomplete.pop(episode.group, None)
        if running and not self._is_reentrant:
            wait([running])

        found = dict(zip(map(id, left), self._grade_evenly(left, ranks, row_of), strict=True))
        if running:
            wait([running])
        for episode in episodes:
            if id(episode) in self._started:
                call, place = self._started.pop(id(episode))
                found[id(episode)] = call.result()[place]
        return self._without_failed_groups(episodes, [found.get(id(episode), {}) for episode in episodes], ranks)

    def resume(self) -> None:
        """Start grading in the background again, after `finish`."""
        self._is_paused = False
        self._start_a_call()

    def close(self) -> None:
        """Start no further call. One that is running is not waited for."""
        self._is_paused = True

    def _start_a_call(self) -> None:
        with self._lock:
            if self._is_paused or not self._waiting or (self._running and not self._running.done()):
                return
            episodes = list(self._waiting.values())
            self._waiting = {}
            self._running = call = in_background(lambda: self.signal.grades(episodes, self.context))
            self._started |= {id(episode): (call, place) for place, episode in enumerate(episodes)}
        call.add_done_callback(lambda _: self._start_a_call())

    def _grade_evenly(self, episodes: Sequence[Episode], ranks: Ranks, row_of: RowOf) -> list[Grades]:
        """Share the episodes among the ranks round-robin, since a slow prompt is slow in all its episodes."""
        if ranks.count == 1 or self._needs_whole_groups or self.signal.reads_environment:
            return self.signal.grades(episodes, self.context)
        sent = ranks.gather([(ranks.index, episode.to_send().without_traces()) for episode in episodes])
        share = [episode.with_row(row_of(episode.group)) for _, episode in sent[ranks.index :: ranks.count]]
        shares = ranks.gather([self.signal.grades(share, self.context)])
        local_places = [place for place, (sender, _) in enumerate(sent) if sender == ranks.index]
        return [shares[place % ranks.count][place // ranks.count] for place in local_places]

    def _without_failed_groups(
        self, episodes: Sequence[Episode], known: Sequence[Grades], ranks: Ranks
    ) -> list[Grades]:
        """Drop a reward's grades for each group in which it failed or gave no score, so that it grades the group again.

        The score of such a completion depends on the rest of its group. The rewards that require this one lose their
        grades too, since their gate may be open the second time.
        """
        failed = []
        for episode, grades in zip(episodes, known, strict=True):
            for name, grade in grades.items():
                if grade.failure or grade == NOT_APPLICABLE:
                    failed.append((episode.group, name))
        dropped = set(ranks.gather(failed))

        def is_kept(group: Hashable, name: str) -> bool:
            gate = self.signal.entries[name].options.requires
            return (group, name) not in dropped and (gate is None or is_kept(group, gate))

        return [
            {name: grade for name, grade in grades.items() if is_kept(episode.group, name)}
            for episode, grades in zip(episodes, known, strict=True)
        ]
