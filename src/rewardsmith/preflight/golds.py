"""Try a built-in reward on sampled golds: as a model would write them, and against answers that are nearly right."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rewardsmith.data.problems import ProblemRef
from rewardsmith.episodes import Problem
from rewardsmith.preflight.findings import Findings
from rewardsmith.probes.gradable_rows import chunks_until
from rewardsmith.probes.near_misses import as_a_model_writes, meaning, near_misses
from rewardsmith.probes.prober import Prober
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.wording import examples, pluralize

_MOST_ROWS = 200
_SECONDS = 2.0
_RIGHT_BY_CHANCE = 0.02
"""This share of rows may have a near miss that happens to be right, such as 0.5 beside the gold 50%."""


@dataclass
class _Tally:
    """The rows that were graded wrongly. Each has one example, under the row's `place`."""

    tried: int = 0
    right_but_rejected: dict[str, str] = field(default_factory=dict)
    wrong_but_accepted: dict[str, str] = field(default_factory=dict)


def try_golds(
    prober: Prober, entry: RewardEntry, problems: Sequence[ProblemRef], where: str, findings: Findings
) -> None:
    """Report the rows on which the reward rejects a right answer, or accepts a wrong one."""
    tally = _Tally()
    for chunk in chunks_until(problems[:_MOST_ROWS], _SECONDS):
        _try_rows(prober, entry, chunk, tally)

    def report(rows: dict[str, str], fault: str) -> None:
        message = f"{where}: on {len(rows)} of the {pluralize(tally.tried, 'row')} tried, {fault}"
        shown = examples([f"{row}: {example}" for row, example in rows.items()])
        if len(rows) > prober.recipe.settings.guards.left_out * tally.tried:
            findings.add(f"{message}, or set guards.left_out to 1 if that is meant.{shown}")
        else:
            findings.warn(f"{message}.{shown}")

    if tally.right_but_rejected:
        fault = "a right answer fails as a model would write it. Store those golds as bare values"
        report(tally.right_but_rejected, fault)
    if len(tally.wrong_but_accepted) > _RIGHT_BY_CHANCE * tally.tried:
        fault = "a wrong answer gets full marks. Check those golds, and the reward's options"
        report(tally.wrong_but_accepted, fault)


def _try_rows(prober: Prober, entry: RewardEntry, problems: Sequence[ProblemRef], tally: _Tally) -> None:
    with_golds = _with_golds(entry, problems)
    tally.tried += len(with_golds)
    probes = []
    for index, (problem, gold) in enumerate(with_golds):
        _, previous_gold = with_golds[index - 1]
        for text in as_a_model_writes(gold):
            probes.append((problem, text, True))
        for answer in _wrong_answers(problem, gold, previous_gold):
            probes.append((problem, f"<answer>{answer}</answer>", False))

    grades = prober.grade(entry, [prober.episode(problem, text) for problem, text, _ in probes])
    for (problem, text, is_right), grade in zip(probes, grades, strict=True):
        if grade.score is None or entry.passes(grade) == is_right:
            continue
        rows = tally.right_but_rejected if is_right else tally.wrong_but_accepted
        rows.setdefault(problem.place, f"{text!r:.80}: {grade.why}")


def _with_golds(entry: RewardEntry, problems: Sequence[ProblemRef]) -> list[tuple[Problem, str]]:
    """Load the problems that have a gold, each with its first spelling."""
    with_golds = []
    for reference in problems:
        problem = reference.load()
        spellings = entry.reward.right_answers(problem.row)
        if spellings:
            with_golds.append((problem, spellings[0]))
    return with_golds


def _wrong_answers(problem: Problem, gold: str, other_gold: str) -> list[str]:
    """Return the gold's near misses and, if it has any, another row's gold."""
    wrong = list(near_misses(gold, problem.prompt).values())
    if wrong and meaning(other_gold) != meaning(gold):
        wrong.append(other_gold)
    return wrong
