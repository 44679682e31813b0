"""Score a run's rollouts under an edited recipe. This needs no model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from rewardsmith.answers.completion import read_completion
from rewardsmith.data.fingerprints import change_since
from rewardsmith.data.problems import OpenSource, open_sources
from rewardsmith.errors import InputError
from rewardsmith.options import Options
from rewardsmith.recipe.load import Recipe
from rewardsmith.recipe.schema import Settings
from rewardsmith.rewards.base import Grade, Sample, TokenCount
from rewardsmith.rewards.signal import Result
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.verifiers import saved_verifiers, supply_verifiers

Rollout = Mapping[str, Any]


@dataclass(frozen=True)
class Replayed:
    """One group."""

    rollouts: Sequence[Rollout]
    before: list[Result]
    after: list[Result]

    @property
    def step(self) -> int:
        """The steps that had been trained when it was graded."""
        return int(self.rollouts[0]["step"]) - 1


class Replay:
    def __init__(self, edited: Recipe, folder: RunFolder) -> None:
        self.folder, self.info = folder, folder.require_info()
        if not folder.rollout_files():
            raise InputError(f"{folder.path}: the run has no rollouts yet. Try again after its first step.")
        self.original = folder.load_recipe()
        self.edited = _completed(edited, self.original)
        self.sources = self._open_sources()
        self._tasks = [source.tasks(source.train) for source in self.sources]
        self.reused = [name for name in self.edited.signal.terms if self._is_unchanged(name)]
        """The rewards whose stored scores still hold. Running a program again could take as long as the run did."""
        saved = saved_verifiers(self.edited, folder)
        supply_verifiers(self.edited, self.sources, {name: saved[name] for name in self.reused if name in saved})

    def groups(self) -> Iterator[Replayed]:
        for file in self.folder.rollout_files():
            if not (groups := list(self.folder.read_groups(file))):
                continue
            rollouts = [rollout for group in groups for rollout in group]
            state = SimpleNamespace(global_step=rollouts[0]["step"] - 1, max_steps=self.info["steps"], epoch=0.0)
            context = self.edited.reader().context(step=state.global_step, trainer_state=state)
            samples = [sample for group in groups for sample in self._samples(group)]
            results = iter(self.edited.signal.score(samples, context, known=list(map(self._known, rollouts))))
            for group in groups:
                yield Replayed(group, list(map(Result.from_record, group)), [next(results) for _ in group])

    def _open_sources(self) -> list[OpenSource]:
        stored, sources = self.info["sources"], open_sources(self.edited)
        # A source that was only added for evaluation has no rollouts.
        if len(sources) < len(stored):
            raise InputError(
                f"{self.edited.path}: the run in {self.folder.path} had {len(stored)} data sources, and this recipe "
                f"has {len(sources)}. Name the same ones, in the same order."
            )
        signal = self.edited.signal
        reads_any = any(term.reward.is_users_code for term in signal.terms.values())
        for source, old in zip(sources, stored, strict=False):
            if change := change_since(old, source.train, None if reads_any else {"prompt", *signal.columns()}):
                raise InputError(
                    f"{source.train.name}: the data has changed since the run in {self.folder.path}: {change}. The "
                    "rollouts would be graded against other rows than they answer. Restore it, or name an old copy."
                )
        return sources

    @property
    def _grades_alike(self) -> bool:
        def reading(recipe: Recipe) -> object:
            sources = [(source.prompt_column, source.columns) for source in recipe.settings.sources()]
            return recipe.reader(), sources[: len(self.info["sources"])]

        return reading(self.edited) == reading(self.original)

    def _is_unchanged(self, name: str) -> bool:
        new, old = self.edited.signal.terms[name].reward, self.original.signal.terms.get(name)
        is_alike = old is not None and self._grades_alike and old.reward.fingerprint() == new.fingerprint()
        if not is_alike or new.code_file or new.compares_within_group:
            return False
        # A new column may take the place of the one that it read.
        return all(
            source.train.columns[column] in stored["read"]
            for source, stored in zip(self.sources, self.info["sources"], strict=False)
            for column in set().union(*new.needs(), new.also_reads) & source.train.columns.keys()
        )

    def _known(self, rollout: Rollout) -> dict[str, Grade]:
        def was_graded(name: str) -> bool:
            gate = self.original.signal.terms[name].placement.requires
            return rollout["parts"][name] is not None and not (gate and rollout["why"][name].startswith("requires "))

        return {name: Grade(rollout["parts"][name], rollout["why"][name]) for name in self.reused if was_graded(name)}

    def _samples(self, group: Sequence[Rollout]) -> Iterator[Sample]:
        number, _, index = group[0]["row_id"].split("/")
        task = self._tasks[int(number)][int(index)]
        row = self.sources[int(number)].train.row(int(index), task)
        for rollout in group:
            text, prompt = rollout["completion"], rollout["prompt"]
            completion = read_completion(text, finished=rollout["finished"], layout=self.edited.settings.layout)
            written = text.removeprefix("<think>") if rollout.get("opened") else text
            output = written if isinstance(prompt, str) else [{"role": "assistant", "content": written}]
            ids = rollout.get("completion_ids") or TokenCount(rollout["tokens"], "the run kept no token ids")
            yield Sample(completion, row, output, prompt, ids, rollout["group"])


def _completed(edited: Recipe, original: Recipe) -> Recipe:
    """What the recipe does not set is the run's: its layout and lengths, and its data if the recipe names none."""

    def given(options: Options) -> dict[str, Any]:
        return {key: getattr(options, key) for key in options.model_fields_set}

    base = Settings(layout=original.settings.layout) if edited.settings.sources() else original.settings
    model = original.model.model_copy(update=given(edited.model))
    return replace(
        edited, settings=base.model_copy(update=given(edited.settings)), model=model, defaults=original.defaults
    )
