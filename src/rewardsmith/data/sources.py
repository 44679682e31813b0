"""Open one source's training rows and, if it has them, its held-out and validation rows."""

import re
from collections.abc import Collection
from pathlib import Path

from rewardsmith.data.tables import SUFFIXES, Table, name_columns, read_table
from rewardsmith.errors import InputError, suggest
from rewardsmith.recipe.schema import Source

_HELD_OUT_SPLITS = ("test", "validation")


def open_source(source: Source, expected: Collection[str], validates: bool) -> tuple[Table, Table | None, Table | None]:
    """Its training, held-out and validation rows. A source that is held out has an empty table for the first."""
    expected = {*expected, source.prompt_column, *source.columns.values()}
    held_out = (source.test_split,) if source.test_split else _HELD_OUT_SPLITS
    if source.held_out:
        # Many benchmarks have a single split, which the Hub calls train.
        splits = held_out if source.test_split else (*held_out, "train")
        whole = _open(source.name, source.config, splits, expected, required=True)
        return Table(source.name, [], {}), whole and _renamed(whole, source), None
    train = open_split(source.name, source.config, source.train_split, expected)
    test, validation, has_splits = None, None, not Path(source.name).is_file()
    if source.test_name:
        test = _open(source.test_name, None, held_out, expected, required=True)
    elif has_splits:
        test = _open(source.name, source.config, held_out, expected, required=source.test_split is not None)
    if validates and has_splits and test:
        validation = _open(source.name, source.config, ("validation",), expected, required=False)
        validation = None if validation and validation.name in (train.name, test.name) else validation
    return _renamed(train, source), test and _renamed(test, source), validation and _renamed(validation, source)


def open_split(name: str, config: str | None, split: str, expected: Collection[str]) -> Table:
    table = _open(name, config, (split,), expected, required=True)
    assert table is not None
    return table


def _open(
    name: str, config: str | None, splits: tuple[str, ...], expected: Collection[str], required: bool
) -> Table | None:
    """The first of `splits` that exists. A file is its own only split."""
    path = Path(name)
    if "[" in splits[0] and (path.is_file() or any(path.glob("train.*"))):
        raise InputError(f"{name}: the slice {splits[0]} works only on a Hub data set. Shorten the file instead.")
    if path.is_file():
        return read_table(path, expected)
    if not path.is_dir() and (path.suffix.lower() in SUFFIXES or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)):
        raise InputError(f"{name}: no such file or folder beside the recipe or in the working folder.")
    files = [file for file in sorted(path.glob("*")) if file.suffix.lower() in SUFFIXES]
    stems = {file.stem.lower() for file in files}
    if stems & {"train", *_HELD_OUT_SPLITS, *map(str.lower, splits)}:
        for split in splits:
            if len(matches := [file for file in files if file.stem.lower() == split.lower()]) > 1:
                raise InputError(f"{name}: {' and '.join(file.name for file in matches)} are the same split. Keep one.")
            if matches:
                return read_table(matches[0], expected)
        available = stems
    else:
        table, available = _open_with_datasets(name, config, splits, expected)
        if table is not None:
            return table
    if required:
        benchmark = " A benchmark goes under `datasets:`, with `held_out: true`." * (available == {"test"})
        raise InputError(f"{name}: has no split {splits[0]!r}. {suggest(splits[0], sorted(available))}{benchmark}")
    return None


def _open_with_datasets(
    name: str, config: str | None, splits: tuple[str, ...], expected: Collection[str]
) -> tuple[Table | None, set[str]]:
    """A Hub data set, or a folder that is laid out like one."""
    import datasets

    try:
        if Path(name).is_dir() and "[" not in splits[0] and (shards := _text_shards(name, config)):
            files = next((shards[split] for split in splits if split in shards), None)
            return _joined(name, files, expected) if files else None, set(shards)
        available = set(datasets.load_dataset(name, config))
        # A split may be a slice, such as train[:1000].
        split = next((split for split in splits if re.split(r"[\[+]", split)[0] in available), None)
        rows = None if split is None else datasets.load_dataset(name, config, split=split)
    except InputError:
        raise
    except Exception as error:  # datasets passes on the errors of the Hub, the network and Arrow, with no common base.
        raise InputError(
            f"{name}: neither a file, a folder with a train.* file, nor a Hub data set that can be loaded. "
            f"({type(error).__name__}: {' '.join(str(error).split())[:300]})"
        ) from None
    if rows is None:
        return None, available
    if len(rows) == 0:
        raise InputError(f"{name}: the split {split!r} is empty: it has no rows.")
    return Table(f"{name}/{split}", rows, name_columns(rows.column_names, expected, name)), available


def _text_shards(folder: str, config: str | None) -> dict[str, list[Path]]:
    """Each split's files, if they are text. `datasets` would guess their types, and make the gold 007 a number."""
    import datasets

    found = datasets.load_dataset_builder(folder, config).config.data_files or {}
    shards = {str(split): list(map(Path, files)) for split, files in found.items()}
    suffixes = {file.suffix.lower() for files in shards.values() for file in files}
    return shards if suffixes <= set(SUFFIXES) - {".parquet"} else {}


def _joined(folder: str, files: list[Path], expected: Collection[str]) -> Table:
    tables = [read_table(file, expected) for file in files]
    if not tables[1:]:
        return tables[0]
    name, rows = f"{files[0]} and {len(files) - 1} more", [row for table in tables for row in table.rows]
    return Table(name, rows, name_columns(dict.fromkeys(key for row in rows for key in row), expected, folder))


def _renamed(table: Table, source: Source) -> Table:
    """Give the source's columns the names that the rewards read, and its prompts the name `prompt`."""
    wanted = {"prompt": source.prompt_column, **source.columns}
    for name, original in wanted.items():
        if original not in table.columns:
            key = "dataset_prompt_column" if name == "prompt" else f"columns.{name}"
            raise InputError(
                f"{table.name}: has no column {original!r}. Set {key} to one of: {', '.join(table.columns)}."
            )
    return table.renamed(wanted)
