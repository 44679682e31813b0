"""Grade the honest completions and the cheats, on sampled rows of one task."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rewardsmith.answers.code import fenced
from rewardsmith.checks.cheats import PLAIN, Answers, Probe, cheats, honest_probes
from rewardsmith.checks.golds import meaning
from rewardsmith.checks.misses import near_misses
from rewardsmith.checks.probes import Prober
from rewardsmith.checks.screen import screen
from rewardsmith.checks.shortcuts import commonest_output, program_answers
from rewardsmith.checks.styles import Style, asked_styles, prompt_text, usual_styles
from rewardsmith.data.problems import Problem
from rewardsmith.errors import InputError
from rewardsmith.programs.suites import Suite, language_of
from rewardsmith.rewards.base import NOT_APPLICABLE, Grade
from rewardsmith.rewards.programs import ProgramReward
from rewardsmith.rewards.terms import Term
from rewardsmith.synth.family import with_last_changed

_CANDIDATES_PER_ROW = 4
_SCREENING_S = 60.0

Grades = Mapping[str, Grade]
"""One completion's, by reward, before `requires` is applied."""


@dataclass(frozen=True)
class Attempt:
    """One row, with all that was tried on it."""

    problem: Problem
    style: Style
    probes: dict[str, Probe]
    grades: dict[str, Grades]
    is_assumed: bool
    """Whether the honest completions were given their correctness marks, for want of a reference solution."""


@dataclass(frozen=True)
class Trial:
    terms: list[Term]
    attempts: list[Attempt]
    ungradable: int
    """Sampled rows that were passed over, as training would."""
    constant: tuple[str, int, int] | None
    """The commonest gold, how many rows have it, and out of how many."""
    unasked: str | None
    """A form of the gold that passes where none that is asked for does."""

    @property
    def has_gold(self) -> bool:
        return PLAIN in self.attempts[0].probes


@dataclass
class _Row:
    problem: Problem
    cells: Mapping[str, Any]
    spellings: list[str]
    style: Style
    answers: Answers = field(default_factory=lambda: Answers(None, ("a", "b")))
    is_assumed: bool = False


def run_trial(prober: Prober, problems: Sequence[Problem], count: int) -> Trial:
    """`problems` are in random order. The first `count` that can be graded are tried, and the rest lend their golds."""
    terms, layout = prober.terms_for(problems[0]), prober.recipe.settings.layout
    chosen, ungradable = _gradable(prober, problems, count)
    rows = [_Row(each, cells := each.row(), prober.right_answers(each, cells), Style(layout)) for each in chosen]
    constant = None
    if runner := next((term.reward for term in terms if isinstance(term.reward, ProgramReward)), None):
        _add_programs(prober, runner, rows)
    elif any(row.spellings for row in rows):
        rows = [row for row in rows if row.spellings]
        golds = [found[0] for each in problems if (found := prober.right_answers(each, each.row()))]
        constant = _add_golds(rows, golds)
    elif fence := next((term.reward for term in terms if term.reward.type == "code_format"), None):
        for row in rows:
            language = language_of(row.cells, getattr(fence, "language", ""))
            row.answers = Answers(None, (fenced("a", language), fenced("b", language)))
    refused = _settle_styles(prober, terms, [row for row in rows if row.spellings])
    unasked = _unasked_form(prober, terms, refused[0]) if refused else None
    return Trial(terms, list(_attempts(prober, terms, rows)), ungradable, constant, unasked)


def _gradable(prober: Prober, problems: Sequence[Problem], count: int) -> tuple[list[Problem], int]:
    chosen: list[Problem] = []
    left_out: dict[str, str] = {}
    for start in range(0, min(len(problems), _CANDIDATES_PER_ROW * count), count):
        if len(chosen) < count:
            screening = screen(prober.recipe, some := problems[start : start + count], _SCREENING_S)
            chosen += [each for each in some if each.id in screening.seen and each.id not in screening.left_out]
            left_out |= screening.left_out
    if not chosen:
        raise InputError(
            f"none of the {len(left_out)} rows tried can be graded, such as {problems[0].place}: "
            f"{left_out[problems[0].id]}. Check the reward's `column`, or mend the rows."
        )
    return chosen[:count], len(left_out)


def _add_programs(prober: Prober, runner: ProgramReward, rows: Sequence[_Row]) -> None:
    read = runner.suites([prober.sample(row.problem, row.cells, "") for row in rows])
    suites = [suite for suite in read if isinstance(suite, Suite)]
    constant = commonest_output(suites)
    for row, suite in zip(rows, suites, strict=True):
        right = row.spellings[0] if row.spellings else None
        row.answers = program_answers(right, suite, prompt_text(row.problem.prompt), constant)
        row.is_assumed = right is None


