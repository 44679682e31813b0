"""The signal: the weighted sum of the rewards that apply to an episode."""

import graphlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self

from rewardsmith.episodes import Episode, Problem
from rewardsmith.errors import Faults, InputError, suggest
from rewardsmith.rewards.base import NOT_APPLICABLE, Cells, Grade
from rewardsmith.rewards.concurrency import Regroup, grade_concurrently
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.entries import RewardEntry


@dataclass(frozen=True)
class Score:
    """One episode's total reward, with the score and the reason from each reward."""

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
    """The rewards whose function this episode made fail."""
    extras: dict[str, Any] = field(default_factory=dict)
    """Cells that users' functions add to TRL's table of completions."""

    def as_record(self) -> dict[str, Any]:
        return {"reward": self.reward, "parts": self.parts, "why": self.why, "correct": self.correct}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        parts, why = record["parts"], record["why"]
        ungraded = tuple(name for name in parts if parts[name] is None and why[name] != NOT_APPLICABLE.why)
        return cls(record["reward"], parts, why, ungraded, record["correct"])


class Signal:
    """A recipe's rewards. `where` starts each message about one of them."""

    def __init__(self, entries: Iterable[RewardEntry], where: str) -> None:
        self.where = where
        self.entries = {entry.name: entry for entry in entries}
        self._rounds = _in_gate_order(self.entries, where)

    def score(
        self,
        episodes: Sequence[Episode],
        context: Context,
        regroup: Regroup | None = None,
        known: Sequence[Mapping[str, Grade]] = (),
    ) -> list[Score]:
        """Grade each episode with every reward. `known` holds, for each, the grades that need not be found again."""
        step = context.step
        return [self._total(by_reward, step) for by_reward in self.grades(episodes, context, regroup, known)]

    def grades(
        self,
        episodes: Sequence[Episode],
        context: Context,
        regroup: Regroup | None = None,
        known: Sequence[Mapping[str, Grade]] = (),
    ) -> list[dict[str, Grade]]:
        """Return each episode's grade from each reward that applies to it."""
        if self.token_counters and any(episode.token_ids is None for episode in episodes):
            raise InputError(
                f"{self.where}{self.token_counters[0]} counts tokens. Give each completion its `completion_ids`, or "
                "set model_name_or_path so that its tokenizer can count them."
            )
        grades: list[dict[str, Grade]] = [{} for _ in episodes]
        for entries in self._rounds:
            to_grade = {}
            for entry in entries:
                to_grade[entry.name] = self._settle_without_grading(entry, episodes, grades, known)
            jobs = [(entry, [episodes[index] for index in to_grade[entry.name]]) for entry in entries]
            for name, found in grade_concurrently(jobs, context, regroup).items():
                for index, grade in zip(to_grade[name], found, strict=True):
                    grades[index].setdefault(name, grade)
        return grades

    def combine(self, ungated: Mapping[str, Grade], step: int) -> Score:
        """Apply the `requires` gates to one grade from each reward that applies, and add them up."""
        grades: dict[str, Grade] = {}
        for entry in chain(*self._rounds):
            if entry.name in ungated:
                grades[entry.name] = self._behind_a_closed_gate(entry, grades) or ungated[entry.name]
        return self._total(grades, step)

    def _settle_without_grading(
        self,
        entry: RewardEntry,
        episodes: Sequence[Episode],
        grades: Sequence[dict[str, Grade]],
        known: Sequence[Mapping[str, Grade]],
    ) -> list[int]:
        """Fill in the grades that are known, or behind a closed gate. Return the indices that the reward must see."""
        sees_all = entry.traits.compares == "always"
        indices = []
        for index, episode in enumerate(episodes):
            if not entry.applies_to(episode.problem.task):
                continue
            if episode.failure:
                grades[index][entry.name] = Grade(None, episode.failure)
                continue
            settled = self._behind_a_closed_gate(entry, grades[index])
            if known and not settled:
                settled = known[index].get(entry.name)
            if settled:
                grades[index][entry.name] = settled
            if sees_all or not settled:
                indices.append(index)
        return indices

    def _behind_a_closed_gate(self, entry: RewardEntry, earlier: Mapping[str, Grade]) -> Grade | None:
        """Return the reward's grade if its `requires` gate is closed, and None if it is open or there is none."""
        name = entry.options.requires
        if name is None:
            return None
        gate = earlier.get(name, NOT_APPLICABLE)
        if gate.score is None and gate != NOT_APPLICABLE:
            return Grade(None, f"requires {name}, which could not be graded")
        if self.entries[name].passes(gate):
            return None
        return Grade(0.0, f"requires full marks on {name}")

    def _total(self, grades: Mapping[str, Grade], step: int) -> Score:
        parts: dict[str, float | None] = {}
        why, verdicts = {}, {}
        extras: dict[str, Any] = {}
        ungraded, failed, weighted, passed = [], [], [], []
        for name, entry in self.entries.items():
            grade = grades.get(name, NOT_APPLICABLE)
            parts[name] = grade.score
            why[name] = grade.why
            extras.update(grade.extras)
            if grade.verdict:
                verdicts[name] = grade.verdict
            if grade.score is None:
                if grade != NOT_APPLICABLE:
                    ungraded.append(name)
                continue
            weighted.append(entry.weight_at(step) * grade.score)
            if grade.failure:
                failed.append(name)
            if entry.role == "correctness":
                passed.append(entry.passes(grade))

        total = None if ungraded else math.fsum(weighted)
        is_undecided = not passed or any(self.entries[name].role == "correctness" for name in ungraded)
        correct = None if is_undecided else all(passed)
        return Score(total, parts, why, tuple(ungraded), correct, verdicts, tuple(failed), extras)

    def right_answers(self, problem: Problem) -> list[str]:
        """Return the row's right answers, from a built-in correctness reward if there is one."""
        entries = [entry for entry in self.entries.values() if entry.applies_to(problem.task)]
        entries.sort(key=lambda entry: (entry.role == "shaping", not entry.traits.is_built_in))
        return next(filter(None, (entry.reward.right_answers(problem.row) for entry in entries)), [])

    def applies_to(self, task: object) -> bool:
        return any(entry.applies_to(task) for entry in self.entries.values())

    def columns(self) -> set[str]:
        """Return the names of the columns that the rewards may read."""
        try:
            return {"task"}.union(*(entry.reward.columns.names for entry in self.entries.values()))
        except InputError as error:
            raise InputError(f"{self.where[:-1]}: {error}") from None

    @property
    def reads_anything(self) -> bool:
        """Whether some reward is handed every column and the token ids."""
        return any(entry.reward.columns.anything for entry in self.entries.values())

    @property
    def reads_environment(self) -> bool:
        return any(entry.reward.reads_environment for entry in self.entries.values())

    @property
    def needs_whole_groups(self) -> bool:
        return any(entry.traits.compares != "never" for entry in self.entries.values())

    @property
    def token_counters(self) -> list[str]:
        return [name for name, entry in self.entries.items() if entry.traits.counts_tokens]

    @property
    def correctness_entries(self) -> list[RewardEntry]:
        return [entry for entry in self.entries.values() if entry.role == "correctness"]

    def for_correctness(self) -> "Signal":
        """Return the signal of the rewards that decide whether an answer is right, with those that they require."""
        return self._with_their_gates({entry.name for entry in self.correctness_entries})

    def for_early_grading(self) -> "Signal":
        """Return the signal of the slow rewards, with those that they require. All can grade on any thread."""
        can_be_early = set()
        for entry in chain(*self._rounds):
            is_quick = entry.traits.is_built_in and not entry.traits.is_costly and entry.reward.grades_alone
            gate_is_early = entry.options.requires is None or entry.options.requires in can_be_early
            if gate_is_early and (entry.reward.is_slow or is_quick):
                can_be_early.add(entry.name)
        return self._with_their_gates({name for name in can_be_early if self.entries[name].reward.is_slow})

    def _with_their_gates(self, names: set[str]) -> "Signal":
        for entry in chain(*reversed(self._rounds)):
            if entry.name in names and entry.options.requires:
                names.add(entry.options.requires)
        return Signal((entry for name, entry in self.entries.items() if name in names), self.where)

    def passing(self, check: Callable[[RewardEntry], object], faults: Faults) -> "Signal":
        """Return the signal of the rewards for which `check` raises nothing. The others' errors go to `faults`."""
        sound = {}
        for name, entry in self.entries.items():
            try:
                check(entry)
                sound[name] = entry
            except InputError as error:
                faults.add(f"{self.where}{name}: {error}", "rewards")
        return Signal(_without_loose_gates(sound), self.where)

    def check_table(self, columns: Collection[str], cells: Cells, tasks: Sequence[object], data: str) -> None:
        """Load what the rewards for these rows depend on, and refuse rows that do not suit them."""

        def check(entry: RewardEntry) -> None:
            if any(map(entry.applies_to, tasks)):
                entry.reward.prepare()
            entry.check_table(columns, cells, tasks, data)

        with Faults() as faults:
            self.passing(check, faults)


