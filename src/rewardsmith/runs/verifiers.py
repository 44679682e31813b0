"""Supply the `verifier` rewards that name no file: from a run folder, or by synthesis from the training data."""

import logging
from collections.abc import Collection, Mapping, Sequence

from rewardsmith.data.problems import OpenSource, open_sources
from rewardsmith.data.synth_golds import references_in
from rewardsmith.errors import InputError, RefusalError, read_text
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.modules.verifier import Verifier
from rewardsmith.runs.folder import RunFolder
from rewardsmith.synth.synthesis import Reference, synthesize

log = logging.getLogger(__name__)


def supply_verifiers(recipe: Recipe, opened: Sequence[OpenSource] = (), given: Mapping[str, str] | None = None) -> None:
    """Outside training. Unless some are `given`, the recipe.yaml of a run folder gets that run's own."""
    folder = RunFolder(recipe.path.parent)
    if given is None:
        given = saved_verifiers(recipe, folder) if (folder.path / "run.json").exists() else {}
    sources = dict(given)
    if missing := sorted(_without_a_file(recipe).keys() - sources.keys()):
        if not recipe.settings.sources():
            raise InputError(
                f"{recipe.signal.where}{missing[0]} has no verifier. Set its `path` to a file from "
                "`rewardsmith synth`, or set dataset_name, so that one can be synthesized."
            )
        sources |= synthesize_verifiers(recipe, opened or open_sources(recipe), but_not=sources)
    adopt_verifiers(recipe, sources)


def saved_verifiers(recipe: Recipe, folder: RunFolder) -> dict[str, str]:
    files = {name: folder.verifier(name) for name in _without_a_file(recipe)}
    return {name: read_text(file) for name, file in files.items() if file.exists()}


def synthesize_verifiers(recipe: Recipe, opened: Sequence[OpenSource], but_not: Collection[str]) -> dict[str, str]:
    sources = {}
    for name, reward in _without_a_file(recipe).items():
        if name in but_not:
            continue
        (columns,), term, where = reward.needs(), recipe.signal.terms[name], f"{recipe.signal.where}{name}"
        references: list[Reference] = []
        for each in opened:
            rows = zip(references_in(each.train, columns), each.tasks(each.train), strict=True)
            references += [reference for reference, task in rows if reference.gold and term.applies_to(task)]
        column = next((name for name in columns if any(name in each.train.columns for each in opened)), columns[0])
        try:
            result = synthesize(references, column, reward)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        if result.refusal or not result.detection:
            raise RefusalError(f"{where}: no verifier can be synthesized from {column!r}: {result.refusal}")
        log.info(
            "%s: synthesized a %s verifier from %d references, with a discrimination of %.2f.",
            *(name, result.detection.family.name, len(references), result.discrimination),
        )
        sources[name] = result.source
    return sources


def adopt_verifiers(recipe: Recipe, sources: Mapping[str, str]) -> None:
    for name, source in sources.items():
        _without_a_file(recipe)[name].adopt(source)


def _without_a_file(recipe: Recipe) -> dict[str, Verifier]:
    rewards = {name: term.reward for name, term in recipe.signal.terms.items()}
    return {name: reward for name, reward in rewards.items() if isinstance(reward, Verifier) and not reward.path}
