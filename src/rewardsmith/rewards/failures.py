"""Decide whose fault it is when a function gives a completion no score.

An ungraded completion has an advantage of 0, which beats a wrong answer. So a completion that makes the function fail
is wrong, and only an outage or a row that the function cannot grade leaves one ungraded.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from rewardsmith.episodes import Episode, Turn
from rewardsmith.rewards.base import NOT_APPLICABLE, Grade, Reward, indices_by_group
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.retries import Retrier

_USUAL_FORMS = ("{}", "<think>\nHm.\n</think>\n<answer>{}</answer>", "\\boxed{{{}}}", "#### {}", "The answer is {}")
"""A function may accept an answer in one form alone."""
_ROWS_TRIED = 3


def grade_and_settle(
    reward: Reward, episodes: Sequence[Episode], context: Context, decides_accuracy: bool, lower_is_better: bool
) -> list[Grade]:
    """Return a grade for each episode. One that keeps its `failure` and has a score was the completion's doing."""
    if reward.traits.blames_the_completion:
        return _settle_missing_verdicts(reward, episodes, reward.grade(episodes, context), lower_is_better)

    retrier = Retrier(reward, context)
    grades = retrier.grade(episodes)
    if not any(grade.failure for grade in grades):
        return grades

    if reward.traits.judging:
        return _settle_missing_verdicts(reward, episodes, grades, lower_is_better)

    evidence = _Evidence(retrier, episodes, grades)
    settled = dict(enumerate(grades))
    for group in indices_by_group(episodes).values():
        settled |= _settle_group(group, evidence, decides_accuracy, lower_is_better)
    return list(settled.values())


def _settle_missing_verdicts(
    reward: Reward, episodes: Sequence[Episode], grades: Sequence[Grade], lower_is_better: bool
) -> list[Grade]:
    """Give each failed grade its group's worst score. Under a negative weight, that is at least full marks."""
    settled = list(grades)
    for group in indices_by_group(episodes).values():
        worst = _worst_score([grades[index] for index in group], lower_is_better)
        if lower_is_better:
            worst = max(worst, reward.traits.full_marks)
        for index in group:
            if grades[index].failure:
                settled[index] = replace(grades[index], score=worst)
    return settled


def _settle_group(
    group: Sequence[int], evidence: "_Evidence", decides_accuracy: bool, lower_is_better: bool
) -> dict[int, Grade]:
    """Return the grades of one group that change, by the index of their episode."""
    grades = evidence.grades
    if all(grades[index].failure == "no score" for index in group):
        # If the function would score the gold, every completion is wrong, and accuracy must not leave them out.
        applies = decides_accuracy and evidence.grades_gold(group)
        if not applies:
            return {index: replace(NOT_APPLICABLE, extras=grades[index].extras) for index in group}

    worst = _worst_score([grades[index] for index in group], lower_is_better)
    changed: dict[int, Grade] = {}
    for row in evidence.rows_among(group):
        failed = [index for index in row if grades[index].failure not in (None, "outage")]
        if not failed:
            continue
        if evidence.row_can_be_graded(row):
            changed |= {index: replace(grades[index], score=worst) for index in failed}
        else:
            # Those that it did score become ungraded too, or a completion would gain by being among the others.
            changed |= {index: grades[failed[0]] for index in row if index not in failed}
    return changed


def _worst_score(grades: Sequence[Grade], lower_is_better: bool) -> float:
    """Return the worst score among the grades, or 0 if that is worse."""
    scores = [0.0] + [grade.score for grade in grades if grade.score is not None]
    return max(scores) if lower_is_better else min(scores)


@dataclass(frozen=True)
class _Evidence:
    """What other completions show about a row. A row is given as the indices of its episodes."""

    retrier: Retrier
    episodes: Sequence[Episode]
    grades: Sequence[Grade]

    def rows_among(self, group: Sequence[int]) -> list[list[int]]:
        """Split a group by its rows. It has only one, except in a file without prompts, where all are one group."""
        rows: dict[Hashable, list[int]] = {}
        for index in group:
            rows.setdefault(tuple(self._golds(index)), []).append(index)
        return list(rows.values())

    def grades_gold(self, row: Sequence[int]) -> bool:
        """Whether the function gives a score to the row's gold, in one of the usual forms."""
        return any(grade.score is not None for grade in self._try_answers(self._golds(row[0]), row))

    def row_can_be_graded(self, row: Sequence[int]) -> bool:
        """Whether the function can score some answer to this row. If so, a failure is the completion's doing."""
        golds = self._golds(row[0])
        for grade in self._try_answers(golds, row):
            if grade.score is not None:
                return True
            if grade.failure in ("outage", "time-out"):
                return False
        if golds and self._reads_our_forms:
            return False
        # The row has no gold, or the function wants it in a form that we do not know.
        if any(self.grades[index].score is not None for index in row):
            return True
        if self._graded:
            graded_elsewhere = self.episodes[self._graded[0]].completion.text
            if self._try_text(graded_elsewhere, row).score is not None:
                return True
        return any(grade.score is not None for grade in self._try_answers(["7"], row))

    @cached_property
    def _reads_our_forms(self) -> bool:
        """Whether the function grades the gold of another row, as we write it. One row of each gold is tried."""
        by_gold = {tuple(self._golds(index)): index for index in self._graded}
        return any(self.grades_gold([index]) for index in islice(by_gold.values(), _ROWS_TRIED))

    @cached_property
    def _graded(self) -> list[int]:
        """The indices of the episodes that have a score."""
        return [index for index, grade in enumerate(self.grades) if grade.score is not None]

    @cached_property
    def _groups(self) -> dict[Hashable, list[int]]:
        return indices_by_group(self.episodes)

    def _golds(self, index: int) -> list[str]:
        return self.retrier.reward.right_answers(self.episodes[index].row)

    def _try_answers(self, answers: Sequence[str], row: Sequence[int]) -> Iterator[Grade]:
        for answer in answers:
            for form in _USUAL_FORMS:
                yield self._try_text(form.format(answer), row)

    def _try_text(self, text: str, row: Sequence[int]) -> Grade:
        """Grade a text of ours on the row. With no tokenizer here, it borrows the token ids of a graded completion."""
        episode = self.episodes[row[0]]
        lender = self.episodes[self._graded[0]] if self._graded else episode
        group_size = len(self._groups[episode.group])
        return self.retrier.try_turn(Turn(text, token_ids=lender.token_ids), episode, group_size)
