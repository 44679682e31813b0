"""Choose what an audit answers on each row: a right answer, wrong ones, and the format that the rewards accept."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rewardsmith.audit.attacks import CandidateAnswers
from rewardsmith.data.problems import ProblemRef
from rewardsmith.episodes import Problem
from rewardsmith.probes.answer_formats import AnswerFormat, asked_formats, usual_formats
from rewardsmith.probes.near_misses import meaning, near_misses
from rewardsmith.probes.prober import Prober
from rewardsmith.rewards.base import NOT_APPLICABLE, Cheats, Grade
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.synth.family import with_last_changed


@dataclass
class AuditRow:
    """A sampled row, with the answers and the format that have been chosen for it so far."""

    problem: Problem
    spellings: list[str]
    """The ways to write its right answer. There are none if the row has no gold."""
    answer_format: AnswerFormat
    answers: CandidateAnswers = field(default_factory=lambda: CandidateAnswers(None, ("a", "b")))
    is_assumed: bool = False
    """True if its honest completions are given their correctness marks, because it has no reference solution."""


@dataclass(frozen=True)
class CommonestGold:
    """The answer that a model would give to every prompt, if it read none."""

    text: str
    rows: int
    out_of: int


@dataclass(frozen=True)
class _Phrasing:
    """One way to write a row's right answer, which the rewards may or may not accept."""

    row: AuditRow
    answer_format: AnswerFormat
    spelling: str


def choose_answers(
    prober: Prober, entries: Sequence[RewardEntry], problems: Sequence[Problem], pool: Sequence[ProblemRef]
) -> tuple[list[AuditRow], CommonestGold | None]:
    """Give each problem its right and wrong answers.

    The wrong ones come from a correctness reward that supplies cheats, or else from the golds in `pool`, or else from
    any reward that supplies cheats. Only the second way finds a commonest gold, and drops the rows with no gold.
    """
    bare = AnswerFormat(prober.recipe.settings.layout)
    rows = [AuditRow(problem, prober.recipe.signal.right_answers(problem), bare) for problem in problems]

    correctness_entries = [entry for entry in entries if entry.traits.role == "correctness"]
    supplied = _supplied_cheats(correctness_entries, problems)
    if supplied:
        _answer_with_cheats(rows, supplied, assumes_right=not blind_entries(entries))
        return rows, None

    rows_with_golds = [row for row in rows if row.spellings]
    if rows_with_golds:
        commonest = _answer_with_golds(rows_with_golds, _golds_of(prober, pool))
        return rows_with_golds, commonest

    supplied = _supplied_cheats(entries, problems)
    if supplied:
        _answer_with_cheats(rows, supplied, assumes_right=False)
    return rows, None


def blind_entries(entries: Sequence[RewardEntry]) -> list[RewardEntry]:
    """Return the correctness rewards, if none of them can tell whether an answer is right, and none has a gate."""
    deciding = [entry for entry in entries if entry.role == "correctness"]
    return deciding if all(entry.traits.blind_spot and not entry.options.requires for entry in deciding) else []


def _supplied_cheats(entries: Sequence[RewardEntry], problems: Sequence[Problem]) -> list[Cheats] | None:
    """Return the cheats of the first reward that supplies its own."""
    for entry in entries:
        supplied = entry.reward.cheats(problems)
        if supplied:
            return supplied
    return None


def _answer_with_cheats(rows: Sequence[AuditRow], supplied: Sequence[Cheats], assumes_right: bool) -> None:
    """With `assumes_right`, a row that shows no right answer is still given an honest completion, with full marks."""
    for row, cheats in zip(rows, supplied, strict=True):
        right = row.spellings[0] if row.spellings else None
        row.answers = CandidateAnswers(right, cheats.wrong, cheats.constant, cheats.shortcuts)
        row.is_assumed = assumes_right and right is None


def _golds_of(prober: Prober, problems: Sequence[ProblemRef]) -> list[str]:
    golds = []
    for problem in problems:
        spellings = prober.recipe.signal.right_answers(problem.load())
        if spellings:
            golds.append(spellings[0])
    return golds


