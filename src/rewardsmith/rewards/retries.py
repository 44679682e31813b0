"""When a reward function fails on a batch, call it by group and then by completion, to isolate the cause."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import cycle, islice

from rewardsmith.episodes import Episode, Turn
from rewardsmith.errors import InputError
from rewardsmith.rewards.base import Grade, Reward, indices_by_group
from rewardsmith.rewards.context import Context

log = logging.getLogger(__name__)

BACKOFF_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.0, 1.0, 1.0, 2.0, 2.0)
_TRIES_OF_A_DEAD_SERVICE = 5
_TRIES_UNDER_A_RATE_LIMIT = 3
_GROUPS_AT_ONCE = 16


@dataclass(frozen=True)
class Retrier:
    """Grades with one reward. When a call fails, it tries each group, and then each completion."""

    reward: Reward
    context: Context

    def grade(self, episodes: Sequence[Episode]) -> list[Grade]:
        """Return a grade for each episode. A failure in one of them stands for that completion alone."""
        grades = self.reward.grade(episodes, self.context)
        if not _call_failed(grades):
            return grades
        if grades[0].failure == "time-out":
            if self._hangs(episodes[0]) and self._hangs(episodes[-1]):
                return _as_outage(grades)
            log.warning("warning: %s, on %d completions. They are graded in parts.", grades[0].why, len(episodes))
        indices = list(indices_by_group(episodes).values())
        groups = [[episodes[index] for index in group] for group in indices]
        recovered = self._wait_out_an_outage(groups) if grades[0].failure == "outage" else {}
        regraded: dict[int, Grade] = {}
        for number, group in enumerate(groups):
            regraded.update(zip(indices[number], recovered.get(number) or self._grade_group(group), strict=True))
        return [regraded[index] for index in range(len(episodes))]

    def _wait_out_an_outage(self, groups: Sequence[Sequence[Episode]]) -> dict[int, list[Grade]]:
        """Try the groups again, all at once and with back-off. Return the grades of those that succeed, by number.

        A group that fails in another way, perhaps because it is now in a thread, is left for the main thread.
        """
        recovered: dict[int, list[Grade]] = {}
        pending = list(range(len(groups)))
        threads = ThreadPoolExecutor(_GROUPS_AT_ONCE)
        try:
            for attempt, pause_s in enumerate(BACKOFF_S):
                is_down = attempt >= _TRIES_OF_A_DEAD_SERVICE and not recovered
                if is_down or not pending:
                    break
                time.sleep(pause_s)
                calls = {number: threads.submit(self.reward.grade, groups[number], self.context) for number in pending}
                found = {number: call.result() for number, call in calls.items()}
                recovered |= {number: grades for number, grades in found.items() if not _call_failed(grades)}
                pending = [number for number, grades in found.items() if grades[0].failure == "outage"]
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        for number in pending:
            grades = self._under_a_rate_limit(groups[number], found[number])
            if _call_failed(grades):
                break
            recovered[number] = grades
        return recovered

    def _under_a_rate_limit(self, group: Sequence[Episode], grades: list[Grade]) -> list[Grade]:
        """Groups that are tried at once may use up a quota with none of them finished. So now they take turns."""
        for _ in range(_TRIES_UNDER_A_RATE_LIMIT):
            if not grades[0].wait_s:
                break
            time.sleep(grades[0].wait_s)
            grades = self.reward.grade(group, self.context)
        return grades

    def try_turn(self, turn: Turn, like: Episode, group_size: int) -> Grade:
        """Grade another completion on an episode's row. It leaves no trace in the logs."""
        return self._try_alone(like.with_turn(turn), group_size)

    def _grade_group(self, group: Sequence[Episode]) -> list[Grade]:
        grades = self.reward.grade(group, self.context)
        if not _call_failed(grades):
            return grades
        if grades[0].failure == "time-out" and self._hangs(group[0]):
            return _as_outage(grades)
        return self._grade_without_culprits(group, failure_of_group=grades[0])

    def _grade_without_culprits(self, group: Sequence[Episode], failure_of_group: Grade) -> list[Grade]:
        """Try each completion alone. Those that fail keep their failure, and the others are graded together."""
        grades = [self._try_alone(episode, len(group)) for episode in group]
        sound = [index for index, grade in enumerate(grades) if not _call_failed([grade])]
        if not sound:
            # It may fail on any completion that is alone, as one that divides by the group's spread does. So those
            # are to blame that fail as the group did.
            sound = [index for index, grade in enumerate(grades) if _kind_of(grade) != _kind_of(failure_of_group)]
        if not sound:
            return grades

        # A score may depend on the rest of the group, as a majority vote's does.
        together = self._grade_part([group[index] for index in sound], len(group), self.context)
        works_alone = not any(_call_failed([grades[index]]) for index in sound)
        if together[0].failure == "time-out" or (works_alone and _call_failed(together)):
            together = _as_outage(together)  # Each did well enough alone, so none is to blame.
        for index, grade in zip(sound, together, strict=True):
            grades[index] = grade
        return grades

    def _try_alone(self, episode: Episode, group_size: int) -> Grade:
        """A failure is tried twice, because one may be bad luck."""
        alone = [episode]
        silent = self.context.silent()
        (grade,) = self._grade_part(alone, group_size, silent)
        if _call_failed([grade]):
            (grade,) = self._grade_part(alone, group_size, silent)
        return grade

    def _grade_part(self, part: Sequence[Episode], group_size: int, context: Context) -> list[Grade]:
        """A function that counts on whole groups fails on a part of one. It then gets the part repeated."""
        try:
            grades = self.reward.grade(part, context)
            if len(part) >= group_size or grades[0].failure != "error":
                return grades
        except InputError:
            pass  # It returned too few scores. If a whole group does not cure that, the next call says so.
        repeated = list(islice(cycle(part), max(group_size, len(part))))
        return self.reward.grade(repeated, context)[: len(part)]

    def _hangs(self, episode: Episode) -> bool:
        """Whether even a short, harmless completion times out. Trying each one would then take hours."""
        harmless = episode.with_turn(Turn("7", token_ids=[0]))
        (grade,) = self._grade_part([harmless], 1, self.context.silent())
        return grade.failure in ("time-out", "outage")


def _call_failed(grades: Sequence[Grade]) -> bool:
    """A call that fails as a whole gives every grade the same failure, so the first one tells."""
    return grades[0].failure in ("error", "outage", "time-out")


def _kind_of(grade: Grade) -> str:
    """Return a failure's reason, up to the exception's class."""
    return grade.why.partition(":")[0]


def _as_outage(grades: Sequence[Grade]) -> list[Grade]:
    return [replace(grade, failure="outage") for grade in grades]