def parse_signal(written: Mapping[str, Mapping[str, Any]], where: str, faults: Faults) -> Signal:
    """Parse a recipe's `rewards:`. Each entry stands alone, so a faulty one is reported and the others are returned."""
    entries: dict[str, RewardEntry] = {}
    for name, keys in written.items():
        with faults.collecting("rewards"):
            entries[name] = RewardEntry.parse(name, keys, where)

    for name, entry in entries.items():
        gate, tasks = entry.options.requires, entry.options.tasks
        if gate and gate not in written:
            faults.add(f"{where}{name}.requires: no reward is named {gate!r}. {suggest(gate, written)}", "rewards")
        elif gate in entries and tasks and not any(map(entries[gate].applies_to, tasks)):
            faults.add(
                f"{where}{name}.requires: {gate} applies to none of this reward's tasks, so it would always score 0. "
                "Give them a task in common."
            )

    with faults.collecting("rewards"):
        return Signal(_without_loose_gates(entries), where)
    return Signal((entry.with_options(requires=None) for entry in entries.values()), where)  # The gates form a cycle.


def _in_gate_order(entries: Mapping[str, RewardEntry], where: str) -> list[list[RewardEntry]]:
    """Sort the rewards into rounds, so that each comes in the round after the one that it requires."""
    order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for name, entry in entries.items():
        order.add(name)
        if entry.options.requires:
            order.add(name, entry.options.requires)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise InputError(f"{where[:-1]}: `requires` forms a cycle: {cycle}. Remove one of them.") from None
    rounds = []
    while order.is_active():
        ready = order.get_ready()
        rounds.append([entry for name, entry in entries.items() if name in ready])
        order.done(*ready)
    return rounds


def _without_loose_gates(entries: Mapping[str, RewardEntry]) -> list[RewardEntry]:
    """Drop each `requires` that names a reward which is not among these."""
    kept = []
    for entry in entries.values():
        is_loose = entry.options.requires not in entries
        kept.append(entry.with_options(requires=None) if is_loose else entry)
    return kept
