"""Give each `verifier` reward that names no file its code: from a run folder, or by synthesis from the data."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rewardsmith.data.problems import OpenSource
from rewardsmith.data.synth_golds import references_in
from rewardsmith.errors import InputError, RefusalError, read_text
from rewardsmith.preparation.data import open_sources
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.modules.verifier import Verifier
from rewardsmith.rewards.signal import Signal
from rewardsmith.runs.folder import RunFolder
from rewardsmith.synth.synthesis import Reference, synthesize

log = logging.getLogger(__name__)


def ready_to_grade(
    recipe: Recipe, sources: Sequence[OpenSource] = (), saved: Mapping[str, str] | None = None
) -> Recipe:
    """Return the recipe with a signal that can grade. The data is opened only if it is needed and not given.

    `saved` holds code to use in place of synthesizing it. By default, a run folder's recipe.yaml gets that run's own.
    """
    if saved is None:
        folder = RunFolder(recipe.path.parent)
        saved = saved_verifiers(recipe, folder) if (folder.path / "run.json").exists() else {}
    entries = dict(recipe.signal.entries)
    for name, verifier in _without_a_file(recipe.signal).items():
        code = saved.get(name)
        if code is None:
            sources = sources or _open_for(name, recipe)
            code = _synthesize(name, verifier, recipe.signal, sources)
        entries[name] = replace(entries[name], reward=verifier.with_source(code))
    return replace(recipe, signal=Signal(entries.values(), recipe.signal.where))


def saved_verifiers(recipe: Recipe, folder: RunFolder) -> dict[str, str]:
    """Return the code that a run keeps for these rewards, under each one's name."""
    files = {name: folder.verifier(name) for name in _without_a_file(recipe.signal)}
    return {name: read_text(file) for name, file in files.items() if file.exists()}


def synthesized_verifiers(signal: Signal) -> dict[str, str]:
    """Return the code that `ready_to_grade` supplied, under each reward's name."""
    return {name: verifier.synthesized_source or "" for name, verifier in _without_a_file(signal).items()}


def _open_for(name: str, recipe: Recipe) -> list[OpenSource]:
    if not recipe.settings.sources():
        raise InputError(
            f"{recipe.signal.where}{name} has no verifier. Set its `path` to a file from `rewardsmith synth`, or set "
            "dataset_name, so that one can be synthesized."
        )
    return open_sources(recipe)


def _synthesize(name: str, verifier: Verifier, signal: Signal, sources: Sequence[OpenSource]) -> str:
    where = f"{signal.where}{name}"
    columns = verifier.columns.names
    references: list[Reference] = []
    for source in sources:
        for reference, task in zip(references_in(source.train, columns), source.tasks(source.train), strict=True):
            if reference.gold and signal.entries[name].applies_to(task):
                references.append(reference)
    present = [column for column in columns if any(column in source.train.columns for source in sources)]
    column = (present or columns)[0]

    try:
        result = synthesize(references, column, verifier)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if result.refusal or not result.detection:
        raise RefusalError(f"{where}: no verifier can be synthesized from {column!r}: {result.refusal}")
    log.info(
        "%s: synthesized a %s verifier from %d references, with a discrimination of %.2f.",
        name,
        result.detection.family.name,
        len(references),
        result.discrimination,
    )
    return result.source


def _without_a_file(signal: Signal) -> dict[str, Verifier]:
    rewards = {name: entry.reward for name, entry in signal.entries.items()}
    return {name: reward for name, reward in rewards.items() if isinstance(reward, Verifier) and not reward.path}
