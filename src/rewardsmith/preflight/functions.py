"""Try a user's function on rows: on their right answers, and on a few arbitrary completions."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from rewardsmith.data.problems import ProblemRef
from rewardsmith.episodes import Episode, Problem
from rewardsmith.preflight.findings import Findings
from rewardsmith.probes.answer_formats import asked_formats
from rewardsmith.probes.prober import Prober
from rewardsmith.rewards.base import NOT_APPLICABLE, Grade
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.wording import examples, pluralize

_FIRST_ROWS = 4
_ROWS_AT_ONCE = 16
_MOST_ROWS = 1000
_QUICK_S = 0.25
"""A function that takes longer on the first rows may cost money for each call, and is tried on no more."""
_LONGEST_S = 2.0


@dataclass(frozen=True)
class _TriedRow:
    problem: Problem
    right: list[Grade]
    """The grades of its right answers, in each form that is asked for."""
    graded: list[tuple[Episode, Grade]]

    def fault(self, rewarded_forms: set[int]) -> str | None:
        """Return why the function cannot grade the row. `rewarded_forms` are the formats in which golds score."""
        for _, grade in self.graded:
            if grade.failure and grade.score is None:
                return grade.why
        errors = (grade for form, grade in enumerate(self.right) if form in rewarded_forms and grade.failure == "error")
        return None if self.rewarded_forms else next((grade.why for grade in errors), None)

    @property
    def rewarded_forms(self) -> set[int]:
        return {form for form, grade in enumerate(self.right) if (grade.score or 0) > 0}


def try_function(
    prober: Prober, entry: RewardEntry, problems: Sequence[ProblemRef], where: str, findings: Findings
) -> None:
    """Report on how many rows the function was tried, and where it failed."""
    started = time.monotonic()
    rows = _try_rows(prober, entry, problems[:_FIRST_ROWS])
    if time.monotonic() - started < _QUICK_S:
        while len(rows) < min(len(problems), _MOST_ROWS) and time.monotonic() - started < _LONGEST_S:
            rows += _try_rows(prober, entry, problems[len(rows) : len(rows) + _ROWS_AT_ONCE])

    findings.facts.append(f"{entry.name}: tried on {len(rows):,} of its {pluralize(len(problems), 'row')}.")
    _report_failures(entry, rows, where, findings)
    if entry.role == "correctness":
        _report_failing_golds(entry, rows, where, findings)


def _try_rows(prober: Prober, entry: RewardEntry, references: Sequence[ProblemRef]) -> list[_TriedRow]:
    problems = [reference.load() for reference in references]
    by_row = [_episodes_for(prober, problem) for problem in problems]
    grades = iter(prober.grade(entry, [episode for right, arbitrary in by_row for episode in right + arbitrary]))
    rows = []
    for problem, (right, arbitrary) in zip(problems, by_row, strict=True):
        graded = [(episode, next(grades)) for episode in right + arbitrary]
        rows.append(_TriedRow(problem, [grade for _, grade in graded[: len(right)]], graded))
    return rows


def _episodes_for(prober: Prober, problem: Problem) -> tuple[list[Episode], list[Episode]]:
    """Return a row's right answers, and some arbitrary completions."""
    formats = asked_formats(problem.prompt, prober.entries_for(problem), prober.recipe.settings.layout)
    right = [
        answer_format.plainly(answer)
        for answer in prober.recipe.signal.right_answers(problem)
        for answer_format in formats
    ]
    arbitrary = ("", "7", "I think that the answer is 12.", formats[0].in_layout("Let me see.", "3"))
    return [prober.episode(problem, text) for text in right], [prober.episode(problem, text) for text in arbitrary]


def _report_failures(entry: RewardEntry, rows: Sequence[_TriedRow], where: str, findings: Findings) -> None:
    """Report the most serious way in which a function failed to give a score, if it did."""
    graded = [pair for row in rows for pair in row.graded]
    grades = [grade for _, grade in graded]
    failures = [(episode, grade) for episode, grade in graded if grade.failure]
    rewarded_forms = {form for row in rows for form in row.rewarded_forms}
    faulty = [f"{row.problem.place}: {why}" for row in rows if (why := row.fault(rewarded_forms))]
    if all(grade.failure in ("error", "outage", "time-out") for grade in grades):
        findings.add(f"{where}: it fails on every completion that was tried: {grades[0].why}. Fix the function.")
    elif all(grade.score is None for grade in grades):
        findings.warn(f"{where}: it grades no completion that was tried: {grades[0].why}. Have it return numbers.")
    elif faulty:
        findings.warn(
            f"{where}: it cannot grade {len(faulty):,} of the {pluralize(len(rows), 'row')} tried. Such a row teaches "
            f"nothing. Fix the rows, or the function.{examples(faulty)}"
        )
    elif failures:
        episode, grade = failures[0]
        findings.facts.append(
            f"{entry.name}: on the completion {episode.completion.text!r:.60}, {grade.why}. Such a completion gets its "
            "group's worst score."
        )


def _report_failing_golds(entry: RewardEntry, rows: Sequence[_TriedRow], where: str, findings: Findings) -> None:
    applicable = [row for row in rows if any(grade != NOT_APPLICABLE for grade in row.right)]
    failing = [row for row in applicable if not any(map(entry.passes, row.right))]
    if failing:
        findings.warn(
            f"{where}: on {len(failing)} of the {pluralize(len(rows), 'row')} tried, the right answer does not get "
            "full marks, either alone or in the format that the prompt asks for. Check the function, and the "
            "reward's full_marks and gold_column."
        )
