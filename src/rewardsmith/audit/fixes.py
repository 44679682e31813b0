"""Search for the smallest change of weights or `requires` after which no cheat matches the bare gold."""

import math
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from rewardsmith.audit.attacks import PLAIN
from rewardsmith.audit.grading import Attempt
from rewardsmith.audit.ranking import rank, turning_points
from rewardsmith.errors import InputError
from rewardsmith.rewards.entries import Ramp, RewardEntry
from rewardsmith.rewards.metrics import Scaling
from rewardsmith.rewards.signal import Signal

_ROUND_WEIGHTS = [float(f"{digit}e{power}") for power in range(-2, 2) for digit in (1, 2, 3, 5)]
_MOST_GATES_COMBINED = 3


@dataclass(frozen=True)
class Change:
    reward: str
    key: str
    value: str | float | Ramp | None
    size: float = 0.0

    def __str__(self) -> str:
        """As an override."""
        match self.value:
            case Ramp():
                text = "{" + ", ".join(f"{key}: {value:g}" for key, value in self.value) + "}"
            case float():
                text = f"{self.value:g}"
            case _:
                text = self.value or "null"
        return f"--rewards.{self.reward}.{self.key} {shlex.quote(text)}"


Repair = Sequence[Change]


def find_repairs(signal: Signal, tasks: Sequence[Sequence[Attempt]], scaling: Scaling) -> list[Repair]:
    """The smallest, and if that changes a weight, the smallest that changes none. Each has been tried."""

    def first_that_works(candidates: Iterable[Repair]) -> Repair | None:
        return next((repair for repair in candidates if repair and _is_sound(signal, repair, tasks, scaling)), None)

    gates, weights = list(_gates(signal, tasks)), sorted(_weights(signal), key=lambda change: change.size)
    some = (repair for count in range(1, _MOST_GATES_COMBINED + 1) for repair in combinations(gates, count))
    by_gates = first_that_works([*some, gates])
    if by_gates and len(by_gates) == 1:
        return [by_gates]
    found = [first_that_works([change] for change in weights), by_gates]
    if not any(found):
        with_a_gate = ([gate, change] for change in weights for gate in gates)
        found = [first_that_works(with_a_gate if gates[1:] else []) or first_that_works([*gates, c] for c in weights)]
    if not any(found):
        found = [first_that_works([*gates, *changes] for changes in _all_shaping_lowered(signal))]
    return [repair for repair in found if repair]


def _is_sound(signal: Signal, repair: Repair, tasks: Sequence[Sequence[Attempt]], scaling: Scaling) -> bool:
    entries = dict(signal.entries)
    for change in repair:
        entries[change.reward] = entries[change.reward].with_options(**{change.key: change.value})
    try:
        changed = Signal(entries.values(), signal.where)
    except InputError:
        return False  # Its gates form a cycle.
    rankings = (rank(changed, task, step, scaling) for step in turning_points(changed) for task in tasks)
    return not any(each.wins for standings in rankings for each in standings)


def _gates(signal: Signal, tasks: Sequence[Sequence[Attempt]]) -> Iterator[Change]:
    """Make a bonus require a reward that the gold satisfies, in all of its tasks. Free correctness of its gate."""
    for name, entry in signal.entries.items():
        if entry.role == "correctness":
            yield from [Change(name, "requires", None)] if entry.options.requires else []
        elif not entry.traits.is_penalty and entry.full_marks > 0 and min(_ends(entry)) >= 0:
            golds = [attempt.grades[PLAIN] for task in tasks for attempt in task if name in attempt.grades[PLAIN]]
            for gate in sorted(signal.entries.values(), key=lambda each: each.role == "shaping"):
                judges = gate.role == "correctness" or not gate.traits.is_built_in
                opens = all(gate.name in grades and gate.passes(grades[gate.name]) for grades in golds)
                if judges and opens and gate is not entry:
                    yield from [Change(name, "requires", gate.name)] if gate.name != entry.options.requires else []
                    break


def _weights(signal: Signal) -> Iterator[Change]:
    for entry in signal.entries.values():
        peak, least = max(map(abs, _ends(entry))), min(_ends(entry))
        for weight in _ROUND_WEIGHTS:
            if entry.role == "correctness" and least <= 0:
                yield Change(entry.name, "weight", weight, abs(math.log(weight)))
            elif peak and weight != peak:
                yield _scaled(entry, weight / peak)


def _all_shaping_lowered(signal: Signal) -> Iterator[list[Change]]:
    for factor in (0.5, 0.2, 0.1, 0.01):
        yield [_scaled(entry, factor) for entry in signal.entries.values() if entry.role == "shaping"]


def _scaled(entry: RewardEntry, factor: float) -> Change:
    start, end = (float(f"{factor * weight:.3g}") for weight in _ends(entry))
    ramp = entry.options.weight
    value = ramp.model_copy(update={"start": start, "end": end}) if isinstance(ramp, Ramp) else start
    # Of two changes by the same factor, lowering comes first: it leaves the scale of the rewards as it was.
    return Change(entry.name, "weight", value, round(abs(math.log(factor)), 6) + 1e-7 * (factor > 1))


def _ends(entry: RewardEntry) -> tuple[float, float]:
    weight = entry.options.weight
    return (weight.start, weight.end) if isinstance(weight, Ramp) else (weight, weight)