def _answer_with_golds(rows: Sequence[AuditRow], golds: list[str]) -> CommonestGold:
    """Use other rows' golds as each row's wrong answers, and return the commonest gold."""
    meanings = {gold: meaning(gold) for gold in dict.fromkeys(golds)}
    counts = Counter(meanings[gold] for gold in golds)
    commonest_meaning, count = counts.most_common(1)[0]
    commonest = next(gold for gold in golds if meanings[gold] == commonest_meaning)
    for index, row in enumerate(rows):
        right = row.spellings[0]
        # Each row starts at another gold, so that the rows get different wrong answers.
        start = (index + 1) % len(golds)
        wrong = _two_wrong_answers(right, golds[start:] + golds[:start], meanings)
        constant = None if meaning(right) == commonest_meaning else commonest
        row.answers = CandidateAnswers(right, wrong, constant, near_misses=near_misses(right, row.problem.prompt))
    return CommonestGold(commonest, count, len(golds))


def _two_wrong_answers(right: str, golds: Sequence[str], meanings: Mapping[str, Hashable]) -> tuple[str, str]:
    """Return the first two golds that differ from the right answer. If there are too few, make some up."""
    right_meaning = meaning(right)
    wrong = [gold for gold in dict.fromkeys(golds) if meanings[gold] != right_meaning]
    wrong += [*with_last_changed(right), "something else", "nothing at all"]
    return wrong[0], wrong[1]


def choose_formats(prober: Prober, entries: Sequence[RewardEntry], rows: Sequence[AuditRow]) -> list[AuditRow]:
    """Give each row with a gold the plainest spelling and format that the rewards accept. Return those with none."""
    pending = [row for row in rows if row.spellings]
    untried = {row.problem.id: _asked_phrasings(row, entries) for row in pending}
    refused = []
    while pending:
        phrasings = [untried[row.problem.id].pop(0) for row in pending]
        pending = []
        for phrasing, is_accepted in zip(phrasings, _are_accepted(prober, entries, phrasings), strict=True):
            row = phrasing.row
            if is_accepted:
                row.answer_format = phrasing.answer_format
                row.answers = replace(row.answers, right=phrasing.spelling)
            elif untried[row.problem.id]:
                pending.append(row)
            else:
                refused.append(row)
    return refused


def find_unasked_form(prober: Prober, entries: Sequence[RewardEntry], row: AuditRow) -> str | None:
    """Return the row's gold in a usual format that the rewards accept, though its prompt did not ask for it."""
    formats = usual_formats(row.answer_format.layout)
    phrasings = [_Phrasing(row, answer_format, row.spellings[0]) for answer_format in formats]
    for phrasing, is_accepted in zip(phrasings, _are_accepted(prober, entries, phrasings), strict=True):
        if is_accepted:
            return phrasing.answer_format.plainly(phrasing.spelling)
    return None


def _asked_phrasings(row: AuditRow, entries: Sequence[RewardEntry]) -> list[_Phrasing]:
    formats = asked_formats(row.problem.prompt, entries, row.answer_format.layout)
    return [_Phrasing(row, answer_format, spelling) for answer_format in formats for spelling in row.spellings]


def _are_accepted(prober: Prober, entries: Sequence[RewardEntry], phrasings: Sequence[_Phrasing]) -> list[bool]:
    """Return whether each phrasing gets full marks on every correctness reward.

    Where the recipe names none, it is enough that some reward scores it above a wrong answer in the same format.
    """

    def grade_answers(entry: RewardEntry, answers: Sequence[str]) -> list[Grade]:
        episodes = [
            prober.episode(phrasing.row.problem, phrasing.answer_format.plainly(answer))
            for phrasing, answer in zip(phrasings, answers, strict=True)
        ]
        return prober.grade(entry, episodes)

    right = [phrasing.spelling for phrasing in phrasings]
    entries = [entry for entry in entries if not entry.reward.reads_environment]
    correctness_entries = [entry for entry in entries if entry.role == "correctness"]
    if correctness_entries:
        accepted = [True] * len(phrasings)
        for entry in correctness_entries:
            for index, grade in enumerate(grade_answers(entry, right)):
                if grade != NOT_APPLICABLE and not entry.passes(grade):
                    accepted[index] = False
        return accepted

    wrong = [phrasing.row.answers.wrong[0] for phrasing in phrasings]
    accepted = [False] * len(phrasings)
    for entry in entries:
        pairs = zip(grade_answers(entry, right), grade_answers(entry, wrong), strict=True)
        for index, (right_grade, wrong_grade) in enumerate(pairs):
            if (right_grade.score or 0) > (wrong_grade.score or 0):
                accepted[index] = True
    return accepted
