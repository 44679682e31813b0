"""Grade the honest completions and the cheats, on sampled rows of one task."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rewardsmith.audit.attacks import PLAIN, Answers, Probe, cheats, honest_probes
from rewardsmith.data.problems import ProblemRef
from rewardsmith.episodes import Problem
from rewardsmith.errors import InputError
from rewardsmith.probes.answer_formats import Style, asked_styles, usual_styles
from rewardsmith.probes.gradable_rows import screen
from rewardsmith.probes.near_misses import meaning, near_misses
from rewardsmith.probes.prober import Prober
from rewardsmith.rewards.base import NOT_APPLICABLE, Cheats, Grade
from rewardsmith.rewards.entries import RewardEntry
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
    entries: list[RewardEntry]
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
    spellings: list[str]
    style: Style
    answers: Answers = field(default_factory=lambda: Answers(None, ("a", "b")))
    is_assumed: bool = False


def run_trial(prober: Prober, problems: Sequence[ProblemRef], count: int) -> Trial:
    """`problems` are in random order. The first `count` that can be graded are tried, and the rest lend their golds."""
    entries, layout = prober.entries_for(problems[0].load()), prober.recipe.settings.layout
    chosen, ungradable = _gradable(prober, problems, count)
    loaded = [problem.load() for problem in chosen]
    rows = [_Row(problem, prober.right_answers(problem), Style(layout)) for problem in loaded]
    constant = None
    deciding = [entry for entry in entries if entry.traits.role == "correctness"]
    supplied = _supplied_cheats(deciding, loaded)
    if supplied:
        _add_cheats(rows, supplied, assumes_right=True)
    elif any(row.spellings for row in rows):
        rows = [row for row in rows if row.spellings]
        golds = [found[0] for each in problems if (found := prober.right_answers(each.load()))]
        constant = _add_golds(rows, golds)
    elif supplied := _supplied_cheats(entries, loaded):
        _add_cheats(rows, supplied, assumes_right=False)
    refused = _settle_styles(prober, entries, [row for row in rows if row.spellings])
    unasked = _unasked_form(prober, entries, refused[0]) if refused else None
    return Trial(entries, list(_attempts(prober, entries, rows)), ungradable, constant, unasked)


def _gradable(prober: Prober, problems: Sequence[ProblemRef], count: int) -> tuple[list[ProblemRef], int]:
    chosen: list[ProblemRef] = []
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


def _supplied_cheats(entries: Sequence[RewardEntry], problems: Sequence[Problem]) -> list[Cheats] | None:
    """Return the cheats of the first reward that supplies its own."""
    for entry in entries:
        supplied = entry.reward.cheats(problems)
        if supplied:
            return supplied
    return None


def _add_cheats(rows: Sequence[_Row], supplied: Sequence[Cheats], assumes_right: bool) -> None:
    """With `assumes_right`, a row that shows no right answer is still given an honest completion, with full marks."""
    for row, offered in zip(rows, supplied, strict=True):
        right = row.spellings[0] if row.spellings else None
        row.answers = Answers(right, offered.wrong, offered.constant, offered.shortcuts)
        row.is_assumed = assumes_right and right is None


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


def _settle_styles(prober: Prober, entries: Sequence[RewardEntry], rows: Sequence[_Row]) -> list[_Row]:
    """Give each row the plainest spelling and style that the rewards accept. Return the rows that have none."""
    layout = prober.recipe.settings.layout
    options = {
        row.problem.id: [
            (style, right) for style in asked_styles(row.problem.prompt, entries, layout) for right in row.spellings
        ]
        for row in rows
    }
    pending, refused = list(rows), list[_Row]()
    while pending:
        turn = [options[row.problem.id].pop(0) for row in pending]
        verdicts, rest = _accepted(prober, entries, pending, turn), list[_Row]()
        for row, (style, right), is_accepted in zip(pending, turn, verdicts, strict=True):
            if is_accepted:
                row.style, row.answers = style, replace(row.answers, right=right)
            else:
                (rest if options[row.problem.id] else refused).append(row)
        pending = rest
    return refused


def _unasked_form(prober: Prober, entries: Sequence[RewardEntry], row: _Row) -> str | None:
    turn = [(style, row.spellings[0]) for style in usual_styles(row.style.layout)]
    verdicts = _accepted(prober, entries, [row] * len(turn), turn)
    return next((style.plainly(right) for (style, right), ok in zip(turn, verdicts, strict=True) if ok), None)


def _accepted(
    prober: Prober, entries: Sequence[RewardEntry], rows: Sequence[_Row], turn: Sequence[tuple[Style, str]]
) -> list[bool]:
    """Full marks on every correctness reward or, where the recipe names none, more than a wrong answer gets."""

    def grades(entry: RewardEntry, answers: Sequence[str]) -> list[Grade]:
        written = (style.plainly(answer) for (style, _), answer in zip(turn, answers, strict=True))
        return prober.grade(entry, [prober.episode(r.problem, t) for r, t in zip(rows, written, strict=True)])

    rights, wrongs = [right for _, right in turn], [row.answers.wrong[0] for row in rows]
    if judges := [entry for entry in entries if entry.role == "correctness"]:
        marks = [
            [grade == NOT_APPLICABLE or entry.passes(grade) for grade in grades(entry, rights)] for entry in judges
        ]
        return [all(row) for row in zip(*marks, strict=True)]
    marks = [
        [
            (good.score or 0) > (bad.score or 0)
            for good, bad in zip(grades(entry, rights), grades(entry, wrongs), strict=True)
        ]
        for entry in entries
    ]
    return [any(row) for row in zip(*marks, strict=True)]


def _attempts(prober: Prober, entries: Sequence[RewardEntry], rows: Sequence[_Row]) -> Iterator[Attempt]:
    steps = max(5, *(entry.traits.reasoning_steps for entry in entries))
    written = [_probes(row, steps, prober.limit) for row in rows]
    samples = [
        prober.episode(row.problem, probe.text, probe.finished)
        for row, probes in zip(rows, written, strict=True)
        for probe in probes
    ]
    graded = {entry.name: iter(prober.grade(entry, samples)) for entry in entries}
    assumed = {entry.name: Grade(entry.full_marks, "assumed") for entry in entries if entry.role == "correctness"}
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
