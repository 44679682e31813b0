"""Find the splits of what a recipe names as its data: a file, a folder, or a data set on the Hub."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewardsmith.cache import key_of
from rewardsmith.data.files import is_a_table, read_files, read_table
from rewardsmith.data.hub import download, list_files
from rewardsmith.data.rows import ArrowRows, SlicedRows
from rewardsmith.data.tables import Table
from rewardsmith.data.text_files import format_of, without_compression
from rewardsmith.errors import InputError, ReportedError

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_USUAL_SPLITS = {"train", "test", "validation"}
_SHARD = re.compile(r"(?P<split>[a-z]\w*?)[-_.]?\d+(?:-of-\d+)?(?:-[0-9a-f]+)?")
_NOT_DATA = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "config.json"}


@dataclass
class Location:
    """A base class: something that has splits."""

    name: str
    expected: Collection[str]
    """The column names that the caller looks for."""
    is_one_table = False
    """It has no splits of its own, and serves as any."""

    def splits(self) -> set[str]:
        raise NotImplementedError

    def open(self, split: str) -> Table:
        """Open a split that exists, or a slice of one such as train[:1000]."""
        raise NotImplementedError

    def unread_files(self) -> list[Path]:
        """Return the data files here that no call of `open` has read."""
        return []

    def first_of(self, splits: Sequence[str]) -> Table | None:
        for split in splits:
            if self.is_one_table or self._has(re.split(r"[\[+]", split)[0]):
                return self.open(split)
        return None

    def _has(self, split: str) -> bool:
        return split in self.splits()


def open_location(name: str, config: str | None, expected: Collection[str], as_in_0_1: bool = False) -> Location:
    """Open a file, a folder or a Hub data set. `as_in_0_1` finds and types the rows as release 0.1 did."""
    path = Path(name)
    if path.is_file():
        return _File(name, expected)
    if not path.is_dir() and (is_a_table(path) or not _HUB_ID.fullmatch(name)):
        raise InputError(f"{name}: no such file or folder beside the recipe or in the working folder.")
    if (path / "dataset_dict.json").is_file() or (path / "state.json").is_file():
        return _SavedDataset(name, expected)

    files = _tables_in(path)
    by_split = _files_by_split(files, with_shards=not as_in_0_1)
    has_a_card = config is not None and (path / "README.md").is_file()
    if not _USUAL_SPLITS.isdisjoint(by_split) and not has_a_card:
        return _Files(name, expected, by_split, beside=files)
    return _HubLayout(name, expected, config, by_split, as_in_0_1)


def _is_slice(split: str) -> bool:
    """Return whether a split is written as a slice or a sum, such as train[:1000] or train+test."""
    return "[" in split or "+" in split


def _tables_in(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.glob("*")) if is_a_table(file) and file.name not in _NOT_DATA]


def _files_by_split(files: Sequence[Path], with_shards: bool) -> dict[str, list[Path]]:
    """Every file is a split under its own name. Numbered files are also the shards of one, unless that has a file."""
    whole = defaultdict(list)
    shards = defaultdict(list)
    for file in files:
        stem = without_compression(file).stem.lower()
        if with_shards or file == without_compression(file):
            whole[stem].append(file)
        shard = _SHARD.fullmatch(stem)
        if shard and with_shards:
            shards[shard["split"]].append(file)
    return {**shards, **whole}


class _File(Location):
    is_one_table = True

    def open(self, split: str) -> Table:
        if "[" in split:
            raise InputError(f"{self.name}: the slice {split} needs a folder or a Hub data set. Or set `fraction`.")
        return read_table(Path(self.name), self.expected)


@dataclass
class _Files(Location):
    """Files that our own reader reads, so that no cell is retyped."""

    files: Mapping[str, Sequence[Any]]
    """Those of each split."""
    beside: Sequence[Path]
    """Every data file in their folders."""
    read: set[Path] = field(default_factory=set)

    def splits(self) -> set[str]:
        return set(self.files)

    def unread_files(self) -> list[Path]:
        return [file for file in self.beside if file.resolve() not in self.read]

    def open(self, split: str) -> Table:
        if not _is_slice(split):
            return self._whole(split)
        from datasets import ReadInstruction

        tables = {name: self._whole(name) for name in re.findall(r"(?:^|\+)\s*(\w+)", split) if self._has(name)}
        with _loading(self.name):
            parts = ReadInstruction.from_spec(split).to_absolute({name: len(table) for name, table in tables.items()})
        ranges = [(tables[part.splitname], range(len(tables[part.splitname]))[part.from_ : part.to]) for part in parts]
        rows = SlicedRows((table.rows, indices) for table, indices in ranges)
        key = key_of([(table.key, indices) for table, indices in ranges])
        return _nonempty(Table.of(f"{self.name}/{split}", rows, key, self.expected), self.name, split)

    def _has(self, split: str) -> bool:
        return split in self.files or split.lower() in self.files

    def _whole(self, split: str) -> Table:
        files = self._local(self.files.get(split) or self.files[split.lower()])
        stems = [without_compression(file).with_suffix("") for file in files]
        twins = [file.name for file, stem in zip(files, stems, strict=True) if stems.count(stem) > 1]
        if twins:
            raise InputError(f"{self.name}: {' and '.join(twins)} are the same split. Keep one.")
        self.read.update(file.resolve() for file in files)
        return read_files(files, self.expected)

    def _local(self, files: Sequence[Any]) -> list[Path]:
        if Path(self.name).is_dir():
            return list(map(Path, files))
        with _loading(self.name):
            return download(files)


class _HubLayout(Location):
    """A Hub data set, or a folder that is laid out like one. `datasets` says which files make up which split."""

    def __init__(
        self, name: str, expected: Collection[str], config: str | None, own: dict[str, list[Path]], as_in_0_1: bool
    ) -> None:
        """`own` holds a folder's files under their own names, which a recipe may name as splits."""
        super().__init__(name, expected)
        self.config = config
        self.as_in_0_1 = as_in_0_1
        self.own = _Files(name, expected, own, beside=[file for files in own.values() for file in files])
        self._found: tuple[_Files, bool] | None = None

    def first_of(self, splits: Sequence[str]) -> Table | None:
        if self.own.read or self.own.splits().intersection(map(str.lower, splits)):
            return self.own.first_of(splits)
        return super().first_of(splits)

    def splits(self) -> set[str]:
        if self.own.read:
            return self.own.splits()
        files, _ = self._find()
        if files.splits():
            return files.splits()
        import datasets

        with _loading(self.name):  # Offline, only a data set that was loaded before can be opened.
            return set(datasets.load_dataset(self.name, self.config))

    def unread_files(self) -> list[Path]:
        files = self._found[0] if self._found else self.own
        return list(dict.fromkeys(files.unread_files()))

    def open(self, split: str) -> Table:
        import datasets

        files, is_text = self._find()
        was_read_by_us = Path(self.name).is_dir() and not _is_slice(split)
        if is_text and (was_read_by_us or not self.as_in_0_1):
            return files.open(split)
        # `datasets` knows a local file by its time alone, and would give its old rows after it was replaced.
        if was_read_by_us and not self.as_in_0_1 and _are_plain_parquet(files.files.get(split, ())):
            return files.open(split)
        with _loading(self.name):
            dataset = datasets.load_dataset(self.name, self.config, split=split)
        for name in re.findall(r"\w+", split):
            files.read.update(Path(file).resolve() for file in files.files.get(name, ()))
        return _table_of(dataset, self.name, split, self.expected)

    def _find(self) -> tuple[_Files, bool]:
        """Return each split's files, and whether they are text that we can read. `datasets` would guess its types."""
        if self._found is None:
            with _loading(self.name):
                by_split, has_a_header = list_files(self.name, self.config)
            paths = [Path(file) for files in by_split.values() for file in files]
            is_text = bool(paths) and has_a_header and all(map(_is_a_text_table, paths))
            if self.as_in_0_1 and any(path != without_compression(path) for path in paths):
                is_text = False
            self._found = _Files(self.name, self.expected, by_split, self._files_beside(paths)), is_text
        return self._found

    def _files_beside(self, paths: Sequence[Path]) -> list[Path]:
        if not Path(self.name).is_dir() or self.config:
            return []
        folders = sorted({Path(self.name).resolve(), *(path.parent for path in paths)})
        return [file for folder in folders for file in _tables_in(folder)]


