"""Grade with several rewards at once, where they wait for different resources."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from rewardsmith.episodes import Episode
from rewardsmith.rewards.base import Grade
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.entries import RewardEntry

Regroup = Callable[[list[Episode], Callable[[list[Episode]], list[Grade]]], list[Grade]]
"""Grades this rank's episodes with a function that, on whichever rank it runs, is given whole groups."""
Job = tuple[RewardEntry, list[Episode]]


def grade_concurrently(jobs: Sequence[Job], context: Context, regroup: Regroup | None) -> dict[str, list[Grade]]:
    """Return the grades under each reward's name. The rewards must not depend on each other."""
    queues: dict[Hashable, list[Job]] = {None: []}
    for entry, episodes in jobs:
        # Regrouping is a meeting of all ranks. Those must come in the same order on each, and so on one thread.
        meets_ranks = regroup and entry.needs_whole_groups
        has_a_thread = context.concurrent and episodes and not meets_ranks
        resource = entry.reward.resource if has_a_thread else None
        queues.setdefault(resource, []).append((entry, episodes))
    if sum(map(bool, queues.values())) < 2:
        return _grade_in_turn(jobs, context, regroup)

    on_this_thread = queues.pop(None)
    threads = ThreadPoolExecutor(len(queues))
    try:
        futures = [threads.submit(_grade_in_turn, queue, context, regroup) for queue in queues.values()]
        grades = _grade_in_turn(on_this_thread, context, regroup)
        for future in futures:
            grades |= future.result()
        return grades
    finally:
        threads.shutdown(wait=False)  # An interrupted run must not wait for a reward that hangs.


def _grade_in_turn(jobs: Sequence[Job], context: Context, regroup: Regroup | None) -> dict[str, list[Grade]]:
    grades = {}
    for entry, episodes in jobs:
        with context.timing(f"rewards/{entry.name}"):
            if regroup and entry.needs_whole_groups:
                grades[entry.name] = regroup(episodes, partial(entry.grade, context=context))
            else:
                grades[entry.name] = entry.grade(episodes, context)
    return grades
