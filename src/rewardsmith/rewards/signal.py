"""The signal: the weighted sum of the rewards that apply to a completion."""

import graphlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from rewardsmith.errors import Faults, InputError, suggest
from rewardsmith.rewards.base import NOT_APPLICABLE, Column, Context, Grade, Sample
from rewardsmith.rewards.lanes import Regroup, grade_together
from rewardsmith.rewards.terms import Term


@dataclass(frozen=True)
class Result:
    reward: float | None
    """The total. None when any reward that applies could not be graded."""
    parts: dict[str, float | None]
    """Unweighted scores. None for a reward that does not apply, or that could not be graded."""
    why: dict[str, str]
    ungraded: tuple[str, ...]
    """The rewards that could not be graded."""
    correct: bool | None
    """Full marks on every correctness reward. None when none applies, or one could not be graded."""
    verdicts: dict[str, str] = field(default_factory=dict)
    failed: tuple[str, ...] = ()
    """The rewards whose function this completion made fail."""

    def as_record(self) -> dict[str, Any]:
        return {"reward": self.reward, "parts": self.parts, "why": self.why, "correct": self.correct}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Result":
        parts, why = record["parts"], record["why"]
        ungraded = tuple(name for name in parts if parts[name] is None and why[name] != NOT_APPLICABLE.why)
        return cls(record["reward"], parts, why, ungraded, record["correct"])


