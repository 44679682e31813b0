"""Score a run's rollouts under an edited recipe. This needs no model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rewardsmith.data.fingerprints import change_since
from rewardsmith.data.problems import OpenSource
from rewardsmith.episodes import Episode
from rewardsmith.errors import InputError
from rewardsmith.options import Options
from rewardsmith.preparation.data import open_sources
from rewardsmith.preparation.verifiers import ready_to_grade, saved_verifiers
from rewardsmith.recipe.load import Recipe
from rewardsmith.recipe.schema import Settings
from rewardsmith.rewards.base import Grade, fingerprint
from rewardsmith.rewards.context import TrainerState
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.rewards.signal import Score, Signal
from rewardsmith.rollouts.records import Group, scores_of
from rewardsmith.rollouts.scripts import in_environments
from rewardsmith.runs.code import code_of_signal, edited_files
from rewardsmith.runs.folder import RunFolder


@dataclass(frozen=True)
class Replayed:
    """One group of a run, with its scores under the edited recipe."""

    rollouts: Group
    after: list[Score]

    @property
    def before(self) -> list[Score]:
        return scores_of(self.rollouts)

    @property
    def step(self) -> int:
        """The steps that had been trained when it was graded."""
        return self.rollouts[0].step - 1


class Replay:
    """A run, with the data and the rewards that are needed to score its rollouts again."""

    def __init__(self, edited: Recipe, folder: RunFolder) -> None:
        self.folder = folder
        self.info = folder.require_info()
        if not folder.rollout_files():
            raise InputError(f"{folder.path}: the run has no rollouts yet. Try again after its first step.")
        self.original = folder.load_recipe()
        edited = _with_the_runs_keys(edited, self.original)
        edited = replace(edited, reads_data_as_in_0_1=folder.began_with_0_1(), run_folder=folder.path)
        self.sources = self._open_sources(edited)
        self._tasks = [source.tasks(source.train) for source in self.sources]
        self.reused = [name for name in edited.signal.entries if self._is_unchanged(edited, name)]
        """The rewards whose stored scores still hold. Running a program again could take as long as the run did."""
        saved = {name: code for name, code in saved_verifiers(edited, folder).items() if name in self.reused}
        self.edited = ready_to_grade(edited, self.sources, saved)

    def groups(self) -> Iterator[Replayed]:
        """Score one step's rollouts at a time, as training did."""
        epochs = {line["step"]: line["epoch"] for line in self.folder.read_log("metrics.jsonl") if "epoch" in line}
        pace = epochs[max(epochs)] / max(epochs) if epochs else 0.0  # For the steps that were not logged.
        planned_epochs = max(math.ceil(round(pace * self.info["steps"], 6)), 1)
        for file in self.folder.rollout_files():
            groups = list(self.folder.read_groups(file, self.edited.settings.layout))
            if not groups:
                continue
            step = groups[0][0].step - 1
            state = TrainerState(step, self.info["steps"], epochs.get(step, step * pace), planned_epochs)
            episodes = [episode for group in groups for episode in self._with_their_row(group)]
            known = [grades for group in groups for grades in self._reusable_in(group)]
            with in_environments(episodes, self.edited.rules, self._needs_objects) as played:
                scores = iter(self.edited.signal.score(played, self.edited.context(state), known=known))
            for group in groups:
                yield Replayed(group, [next(scores) for _ in group])

    @property
    def _needs_objects(self) -> bool:
        """Whether environments must be rebuilt, for a changed function that reads one. Their own rewards are stored."""
        changed = [entry for name, entry in self.edited.signal.entries.items() if name not in self.reused]
        return any(entry.reward.reads_environment and not entry.traits.is_built_in for entry in changed)

    def _open_sources(self, edited: Recipe) -> list[OpenSource]:
        """Open the recipe's data, and check that it still holds the rows that the run was trained on."""
        stored = self.info["sources"]
        sources = open_sources(edited)
        # There may be more, since a source that was only added for evaluation has no rollouts.
        if len(sources) < len(stored):
            raise InputError(
                f"{edited.path}: the run in {self.folder.path} had {len(stored)} data sources, and this recipe "
                f"has {len(sources)}. Name the same ones, in the same order."
            )
        columns_read = None if edited.signal.reads_anything else {"prompt", *edited.signal.columns()}
        for source, old in zip(sources, stored, strict=False):
            change = change_since(old, source.train, columns_read)
            if change:
                raise InputError(
                    f"{source.train.name}: the data has changed since the run in {self.folder.path}: {change}. The "
                    "rollouts would be graded against other rows than they answer. Restore it, or name an old copy."
                )
        return sources

    def _is_unchanged(self, edited: Recipe, name: str) -> bool:
        """Return whether a reward of the edited recipe would give the scores that the run stored under its name."""
        new = edited.signal.entries[name]
        old = self.original.signal.entries.get(name)
        if old is None or fingerprint(old.reward) != fingerprint(new.reward):
            return False
        if new.traits.compares == "always" or not self._runs_the_same_code(new):
            return False
        # A failure's score depends on the weight's sign, and a group reward's on which completions it is given.
        if (new.traits.judging or new.needs_whole_groups) and _grading_conditions(old) != _grading_conditions(new):
            return False
        if self._what_rewards_see(edited) != self._what_rewards_see(self.original):
            return False
        # A new column may take the place of the one that it read.
        for source, stored in zip(self.sources, self.info["sources"], strict=False):
            columns = source.train.columns
            read_now = [columns[column] for column in new.reward.columns.names if column in columns]
            if any(column not in stored["read"] for column in read_now):
                return False
        return True

    def _runs_the_same_code(self, entry: RewardEntry) -> bool:
        """Whether the user's files are those that scored all of the run's rollouts."""
        if not entry.reward.code_file:
            return entry.traits.is_built_in
        now = code_of_signal(Signal([entry], ""))
        then = self.folder.read_code()
        return now.keys() <= then.keys() and not edited_files(then, now) and not self.folder.has_edited_code()

    def _what_rewards_see(self, recipe: Recipe) -> object:
        """Return the keys, besides its own options, on which any reward's score may depend."""
        columns = [(source.prompt_column, source.renames) for source in recipe.settings.sources()]
        return recipe.settings.layout, recipe.model.max_completion_length, columns[: len(self.info["sources"])]

    def _reusable_in(self, group: Group) -> list[dict[str, Grade]]:
        """Return each rollout's reusable grades. A group reward that left any completion ungraded regrades all."""
        known = [self._reusable_grades(rollout.score) for rollout in group]
        for name in self.reused:
            has_gaps = any(name in rollout.score.ungraded for rollout in group)
            if has_gaps and self.edited.signal.entries[name].needs_whole_groups:
                for grades in known:
                    grades.pop(name, None)
        return known

    def _reusable_grades(self, stored: Score) -> dict[str, Grade]:
        """Return the stored grades that need not be computed again. One behind a closed gate was never computed."""
        grades = {}
        for name in self.reused:
            has_a_gate = self.original.signal.entries[name].options.requires
            gate_was_closed = has_a_gate and stored.why[name].startswith("requires ")
            if stored.parts[name] is not None and not gate_was_closed:
                grades[name] = Grade(stored.parts[name], stored.why[name])
        return grades

    def _with_their_row(self, group: Group) -> Sequence[Episode]:
        """Return a group's episodes with their data set row, which the run folder does not hold."""
        problem = group[0].episode.problem
        source_number, _split, row_number = problem.id.split("/")
        task = self._tasks[int(source_number)][int(row_number)]
        row = self.sources[int(source_number)].train.row(int(row_number), task)
        problem = replace(problem, row=row, task=task)
        return [replace(rollout.episode, problem=problem) for rollout in group]


def _grading_conditions(entry: RewardEntry) -> object:
    return entry.weight_at(0) < 0, entry.options.requires, entry.options.tasks, entry.role


def _with_the_runs_keys(edited: Recipe, original: Recipe) -> Recipe:
    """Take what the edited recipe does not set from the run: the layout, the lengths, and data if it names none."""
    inherited = original.settings
    if edited.settings.sources():
        inherited = Settings(layout=original.settings.layout)
    settings = inherited.model_copy(update=_keys_set_in(edited.settings))
    model = original.model.model_copy(update=_keys_set_in(edited.model))
    return replace(edited, settings=settings, model=model, defaults=original.defaults)


def _keys_set_in(options: Options) -> dict[str, Any]:
    return {key: getattr(options, key) for key in options.model_fields_set}
