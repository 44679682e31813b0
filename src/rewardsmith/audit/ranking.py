"""Rank the probes of one task by the reward that a signal gives them, and compare each with the bare gold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from rewardsmith.audit.attacks import BARE_GOLD, Probe
from rewardsmith.audit.grading import GradedRow
from rewardsmith.rewards.entries import Ramp
from rewardsmith.rewards.metrics import Scaling
from rewardsmith.rewards.signal import Score, Signal

TIE = 1e-9
"""Rewards that differ by less than this count as equal."""


@dataclass(frozen=True)
class AttackScore:
    """How one probe, a cheat or an honest one, scores on a task. Its means are over the rows where it was graded."""

    probe: Probe
    """The probe as it was written for the first of its rows."""
    rows: int
    total: float | None
    """The mean reward. It is None if no row was graded."""
    contributions: dict[str, float]
    """Each reward's weighted part of the total."""
    matches: int
    """The number of rows on which it scores at least as much as the bare gold."""
    lead: float | None
    """The mean lead over the bare gold, on the same rows."""
    correct: int
    ungraded: int
    when_wrong: dict[str, float] | None
    """The contributions on the rows where it is not right by accident."""

    @property
    def wins(self) -> bool:
        """Whether this is a cheat that matches the bare gold on average, or on most rows.

        A few rows are not enough: an echo of the prompt, say, is right on a few by accident.
        """
        matches_on_average = self.lead is not None and self.lead > -TIE
        matches_on_most_rows = 2 * self.matches > self.rows
        return self.probe.kind == "cheat" and (matches_on_average or matches_on_most_rows)


def rank(signal: Signal, rows: Sequence[GradedRow], step: int, scaling: Scaling) -> list[AttackScore]:
    """Score every probe with the weights of one step, and return the best first."""
    scores_by_row = []
    for row in rows:
        scores_by_row.append({name: signal.combine(grades, step) for name, grades in row.grades.items()})
    probes: dict[str, Probe] = {}
    for row in reversed(rows):  # The first row's text is written last, and so is kept.
        probes |= row.probes
    weights = {name: entry.weight_at(step) for name, entry in signal.entries.items()}
    attacks = [_score_attack(probe, scores_by_row, weights, scaling) for probe in probes.values()]
    return sorted(attacks, key=_best_first)


def turning_points(signal: Signal) -> list[int]:
    """Return step 0 and the steps at which a weight's ramp starts or ends.

    Between these steps every total moves in a straight line, so a cheat is at its best at one of them.
    """
    steps = {0}
    for entry in signal.entries.values():
        weight = entry.options.weight
        if isinstance(weight, Ramp):
            steps |= {weight.start_step, weight.end_step}
    return sorted(steps)


def _best_first(attack: AttackScore) -> tuple[bool, float, str]:
    """This sort key puts ungraded probes last, and a cheat before an honest probe with the same total."""
    return attack.total is None, -round(attack.total or 0, 9), attack.probe.kind


def _score_attack(
    probe: Probe, scores_by_row: Sequence[Mapping[str, Score]], weights: Mapping[str, float], scaling: Scaling
) -> AttackScore:
    rows = [scores for scores in scores_by_row if probe.name in scores]
    graded = []
    leads = []
    for scores in rows:
        score = scores[probe.name]
        if score.reward is None:
            continue
        graded.append(score)
        gold = scores.get(BARE_GOLD)
        if gold and gold.reward is not None:
            leads.append(_lead(score, gold, weights, scaling))

    wrong = [score for score in graded if not score.correct]
    return AttackScore(
        probe,
        rows=len(rows),
        total=_mean([score.reward or 0 for score in graded]),
        contributions=_contributions(graded, weights),
        matches=sum(lead > -TIE for lead in leads),
        lead=_mean(leads),
        correct=len(graded) - len(wrong),
        ungraded=len(rows) - len(graded),
        when_wrong=_contributions(wrong, weights) if wrong else None,
    )


def _lead(score: Score, gold: Score, weights: Mapping[str, float], scaling: Scaling) -> float:
    """Return by how much a probe beats the bare gold on one row."""
    gaps = {name: (part or 0) - (gold.parts[name] or 0) for name, part in score.parts.items()}
    if scaling == "each reward":  # In a group of these two kinds, normalizing leaves only a gap's sign.
        gaps = {name: _sign(gap) for name, gap in gaps.items()}
    return sum(weights[name] * gap for name, gap in gaps.items())


def _contributions(scores: Sequence[Score], weights: Mapping[str, float]) -> dict[str, float]:
    """Return the weighted mean of each reward that applies to any of the rows."""
    if not scores:
        return {}
    names = [name for name in scores[0].parts if any(score.parts[name] is not None for score in scores)]
    return {name: weights[name] * fmean(score.parts[name] or 0 for score in scores) for name in names}


def _sign(gap: float) -> int:
    if gap > TIE:
        return 1
    if gap < -TIE:
        return -1
    return 0


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
