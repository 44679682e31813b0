"""Open a data source's training rows and, if it has them, its held-out and validation rows.

A source is a file, a folder or a Hub data set. Throughout, `expected` holds the column names that the caller looks for.
"""

import re
from collections.abc import Collection
from pathlib import Path

from rewardsmith.data.column_names import name_columns
from rewardsmith.data.tables import SUFFIXES, Table, read_table
from rewardsmith.errors import InputError, suggest
from rewardsmith.recipe.schema import Source

_HELD_OUT_SPLITS = ("test", "validation")
_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_TEXT_SUFFIXES = set(SUFFIXES) - {".parquet"}


def open_source(source: Source, expected: Collection[str], validates: bool) -> tuple[Table, Table | None, Table | None]:
    """Return the training, held-out and validation tables. A source that is held out has an empty training table."""
    expected = {*expected, source.prompt_column, *source.columns.values()}
    if source.held_out:
        benchmark = _open_benchmark(source, expected)
        return Table(source.name, [], {}), _renamed(benchmark, source), None

    train = open_split(source.name, source.config, source.train_split, expected)
    test = _open_test(source, expected)
    validation = None
    if validates and test:
        validation = _open_validation(source, expected, taken=(train.name, test.name))

    train = _renamed(train, source)
    if test:
        test = _renamed(test, source)
    if validation:
        validation = _renamed(validation, source)
    return train, test, validation


def open_split(name: str, config: str | None, split: str, expected: Collection[str]) -> Table:
    """Open one split of a file, a folder or a Hub data set."""
    return _require_split(name, config, (split,), expected)


def _open_benchmark(source: Source, expected: Collection[str]) -> Table:
    if source.test_split:
        return open_split(source.name, source.config, source.test_split, expected)
    # Many benchmarks have a single split, which the Hub calls train.
    return _require_split(source.name, source.config, (*_HELD_OUT_SPLITS, "train"), expected)


def _open_test(source: Source, expected: Collection[str]) -> Table | None:
    """Open a source's held-out rows. They may be absent, unless the recipe names them."""
    splits = (source.test_split,) if source.test_split else _HELD_OUT_SPLITS
    if source.test_name:
        return _require_split(source.test_name, None, splits, expected)
    if Path(source.name).is_file():
        return None
    if source.test_split is not None:
        return _require_split(source.name, source.config, splits, expected)
    table, _ = _find_split(source.name, source.config, splits, expected)
    return table


def _open_validation(source: Source, expected: Collection[str], taken: Collection[str]) -> Table | None:
    """Open a source's validation split, unless it is one of the tables named in `taken`."""
    if Path(source.name).is_file():
        return None
    table, _ = _find_split(source.name, source.config, ("validation",), expected)
    if table is None or table.name in taken:
        return None
    return table


def _require_split(name: str, config: str | None, splits: tuple[str, ...], expected: Collection[str]) -> Table:
    """Open the first of `splits` that exists. It is an error if none does."""
    table, available = _find_split(name, config, splits, expected)
    if table is not None:
        return table
    message = f"{name}: has no split {splits[0]!r}. {suggest(splits[0], sorted(available))}"
    if available == {"test"}:
        message += " A benchmark goes under `datasets:`, with `held_out: true`."
    raise InputError(message)


def _find_split(
    name: str, config: str | None, splits: tuple[str, ...], expected: Collection[str]
) -> tuple[Table | None, set[str]]:
    """Return the first of `splits` that exists, and the names of all that there are. A file serves as any split."""
    path = Path(name)
    if _is_slice(splits[0]) and (path.is_file() or any(path.glob("train.*"))):
        raise InputError(f"{name}: the slice {splits[0]} works only on a Hub data set. Shorten the file instead.")
    if path.is_file():
        return read_table(path, expected), set()
    may_be_on_the_hub = path.suffix.lower() not in SUFFIXES and _HUB_ID.fullmatch(name)
    if not path.is_dir() and not may_be_on_the_hub:
        raise InputError(f"{name}: no such file or folder beside the recipe or in the working folder.")

    files = [file for file in sorted(path.glob("*")) if file.suffix.lower() in SUFFIXES]
    stems = {file.stem.lower() for file in files}
    split_names = {"train", *_HELD_OUT_SPLITS, *map(str.lower, splits)}
    if stems.isdisjoint(split_names):
        return _find_with_datasets(name, config, splits, expected)
    for split in splits:
        matches = [file for file in files if file.stem.lower() == split.lower()]
        if len(matches) > 1:
            raise InputError(f"{name}: {' and '.join(file.name for file in matches)} are the same split. Keep one.")
        if matches:
            return read_table(matches[0], expected), stems
    return None, stems


def _find_with_datasets(
    name: str, config: str | None, splits: tuple[str, ...], expected: Collection[str]
) -> tuple[Table | None, set[str]]:
    """Do the work of `_find_split` for a Hub data set, or for a folder that is laid out like one."""
    import datasets

    try:
        if Path(name).is_dir() and not _is_slice(splits[0]):
            shards = _text_shards(name, config)
            if shards:
                return _read_first_split(name, shards, splits, expected), set(shards)
        available = set(datasets.load_dataset(name, config))
        present = [split for split in splits if _without_slice(split) in available]
        if not present:
            return None, available
        split = present[0]
        rows = datasets.load_dataset(name, config, split=split)
    except InputError:
        raise
    except Exception as error:  # datasets passes on the errors of the Hub, the network and Arrow, with no common base.
        raise InputError(
            f"{name}: neither a file, a folder with a train.* file, nor a Hub data set that can be loaded. "
            f"({type(error).__name__}: {' '.join(str(error).split())[:300]})"
        ) from None
    if len(rows) == 0:
        raise InputError(f"{name}: the split {split!r} is empty: it has no rows.")
    return Table(f"{name}/{split}", rows, name_columns(rows.column_names, expected, name)), available


def _is_slice(split: str) -> bool:
    return "[" in split


def _without_slice(split: str) -> str:
    """Return the first split that an expression such as train[:1000] or train+test names."""
    return re.split(r"[\[+]", split)[0]


def _text_shards(folder: str, config: str | None) -> dict[str, list[Path]]:
    """Return each split's files, if all are text. `datasets` would guess types, and make the gold 007 a number."""
    import datasets

    found = datasets.load_dataset_builder(folder, config).config.data_files or {}
    shards = {str(split): list(map(Path, files)) for split, files in found.items()}
    suffixes = {file.suffix.lower() for files in shards.values() for file in files}
    return shards if suffixes <= _TEXT_SUFFIXES else {}


def _read_first_split(
    folder: str, shards: dict[str, list[Path]], splits: tuple[str, ...], expected: Collection[str]
) -> Table | None:
    """Read the files of the first of `splits` that the folder has, as one table."""
    files = next((shards[split] for split in splits if split in shards), None)
    if not files:
        return None
    tables = [read_table(file, expected) for file in files]
    if len(tables) == 1:
        return tables[0]
    rows = [row for table in tables for row in table.rows]
    found = dict.fromkeys(column for row in rows for column in row)
    return Table(f"{files[0]} and {len(files) - 1} more", rows, name_columns(found, expected, folder))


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