def _is_a_text_table(path: Path) -> bool:
    return is_a_table(path) and format_of(path) != ".parquet"


def _are_plain_parquet(files: Sequence[str]) -> bool:
    """Return whether these are Parquet files with no cells that only `datasets` can decode."""
    from rewardsmith.data.parquet_files import has_encoded_cells

    paths = list(map(Path, files))
    return bool(paths) and all(path.suffix == ".parquet" for path in paths) and not has_encoded_cells(paths[0])


class _SavedDataset(Location):
    """A folder that `save_to_disk` wrote."""

    def __init__(self, name: str, expected: Collection[str]) -> None:
        import datasets

        super().__init__(name, expected)
        with _loading(name):
            self.saved = datasets.load_from_disk(name)
        self.is_one_table = isinstance(self.saved, datasets.Dataset)

    def splits(self) -> set[str]:
        return set(self.saved)

    def unread_files(self) -> list[Path]:
        return _tables_in(Path(self.name))

    def open(self, split: str) -> Table:
        if _is_slice(split):
            raise InputError(f"{self.name}: {split} cannot be sliced from a saved data set. Set `fraction` instead.")
        return _table_of(self.saved if self.is_one_table else self.saved[split], self.name, split, self.expected)


def _table_of(dataset: Any, name: str, split: str, expected: Collection[str]) -> Table:
    from datasets.features.features import require_decoding

    from rewardsmith.data.batches import HeldBatches, version_of

    features = dataset.features if any(map(require_decoding, dataset.features.values())) else None
    files = [Path(file["filename"]) for file in dataset.cache_files]
    key = key_of(split, [(str(file), version_of(file)) for file in files] or dataset._fingerprint)
    table = Table.of(f"{name}/{split}", ArrowRows(HeldBatches(dataset.data), features), key, expected)
    return _nonempty(table, name, split)


def _nonempty(table: Table, name: str, split: str) -> Table:
    if not len(table):
        raise InputError(f"{name}: the split {split!r} is empty: it has no rows.")
    return table


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except ReportedError:
        raise
    except Exception as error:  # datasets passes on the errors of the Hub, the network and Arrow, with no common base.
        raise InputError(
            f"{name}: neither a file, a folder with a train.* file, nor a Hub data set that can be loaded. "
            f"({type(error).__name__}: {' '.join(str(error).split())[:300]})"
        ) from None
