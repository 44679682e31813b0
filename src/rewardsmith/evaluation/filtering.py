"""Keep the prompts that a model sometimes solves, as a data set that a recipe can name."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardsmith.data.problems import OpenSource, ProblemRef
from rewardsmith.data.splits import Splits
from rewardsmith.data.tables import SUFFIXES, Table
from rewardsmith.data.writing import write_rows
from rewardsmith.episodes import Policy
from rewardsmith.errors import InputError
from rewardsmith.evaluation.pass_rates import PassRates, Shard, is_settled
from rewardsmith.recipe.document import dump_document
from rewardsmith.recipe.load import Recipe
from rewardsmith.redaction import redact_settings
from rewardsmith.rewards.base import fingerprint
from rewardsmith.runs.code import code_of_signal, digest_of
from rewardsmith.runs.files import replacing, write_atomically, writing_to
from rewardsmith.wording import pluralize


@dataclass(frozen=True)
class Band:
    """Both ends belong to it. Without an end, only a rate of 0, or of 1, is outside."""

    lowest: float | None
    highest: float | None

    def place(self, rate: float | None) -> str:
        if rate is None:
            return "ungraded"
        if rate == 0 if self.lowest is None else rate < self.lowest:
            return "too hard"
        return "too easy" if (rate == 1 if self.highest is None else rate > self.highest) else "kept"


@dataclass(frozen=True)
class Output:
    """A folder that holds every split, or one file of training rows."""

    path: Path

    @property
    def is_file(self) -> bool:
        return self.path.suffix.lower() in SUFFIXES

    @property
    def rates(self) -> PassRates:
        return PassRates(self.path.with_suffix(".pass_rates") if self.is_file else self.path / "pass_rates")

    def check(self, recipe: Recipe) -> None:
        if self.is_file and self.path.suffix.lower() not in (".jsonl", ".parquet"):
            raise InputError(f"{self.path}: name a folder, or a file that ends in .jsonl or .parquet.")
        if self.is_file and len(recipe.settings.sources()) > 1:
            raise InputError(f"{self.path}: the recipe has several sources, which one file cannot hold. Name a folder.")
        names = [name for source in recipe.settings.sources() for name in (source.name, source.test_name) if name]
        if any(Path(name).resolve().is_relative_to(self.path.resolve()) for name in names):
            raise InputError(f"{self.path} holds the recipe's own data. Choose another output.")
        is_taken = self.path.is_file() or any(self.path.glob("*"))
        if is_taken and not self.rates.folder.is_dir():
            raise InputError(f"{self.path} exists, and was not written by `filter`. Choose another output.")


def filter_prompts(
    recipe: Recipe,
    splits: Splits,
    policy: Callable[[], Policy],
    settings: Mapping[str, Any],
    band: Band,
    shard: Shard,
    output: Output,
) -> str:
    """`settings` are those of the sampling. The shard that finishes last writes the data set. Return what happened."""
    everything = [problem for part in splits.parts for problem in part.train]
    judges = [entry for entry in recipe.signal.entries.values() if entry.role == "correctness"]
    problems = [problem for problem in everything if any(entry.applies_to(problem.task) for entry in judges)]
    if not problems:
        raise InputError(
            f"{recipe.path}: no correctness reward applies to a training prompt, so there are no pass rates. Add one, "
            "or give your own reward `role: correctness`."
        )
    if output.path.suffix.lower() == ".parquet" and not problems[0].table.is_arrow:
        raise InputError(
            f"{output.path}: Parquet would retype the cells of a text file. Name a .jsonl file or a folder."
        )
    depends_on: dict[str, Any] = {"layout": recipe.settings.layout, "data": splits.digest}
    depends_on |= {f"rewards.{entry.name}": fingerprint(entry.reward) + str(entry.full_marks) for entry in judges}
    code = code_of_signal(recipe.signal.for_correctness())
    depends_on["code"] = {file: digest_of(source) for file, source in code.items()}
    with writing_to(output.path):
        output.rates.open(dict(settings) | depends_on)
        output.rates.sample(policy, recipe, problems, settings["samples"], shard)
        records = output.rates.read()
        if missing := sum(problem.id not in records for problem in problems):
            return (
                f"Shard {shard.index} of {shard.count} is done, and {pluralize(missing, 'prompt')} of other shards are "
                f"not. The last shard to finish writes {output.path}."
            )
        # A user's function returns None for a row that it does not apply to.
        unjudged = {id_ for id_, record in records.items() if record["pass_rate"] is None and is_settled(record)}
        problems = [problem for problem in problems if problem.id not in unjudged]
        rates = {problem.id: records[problem.id]["pass_rate"] for problem in problems}
        places = Counter(map(band.place, rates.values()))
        outcome = ", ".join(f"{places[place]:,} {place}" for place in ("kept", "too hard", "too easy"))
        if places["ungraded"]:
            why = next(records[id_]["why"] for id_, rate in rates.items() if rate is None)
            outcome += f", {places['ungraded']:,} ungraded ({why}), which the same command tries again"
        summary = f"{pluralize(len(problems), 'prompt')}, {settings['samples']} samples each: {outcome}."
        if not places["kept"]:
            raise InputError(f"{summary} Widen --min-pass-rate and --max-pass-rate, which needs no new sampling.")
        if others := len(everything) - len(problems):
            summary += f" Also kept: {pluralize(others, 'prompt')} with no correctness reward."
        kept = [each for each in everything if each.id not in rates or band.place(rates[each.id]) == "kept"]
        return f"{summary}\n{_write(recipe, splits, kept, rates, output)}"


def _write(
    recipe: Recipe, splits: Splits, kept: Sequence[ProblemRef], rates: Mapping[str, float | None], output: Output
) -> str:
    def write_training_rows(origin: OpenSource, path: Path) -> bool:
        own = sorted((problem for problem in kept if problem.table is origin.train), key=lambda each: each.index)
        return _save(path, origin.train, [each.index for each in own], pass_rate=[rates.get(each.id) for each in own])

    if output.is_file:
        write_training_rows(splits.origins[0], output.path)
        return f"Wrote {output.path}, with the training rows alone. Name it as dataset_name."
    sources = []
    for origin in splits.origins:
        folder = output.path / f"source-{origin.number}" if splits.origins[1:] else output.path
        folder.mkdir(exist_ok=True)
        trains = write_training_rows(origin, folder / f"train{_suffix(origin.train)}")
        # These stay whole: a model that chose its own test would flatter itself.
        has_test = _copy(origin.test, origin.train, splits.held_out, folder / "test")
        if has_test:
            _copy(origin.validation, origin.train, splits.validation, folder / "validation")
        moved = {"name": os.path.relpath(folder, output.path), "config": None, "fraction": 1.0, "held_out": not trains}
        moved |= {"train_split": "train", "test_split": None, "test_name": None}
        if trains or has_test:
            # The recipe's own system_prompt stays a default, so that a later change to it takes effect.
            listed = recipe.settings.datasets
            has_own = listed and "system_prompt" in listed[origin.number].model_fields_set
            keys = origin.source.model_dump(exclude=None if has_own else {"system_prompt"})
            sources.append(keys | moved | ({} if trains else {"share": None}))
    child = {"extends": str(recipe.path.resolve()), "datasets": sources, "dataset_test_size": 0}
    write_atomically(output.path / "recipe.yaml", dump_document(redact_settings(child)))
    return f"Wrote {output.path}. Train on it with --config {output.path / 'recipe.yaml'}."


def _copy(own: Table | None, train: Table, chosen: Sequence[ProblemRef], stem: Path) -> bool:
    """A split of its own, or else the rows that were carved for it. Return whether there are any."""
    table = own or train
    indices = range(len(own)) if own else sorted(problem.index for problem in chosen if problem.table is train)
    return _save(stem.with_suffix(_suffix(table)), table, indices)


def _save(path: Path, table: Table, indices: Sequence[int], **added: Sequence[Any]) -> bool:
    if not indices:
        path.unlink(missing_ok=True)
        return False
    with replacing(path) as draft:
        write_rows(draft, path.suffix.lower(), table, indices, added)
    return True


def _suffix(table: Table) -> str:
    return ".parquet" if table.is_arrow else ".jsonl"