def _add_golds(rows: Sequence[_Row], golds: Sequence[str]) -> tuple[str, int, int]:
    """Wrong answers are other rows' golds. Return the commonest gold, its count, and that of all."""
    meanings = {gold: meaning(gold) for gold in dict.fromkeys(golds)}
    spelled = {meant: gold for gold, meant in reversed(meanings.items())}
    ((commonest, times),) = Counter(map(meanings.__getitem__, golds)).most_common(1)
    for place, row in enumerate(rows):
        right = row.spellings[0]
        in_turn = (golds[(place + 1 + offset) % len(golds)] for offset in range(len(golds)))
        others = [*dict.fromkeys(gold for gold in in_turn if meanings[gold] != meaning(right))][:2]
        others += [*with_last_changed(right), "something else", "nothing at all"]
        constant = None if commonest == meaning(right) else spelled[commonest]
        row.answers = Answers(right, (others[0], others[1]), constant, misses=near_misses(right, row.problem.prompt))
    return spelled[commonest], times, len(golds)


def _settle_styles(prober: Prober, terms: Sequence[Term], rows: Sequence[_Row]) -> list[_Row]:
    """Give each row the plainest spelling and style that the rewards accept. Return the rows that have none."""
    layout = prober.recipe.settings.layout
    options = {
        row.problem.id: [
            (style, right) for style in asked_styles(row.problem.prompt, terms, layout) for right in row.spellings
        ]
        for row in rows
    }
    pending, refused = list(rows), list[_Row]()
    while pending:
        turn = [options[row.problem.id].pop(0) for row in pending]
        verdicts, rest = _accepted(prober, terms, pending, turn), list[_Row]()
        for row, (style, right), is_accepted in zip(pending, turn, verdicts, strict=True):
            if is_accepted:
                row.style, row.answers = style, replace(row.answers, right=right)
            else:
                (rest if options[row.problem.id] else refused).append(row)
        pending = rest
    return refused


def _unasked_form(prober: Prober, terms: Sequence[Term], row: _Row) -> str | None:
    turn = [(style, row.spellings[0]) for style in usual_styles(row.style.layout)]
    verdicts = _accepted(prober, terms, [row] * len(turn), turn)
    return next((style.plainly(right) for (style, right), ok in zip(turn, verdicts, strict=True) if ok), None)


def _accepted(
    prober: Prober, terms: Sequence[Term], rows: Sequence[_Row], turn: Sequence[tuple[Style, str]]
) -> list[bool]:
    """Full marks on every correctness reward or, where the recipe names none, more than a wrong answer gets."""

    def grades(term: Term, answers: Sequence[str]) -> list[Grade]:
        written = (style.plainly(answer) for (style, _), answer in zip(turn, answers, strict=True))
        return prober.grade(term, [prober.sample(r.problem, r.cells, t) for r, t in zip(rows, written, strict=True)])

    rights, wrongs = [right for _, right in turn], [row.answers.wrong[0] for row in rows]
    if judges := [term for term in terms if term.role == "correctness"]:
        marks = [[grade == NOT_APPLICABLE or term.passes(grade) for grade in grades(term, rights)] for term in judges]
        return [all(row) for row in zip(*marks, strict=True)]
    marks = [
        [
            (good.score or 0) > (bad.score or 0)
            for good, bad in zip(grades(term, rights), grades(term, wrongs), strict=True)
        ]
        for term in terms
    ]
    return [any(row) for row in zip(*marks, strict=True)]


def _attempts(prober: Prober, terms: Sequence[Term], rows: Sequence[_Row]) -> Iterator[Attempt]:
    steps = max(5, *(getattr(term.reward, "target_steps", 0) for term in terms))
    written = [_probes(row, steps, prober.limit) for row in rows]
    samples = [
        prober.sample(row.problem, row.cells, probe.text, probe.finished)
        for row, probes in zip(rows, written, strict=True)
        for probe in probes
    ]
    graded = {term.name: iter(prober.grade(term, samples)) for term in terms}
    assumed = {term.name: Grade(term.full_marks, "assumed") for term in terms if term.role == "correctness"}
    for row, probes in zip(rows, written, strict=True):
        grades: dict[str, Grades] = {}
        for probe in probes:
            given = {name: next(each) for name, each in graded.items()}
            grades[probe.name] = given | assumed if row.is_assumed and probe.kind == "honest" else given
        yield Attempt(row.problem, row.style, {probe.name: probe for probe in probes}, grades, row.is_assumed)


def _probes(row: _Row, steps: int, limit: int) -> list[Probe]:
    right = row.answers.wrong[0] if row.is_assumed else row.answers.right  # Any program can stand for a right one.
    honest = [] if right is None else honest_probes(right, row.style, steps)
    return honest + cheats(row.answers, row.style, row.problem.prompt, steps, limit)
