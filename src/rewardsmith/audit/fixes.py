"""Search for the smallest change of weights or `requires` after which no cheat matches the bare gold."""

import math
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from rewardsmith.audit.attacks import BARE_GOLD
from rewardsmith.audit.grading import GradedRow, Grades
from rewardsmith.audit.ranking import rank, turning_points
from rewardsmith.errors import InputError
from rewardsmith.rewards.entries import Ramp, RewardEntry
from rewardsmith.rewards.metrics import Scaling
from rewardsmith.rewards.signal import Signal

_ROUND_WEIGHTS = (0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 30.0, 50.0)
_SHAPING_FACTORS = (0.5, 0.2, 0.1, 0.01)
_MOST_GATES_COMBINED = 3


@dataclass(frozen=True)
class Change:
    """A new value for one reward's `weight` or `requires`."""

    reward: str
    key: str
    value: str | float | Ramp | None
    size: float = 0.0
    """How far a weight moves, on a log scale. Smaller changes are tried first."""

    def __str__(self) -> str:
        """Write the change as a command-line override."""
        match self.value:
            case Ramp():
                text = "{" + ", ".join(f"{key}: {value:g}" for key, value in self.value) + "}"
            case float():
                text = f"{self.value:g}"
            case _:
                text = self.value or "null"
        return f"--rewards.{self.reward}.{self.key} {shlex.quote(text)}"


Fix = Sequence[Change]
"""Changes that are made together."""


def find_fixes(signal: Signal, tasks: Sequence[Sequence[GradedRow]], scaling: Scaling) -> list[Fix]:
    """Return the smallest fix and, if that changes a weight, the smallest that changes none.

    Each has been tried on the rows of every task. The list is empty if nothing works.
    """

    def first_that_works(candidates: Iterable[Fix]) -> Fix | None:
        for fix in candidates:
            if fix and _stops_every_cheat(signal, fix, tasks, scaling):
                return fix
        return None

    gates = list(_gate_changes(signal, tasks))
    weights = sorted(_weight_changes(signal), key=lambda change: change.size)

    by_gates = first_that_works(_gate_combinations(gates))
    if by_gates and len(by_gates) == 1:
        return [by_gates]
    by_weight = first_that_works([weight] for weight in weights)
    if by_weight or by_gates:
        return [fix for fix in (by_weight, by_gates) if fix]
    by_both = first_that_works(_gates_with_weights(signal, gates, weights))
    return [by_both] if by_both else []


def _gate_combinations(gates: Sequence[Change]) -> Iterator[Fix]:
    """Yield the small combinations of gate changes, smallest first, and then all of them together."""
    for count in range(1, _MOST_GATES_COMBINED + 1):
        yield from combinations(gates, count)
    yield gates


def _gates_with_weights(signal: Signal, gates: Sequence[Change], weights: Sequence[Change]) -> Iterator[Fix]:
    """Yield one gate with one weight, then all gates with one weight, then all gates with all shaping lowered."""
    if len(gates) > 1:  # With a single gate, the next stage yields the same fixes.
        for weight in weights:
            for gate in gates:
                yield [gate, weight]
    for weight in weights:
        yield [*gates, weight]
    shaping_entries = [entry for entry in signal.entries.values() if entry.role == "shaping"]
    for factor in _SHAPING_FACTORS:
        lowered = [_scale_weight(entry, factor) for entry in shaping_entries]
        yield [*gates, *lowered]


def _stops_every_cheat(signal: Signal, fix: Fix, tasks: Sequence[Sequence[GradedRow]], scaling: Scaling) -> bool:
    entries = dict(signal.entries)
    for change in fix:
        entries[change.reward] = entries[change.reward].with_options(**{change.key: change.value})
    try:
        fixed = Signal(entries.values(), signal.where)
    except InputError:
        return False  # Its gates form a cycle.
    for step in turning_points(fixed):
        for rows in tasks:
            if any(attack.wins for attack in rank(fixed, rows, step, scaling)):
                return False
    return True


def _gate_changes(signal: Signal, tasks: Sequence[Sequence[GradedRow]]) -> Iterator[Change]:
    """Yield changes that remove the gate of a correctness reward, or give a bonus a gate that the gold passes."""
    gold_grades = [row.grades[BARE_GOLD] for rows in tasks for row in rows]
    for name, entry in signal.entries.items():
        if entry.role == "correctness":
            if entry.options.requires:
                yield Change(name, "requires", None)
        elif _is_bonus(entry):
            gate = _gate_for(entry, signal, gold_grades)
            if gate and gate.name != entry.options.requires:
                yield Change(name, "requires", gate.name)


def _is_bonus(entry: RewardEntry) -> bool:
    return not entry.traits.is_penalty and entry.full_marks > 0 and min(_start_and_end_weights(entry)) >= 0


def _gate_for(bonus: RewardEntry, signal: Signal, gold_grades: Sequence[Grades]) -> RewardEntry | None:
    """Return a reward that the gold passes in all of the bonus's tasks: a correctness reward, or else a user's."""
    with_bonus = [grades for grades in gold_grades if bonus.name in grades]
    for gate in sorted(signal.entries.values(), key=lambda entry: entry.role == "shaping"):
        may_check_answers = gate.role == "correctness" or not gate.traits.is_built_in
        gold_passes = all(gate.name in grades and gate.passes(grades[gate.name]) for grades in with_bonus)
        if may_check_answers and gold_passes and gate is not bonus:
            return gate
    return None


def _weight_changes(signal: Signal) -> Iterator[Change]:
    """Yield changes that give one reward a round weight. A ramp is scaled so that its peak is round."""
    for entry in signal.entries.values():
        start, end = _start_and_end_weights(entry)
        peak = max(abs(start), abs(end))
        needs_positive_weight = entry.role == "correctness" and min(start, end) <= 0
        for weight in _ROUND_WEIGHTS:
            if needs_positive_weight:
                yield Change(entry.name, "weight", weight, size=abs(math.log(weight)))
            elif peak and weight != peak:
                yield _scale_weight(entry, weight / peak)


def _scale_weight(entry: RewardEntry, factor: float) -> Change:
    """Multiply a weight, or both ends of its ramp, and round to three digits."""
    size = round(abs(math.log(factor)), 6)
    if factor > 1:
        # Of two changes by the same factor, lowering comes first: it leaves the scale of the rewards as it was.
        size += 1e-7
    start, end = (float(f"{factor * weight:.3g}") for weight in _start_and_end_weights(entry))
    current = entry.options.weight
    if isinstance(current, Ramp):
        return Change(entry.name, "weight", current.model_copy(update={"start": start, "end": end}), size)
    return Change(entry.name, "weight", start, size)


def _start_and_end_weights(entry: RewardEntry) -> tuple[float, float]:
    weight = entry.options.weight
    if isinstance(weight, Ramp):
        return weight.start, weight.end
    return weight, weight
