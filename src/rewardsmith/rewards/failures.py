"""Decide whose fault it is when a function gives a completion no score.

An ungraded completion has an advantage of 0, which beats a wrong answer. So a completion that makes the function fail
is wrong, and only an outage or a row that the function cannot grade leaves one ungraded.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice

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
    retrier = Retrier(reward, context)
    grades = retrier.grade(episodes)
    if not any(grade.failure for grade in grades):
        return grades
    evidence, settled = _Evidence(retrier, episodes, grades), list(grades)
    for indices in indices_by_group(episodes).values():
        if all(grades[index].failure == "no score" for index in indices):
            # If it would score the gold, every completion is wrong, and accuracy must not leave them out.
            applies = decides_accuracy and evidence.grades_gold(indices)
            if not applies:
                for index in indices:
                    settled[index] = replace(NOT_APPLICABLE, extras=grades[index].extras)
                continue
        scores = [0.0, *(score for index in indices if (score := grades[index].score) is not None)]
        worst = max(scores) if lower_is_better else min(scores)
        for row in evidence.rows_among(indices):
            failed = [index for index in row if grades[index].failure not in (None, "outage")]
            if failed and evidence.row_can_be_graded(row):
                for index in failed:
                    settled[index] = replace(grades[index], score=worst)
            elif failed:
                # Those that it did score go too, or a completion would gain by being among the others.
                for index in row:
                    settled[index] = grades[index if index in failed else failed[0]]
    return settled


@dataclass(frozen=True)
class _Evidence:
    """What other completions show about a row. A row is given as the indices of its episodes."""

    retrier: Retrier
    episodes: Sequence[Episode]
    grades: Sequence[Grade]

    def rows_among(self, group: Sequence[int]) -> list[list[int]]:
        """A group has one row, except in a file without prompts, where all are one group."""
        rows: dict[Hashable, list[int]] = {}
        for index in group:
            rows.setdefault(tuple(self._golds(index)), []).append(index)
        return list(rows.values())

    def grades_gold(self, row: Sequence[int]) -> bool:
        return any(grade.score is not None for grade in self._try_answers(self._golds(row[0]), row))

    def row_can_be_graded(self, row: Sequence[int]) -> bool:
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
        borrowed = [self.episodes[index].completion.text for index in self._graded[:1]]
        others = [self._try_text(text, row) for text in borrowed]
        return any(grade.score is not None for grade in chain(others, self._try_answers(["7"], row)))

    @cached_property
    def _reads_our_forms(self) -> bool:
        """Whether the function grades the gold of another row, as we write it. One row of each gold is tried."""
        by_gold = {tuple(self._golds(index)): index for index in self._graded}
        return any(self.grades_gold([index]) for index in islice(by_gold.values(), _ROWS_TRIED))

    @cached_property
    def _graded(self) -> list[int]:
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
        """There is no tokenizer here, so the text borrows the token ids of a completion that was graded."""
        episode, lender = self.episodes[row[0]], self.episodes[[*self._graded[:1], row[0]][0]]
        group_size = len(self._groups[episode.group])
        return self.retrier.try_turn(Turn(text, token_ids=lender.token_ids), episode, group_size)
