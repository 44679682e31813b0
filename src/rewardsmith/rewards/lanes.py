"""Run rewards that do not depend on each other side by side, and time them."""

import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor

from rewardsmith.rewards.base import Context, Grade, Sample
from rewardsmith.rewards.terms import Term

Regroup = Callable[[list[Sample], Callable[[list[Sample]], list[Grade]]], list[Grade]]
"""Grades this rank's samples with a function that, on whichever rank it runs, is given whole groups."""
Job = tuple[Term, list[Sample]]


def grade_together(jobs: Sequence[Job], context: Context, regroup: Regroup | None) -> dict[str, list[Grade]]:
    def grade(term: Term, samples: list[Sample]) -> list[Grade]:
        def directly(some: list[Sample]) -> list[Grade]:
            return term.grade(some, context)

        started = time.perf_counter()
        grades = regroup(samples, directly) if regroup and term.reward.needs_whole_groups else directly(samples)
        if context.log_metric:
            context.log_metric(f"seconds/rewards/{term.name}", time.perf_counter() - started)
        return grades

    def in_turn(lane: Sequence[Job]) -> dict[str, list[Grade]]:
        return {term.name: grade(term, samples) for term, samples in lane}

    lanes: dict[Hashable, list[Job]] = {None: []}
    for term, samples in jobs:
        # Regrouping is a meeting of all ranks, and those must come in the same order on each.
        stays = not (context.side_by_side and samples) or (regroup and term.reward.needs_whole_groups)
        lanes.setdefault(None if stays else term.reward.lane, []).append((term, samples))
    if sum(map(bool, lanes.values())) < 2:
        return in_turn(jobs)
    threads = ThreadPoolExecutor(len(lanes) - 1)
    try:
        futures = [threads.submit(in_turn, lane) for name, lane in lanes.items() if name is not None]
        graded = in_turn(lanes[None])
        return graded | {name: grades for future in futures for name, grades in future.result().items()}
    finally:
        threads.shutdown(wait=False)  # An interrupted run must not wait for a lane that hangs.