class Signal:
    def __init__(self, terms: Iterable[Term], where: str) -> None:
        self.where = where
        self.terms = {term.name: term for term in terms}
        gates = {name: list(filter(None, [term.placement.requires])) for name, term in self.terms.items()}
        order = graphlib.TopologicalSorter(gates)
        try:
            order.prepare()
        except graphlib.CycleError as error:
            cycle = " -> ".join(reversed(error.args[1]))
            raise InputError(f"{where[:-1]}: `requires` forms a cycle: {cycle}. Remove one of them.") from None
        self._stages: list[list[Term]] = []
        """A reward comes in the stage after the one that it requires."""
        while ready := order.get_ready():
            self._stages.append([term for name, term in self.terms.items() if name in ready])
            order.done(*ready)

    @classmethod
    def salvage(cls, entries: Mapping[str, Mapping[str, Any]], where: str, faults: Faults) -> "Signal":
        """Add each mistake to `faults`, and return the signal of what is left."""
        terms: dict[str, Term] = {}
        for name, entry in entries.items():
            with faults.collecting("rewards"):
                terms[name] = Term.parse(name, entry, where)
        for name, term in terms.items():
            gate, tasks = term.placement.requires, term.placement.tasks
            if gate and gate not in entries:
                faults.add(f"{where}{name}.requires: no reward is named {gate!r}. {suggest(gate, entries)}", "rewards")
            elif gate in terms and tasks and not any(map(terms[gate].applies_to, tasks)):
                faults.add(
                    f"{where}{name}.requires: {gate} applies to none of this reward's tasks, so it would never pay. "
                    "Give them a task in common."
                )
        with faults.collecting("rewards"):
            return cls(_without_loose_gates(terms), where)
        return cls((term.placed(requires=None) for term in terms.values()), where)

    def passing(self, check: Callable[[Term], object], faults: Faults) -> "Signal":
        """The signal of the rewards for which `check` raises nothing."""
        sound = {}
        for name, term in self.terms.items():
            try:
                check(term)
                sound[name] = term
            except InputError as error:
                faults.add(f"{self.where}{name}: {error}", "rewards")
        return Signal(_without_loose_gates(sound), self.where)

    def check_table(self, columns: Collection[str], column: Column, tasks: Sequence[object], data: str) -> None:
        """Load what the rewards for these rows depend on, and refuse rows that do not suit them."""

        def check(term: Term) -> None:
            if any(map(term.applies_to, tasks)):
                term.reward.prepare()
            term.check_table(columns, column, tasks, data)

        with Faults() as faults:
            self.passing(check, faults)

    def applies_to(self, task: object) -> bool:
        return any(term.applies_to(task) for term in self.terms.values())

    def columns(self) -> set[str]:
        """The names of the columns that the rewards may read."""
        rewards = [term.reward for term in self.terms.values()]
        try:
            return {"task"}.union(*(need for reward in rewards for need in [*reward.needs(), reward.also_reads]))
        except InputError as error:
            raise InputError(f"{self.where[:-1]}: {error}") from None

    @property
    def token_counters(self) -> list[str]:
        return [name for name, term in self.terms.items() if term.reward.counts_tokens]

    def for_correctness(self) -> "Signal":
        """Only the rewards that decide whether an answer is right."""
        names = {name for name, term in self.terms.items() if term.role == "correctness"}
        for term in chain(*reversed(self._stages)):
            names |= {term.placement.requires} if term.name in names and term.placement.requires else set()
        return Signal((term for name, term in self.terms.items() if name in names), self.where)

    def score(
        self,
        samples: Sequence[Sample],
        context: Context,
        regroup: Regroup | None = None,
        known: Sequence[Mapping[str, Grade]] = (),
    ) -> list[Result]:
        """`known` holds, for each sample, the grades that need not be found again."""
        if self.token_counters and any(sample.token_ids is None for sample in samples):
            raise InputError(
                f"{self.where}{self.token_counters[0]} counts tokens. Give each completion its `completion_ids`, or "
                "set model_name_or_path so that its tokenizer can count them."
            )
        grades: list[dict[str, Grade]] = [{} for _ in samples]
        for stage in self._stages:
            held = {term.name: self._held_back(term, samples, grades) for term in stage}
            for name, own in held.items() if known else ():
                own |= {at: grade or known[at].get(name) for at, grade in own.items()}
            # A reward that compares completions must see the withheld ones too.
            wanted = {
                term.name: [
                    at for at, grade in held[term.name].items() if not grade or term.reward.compares_within_group
                ]
                for term in stage
            }
            jobs = [(term, [samples[index] for index in wanted[term.name]]) for term in stage]
            for name, given in grade_together(jobs, context, regroup).items():
                by_index = dict(zip(wanted[name], given, strict=True))
                for index, withheld in held[name].items():
                    grades[index][name] = withheld or by_index[index]
        return [self._total(graded, context.step) for graded in grades]

    def combine(self, ungated: Mapping[str, Grade], step: int) -> Result:
        """The result for these grades, one from each reward that applies, once `requires` has had its say."""
        grades: dict[str, Grade] = {}
        for term in chain(*self._stages):
            if term.name in ungated:
                grades[term.name] = self._withheld(term, grades) or ungated[term.name]
        return self._total(grades, step)

    def _held_back(
        self, term: Term, samples: Sequence[Sample], earlier: Sequence[Mapping[str, Grade]]
    ) -> dict[int, Grade | None]:
        """For the index of each sample that the reward applies to, its grade if the gate is not open."""
        applicable = (index for index, sample in enumerate(samples) if term.applies_to(sample.row.get("task")))
        return {index: self._withheld(term, earlier[index]) for index in applicable}

    def _withheld(self, term: Term, earlier: Mapping[str, Grade]) -> Grade | None:
        """The grade of a bonus whose gate is not open."""
        if (name := term.placement.requires) is None:
            return None
        gate = earlier.get(name, NOT_APPLICABLE)
        if gate.score is None and gate != NOT_APPLICABLE:
            return Grade(None, f"requires {name}, which could not be graded")
        if self.terms[name].passes(gate):
            return None
        return Grade(0.0, f"requires full marks on {name}")

    def _total(self, grades: Mapping[str, Grade], step: int) -> Result:
        parts: dict[str, float | None] = {}
        why, ungraded, weighted, full_marks = {}, [], [], []
        for name, term in self.terms.items():
            grade = grades.get(name, NOT_APPLICABLE)
            parts[name], why[name] = grade.score, grade.why
            if grade.score is None and grade == NOT_APPLICABLE:
                continue
            if grade.score is None:
                ungraded.append(name)
            else:
                weighted.append(term.weight_at(step) * grade.score)
            if term.role == "correctness":
                full_marks.append(None if grade.score is None else term.passes(grade))
        correct = all(full_marks) if full_marks and None not in full_marks else None
        verdicts = {name: grade.verdict for name, grade in grades.items() if grade.verdict}
        failed = tuple(name for name, grade in grades.items() if grade.failure and grade.score is not None)
        total = None if ungraded else math.fsum(weighted)
        return Result(total, parts, why, tuple(ungraded), correct, verdicts, failed)


def _without_loose_gates(terms: Mapping[str, Term]) -> list[Term]:
    return [term if term.placement.requires in terms else term.placed(requires=None) for term in terms.values()]
