"""Write what `filter` or `generate` keeps, as a data set that a recipe can name."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rewardsmith.data.files import is_a_table
from rewardsmith.data.problems import OpenSource, Problems
from rewardsmith.data.splits import Splits
from rewardsmith.data.tables import Table
from rewardsmith.data.writing import write_rows
from rewardsmith.drafts import replacing
from rewardsmith.errors import InputError, read_text
from rewardsmith.evaluation.shards import Shards
from rewardsmith.recipe.document import ONE_SOURCE, dump_document, with_full_paths
from rewardsmith.recipe.load import Recipe
from rewardsmith.redaction import redact_settings
from rewardsmith.rollouts.flat_prompts import PASS_RATE
from rewardsmith.runs.files import write_atomically

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Output:
    """Where the data set goes: a folder that holds every split, or one file of training rows."""

    path: Path
    command: Literal["filter", "generate"] = "filter"

    @property
    def is_file(self) -> bool:
        return is_a_table(self.path)

    @property
    def shards(self) -> Shards:
        name = "pass_rates" if self.command == "filter" else "traces"
        return Shards(self.path.with_suffix(f".{name}") if self.is_file else self.path / name)

    def check(self, recipe: Recipe) -> None:
        """Refuse a path that cannot hold the recipe's data, or that holds files which the command did not write."""
        sources = recipe.settings.sources()
        if self.is_file and self.path.suffix.lower() not in (".jsonl", ".parquet"):
            raise InputError(f"{self.path}: name a folder, or a file that ends in .jsonl or .parquet.")
        if self.is_file and len(sources) > 1:
            raise InputError(f"{self.path}: the recipe has several sources, which one file cannot hold. Name a folder.")
        for source in sources:
            for name in (source.name, source.test_name):
                if name and Path(name).resolve().is_relative_to(self.path.resolve()):
                    raise InputError(f"{self.path} holds the recipe's own data. Choose another output.")
        is_taken = self.path.is_file() or any(self.path.glob("*"))
        if is_taken and not self.shards.folder.is_dir():
            raise InputError(f"{self.path} exists, and was not written by `{self.command}`. Choose another output.")


def write_filtered_data(
    recipe: Recipe, splits: Splits, kept: Problems, rates: Mapping[str, float | None], output: Output
) -> str:
    """Write the kept rows with their pass rates, and return a message that says how to train on them.

    A folder also gets the test and validation rows, and a recipe that extends the given one.
    """
    if output.is_file:
        _write_training_rows(output.path, splits.origins[0].train, kept, rates)
        return f"Wrote {output.path}, with the training rows alone. Name it as dataset_name."

    def write_train(folder: Path, origin: OpenSource) -> bool:
        return _write_training_rows(folder / f"train{_suffix(origin.train)}", origin.train, kept, rates)

    return write_folder(recipe, splits, output, write_train, {})


def write_folder(
    recipe: Recipe,
    splits: Splits,
    output: Output,
    write_train: Callable[[Path, OpenSource], bool],
    keys: Mapping[str, Any],
) -> str:
    """Write each source's splits, and a recipe with these further `keys`. `write_train` says if it wrote any rows."""
    path = output.path
    sources = []
    has_every_test = True
    for origin in splits.origins:
        folder = path / f"source-{origin.number}" if len(splits.origins) > 1 else path
        folder.mkdir(exist_ok=True)
        has_train = write_train(folder, origin)
        # These are not filtered: a model that chose its own test would score too well on it.
        has_test = _copy_split(folder / "test", origin.test, origin.train, splits.held_out)
        has_every_test &= has_test or not has_train
        if has_test:
            _copy_split(folder / "validation", origin.validation, origin.train, splits.validation)
        if has_train or has_test:
            sources.append(_source_keys(recipe, origin, os.path.relpath(folder, path), has_train))

    overrides = {key: value for key, value in with_full_paths(dict(recipe.overrides)).items() if key not in ONE_SOURCE}
    new_recipe = {"extends": str(recipe.path.resolve()), **overrides, "datasets": sources, **keys}
    if not has_every_test:
        new_recipe["dataset_test_size"] = 0  # Rows that the model has chosen must not become its test.
    recipe_path = _write_recipe(output, dump_document(redact_settings(new_recipe)))
    return f"Wrote {path}. Train on it with --config {recipe_path}."


def _write_recipe(output: Output, text: str) -> Path:
    """Write recipe.yaml, unless the user has edited it. Return the file that was written."""
    path = output.path / "recipe.yaml"
    as_written = output.shards.folder / "recipe.yaml"
    unedited = [text, read_text(as_written)] if as_written.exists() else [text]
    if path.exists() and read_text(path) not in unedited:
        log.warning("warning: %s has been edited, and is left as it is.", path)
        path = path.with_suffix(".new.yaml")
    else:
        write_atomically(as_written, text)
    write_atomically(path, text)
    return path


def _source_keys(recipe: Recipe, origin: OpenSource, folder: str, has_train: bool) -> dict[str, Any]:
    """Return the item of `datasets:` that names a source's filtered copy in `folder`."""
    keys = origin.source.model_dump(exclude={"size", "options"})
    listed = recipe.settings.datasets
    own_keys = listed[origin.number].model_fields_set if listed else set()
    for key in {"system_prompt", "tools", "environment"} - own_keys:
        del keys[key]  # The recipe's own value stays a default, so that a later change to it takes effect.
    keys |= {
        "name": folder,
        "config": None,
        "fraction": 1.0,
        "held_out": not has_train,
        "train_split": "train",
        "test_split": None,
        "test_name": None,
    }
    if not has_train:
        keys["share"] = None
    return keys


def _write_training_rows(path: Path, train: Table, kept: Problems, rates: Mapping[str, float | None]) -> bool:
    """Write the kept problems of one table in its order, with a `pass_rate` column. Return whether there are any."""
    problems = kept.of_table(train).in_row_order()
    added = {PASS_RATE: [rates.get(problem.id) for problem in problems]}
    return _save(path, train, problems.rows.tolist(), **added)


def _copy_split(stem: Path, split: Table | None, train: Table, chosen: Problems) -> bool:
    """Copy a source's split, or if it has none, the rows of `train` chosen for it. Return whether there are any."""
    if split:
        return _save(stem.with_suffix(_suffix(split)), split, range(len(split)))
    indices = chosen.of_table(train).in_row_order().rows.tolist()
    return _save(stem.with_suffix(_suffix(train)), train, indices)


def _save(path: Path, table: Table, indices: Sequence[int], **added_columns: Sequence[Any]) -> bool:
    return save(
        path, bool(indices), lambda draft: write_rows(draft, path.suffix.lower(), table, indices, added_columns)
    )


def save(path: Path, has_rows: bool, write: Callable[[Path], None]) -> bool:
    """Write a file atomically, and return `has_rows`. Without any, an earlier file is removed."""
    if has_rows:
        with replacing(path) as draft:
            write(draft)
    else:
        path.unlink(missing_ok=True)
    return has_rows


def _suffix(table: Table) -> str:
    return ".parquet" if table.is_arrow else ".jsonl"
