"""How a trial's completions rank under a signal."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rewardsmith.audit.attacks import PLAIN, Probe
from rewardsmith.audit.grading import Attempt
from rewardsmith.rewards.entries import Ramp
from rewardsmith.rewards.metrics import Scaling
from rewardsmith.rewards.signal import Score, Signal

TIE = 1e-9


@dataclass(frozen=True)
class Standing:
    """One kind of completion. Its figures are means over the rows where it was graded."""

    probe: Probe
    """As written for the first of its rows."""
    rows: int
    total: float | None
    contributions: dict[str, float]
    matches: int
    """Rows on which it scores at least as much as the bare gold."""
    lead: float | None
    """Over the bare gold, on the same rows."""
    correct: int
    ungraded: int
    when_wrong: dict[str, float] | None
    """The contributions on the rows where it is not right by accident."""

    @property
    def wins(self) -> bool:
        """On most rows, or on average. An echo of the prompt, say, is right on a few by accident."""
        is_ahead = self.lead is not None and self.lead > -TIE
        return self.probe.kind == "cheat" and (is_ahead or 2 * self.matches > self.rows)


def rank(signal: Signal, attempts: Sequence[Attempt], step: int, scaling: Scaling) -> list[Standing]:
    """Best first."""
    results = [{name: signal.combine(grades, step) for name, grades in each.grades.items()} for each in attempts]
    probes = {name: probe for attempt in reversed(attempts) for name, probe in attempt.probes.items()}
    standings = [
        _standing(signal, probe, [(row[name], row.get(PLAIN)) for row in results if name in row], step, scaling)
        for name, probe in probes.items()
    ]
    return sorted(standings, key=lambda each: (each.total is None, -round(each.total or 0, 9), each.probe.kind))


def turning_points(signal: Signal) -> list[int]:
    """Between these steps every total moves in a straight line, so a cheat is at its best at one of them."""
    ramps = [entry.options.weight for entry in signal.entries.values() if isinstance(entry.options.weight, Ramp)]
    return sorted({0, *(step for ramp in ramps for step in (ramp.start_step, ramp.end_step))})


def _standing(
    signal: Signal, probe: Probe, pairs: Sequence[tuple[Score, Score | None]], step: int, scaling: Scaling
) -> Standing:
    def lead(result: Score, plain: Score) -> float:
        gaps = {name: (part or 0) - (plain.parts[name] or 0) for name, part in result.parts.items()}
        if scaling == "each reward":  # In a group of these two kinds, normalizing leaves only a gap's sign.
            gaps = {name: (gap > TIE) - (gap < -TIE) for name, gap in gaps.items()}
        return sum(signal.entries[name].weight_at(step) * gap for name, gap in gaps.items())

    def contributions(results: Sequence[Score]) -> dict[str, float]:
        names = [name for name, part in results[0].parts.items() if part is not None] if results else []
        return {
            name: signal.entries[name].weight_at(step) * fmean(r.parts[name] or 0 for r in results) for name in names
        }

    graded = [result for result, _ in pairs if result.reward is not None]
    wrong = [result for result in graded if not result.correct]
    leads = [
        lead(result, plain)
        for result, plain in pairs
        if plain and result.reward is not None and plain.reward is not None
    ]
    return Standing(
        probe,
        len(pairs),
        fmean(result.reward or 0 for result in graded) if graded else None,
        contributions(graded),
        sum(each > -TIE for each in leads),
        fmean(leads) if leads else None,
        len(graded) - len(wrong),
        len(pairs) - len(graded),
        contributions(wrong) if wrong else None,
    )
