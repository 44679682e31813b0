"""Arrow's record batches, in memory or in a memory-mapped file of the cache, which a node's ranks share."""

import fcntl
import json
import logging
import mmap
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, Self, TypeVar

import pyarrow

from rewardsmith.cache import UNUSED_S, cache_folder, locked
from rewardsmith.drafts import replacing
from rewardsmith.errors import StorageError

log = logging.getLogger(__name__)

T = TypeVar("T")

_OPEN_BATCHES = 8


class Batches:
    """A base class: batches that are read one by one."""

    schema: pyarrow.Schema
    starts: Sequence[int]
    """The number of each batch's first row, and then the number of rows."""

    def view(self, number: int, prepare: Callable[[pyarrow.RecordBatch], T]) -> T:
        """Return a batch, as `prepare` makes it ready for reading. Every call must pass the same function."""
        raise NotImplementedError


class HeldBatches(Batches):
    """Batches that are in memory, or that `datasets` has mapped."""

    def __init__(self, table: Any) -> None:
        """`table` is pyarrow's, or that of a data set, which is pickled as the names of its files."""
        self._table = table
        self._batches = [batch for batch in table.to_batches() if len(batch)]
        self.schema = table.schema
        self.starts = [0, *accumulate(map(len, self._batches))]

    def view(self, number: int, prepare: Callable[[pyarrow.RecordBatch], T]) -> T:
        return prepare(self._batches[number])

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldBatches, (self._table,)


class MappedBatches(Batches):
    """A file of the cache. Its `notes` are what its writer had to say about it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("rb")
        with suppress(OSError):
            fcntl.flock(self._file, fcntl.LOCK_SH)  # It tells `_delete_stale` that the file is in use.
        self.notes: dict[str, Any] = json.loads(path.with_suffix(".json").read_text())
        self.starts = self.notes["starts"]
        self._mapping = mmap.mmap(self._file.fileno(), 0, prot=mmap.PROT_READ)
        self._reader = pyarrow.ipc.open_file(pyarrow.py_buffer(self._mapping))
        self.schema = self._reader.schema
        self._open: dict[int, Any] = {}

    @classmethod
    def find(cls, key: str) -> Self | None:
        path = _path_of(key)
        try:
            batches = cls(path)
        except (OSError, ValueError):
            return None
        with suppress(OSError):
            path.touch()
        return batches

    @classmethod
    def write(
        cls, key: str, sources: Sequence[Path], batches: Iterable[pyarrow.RecordBatch], notes: Mapping[str, Any]
    ) -> Self:
        """Store the batches, unless another process does so first. `notes` may grow until the last batch is read."""
        path = _path_of(key)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with locked(path.with_suffix(".lock")):
                found = cls.find(key)
                if found:
                    return found
                log.info("Reading %s into %s. The next launch will reuse that.", sources[0], path.parent)
                _delete_stale(path)
                _write(path, sources, batches, notes)
                pyarrow.default_memory_pool().release_unused()  # One page of a Parquet file may take 100 MB.
                return cls(path)
        except OSError as error:
            raise StorageError(
                f"{sources[0]} is too large to be held in memory, and its copy cannot be written to {path.parent}: "
                f"{error.strerror or error}. Set REWARDSMITH_CACHE to a folder with room for it."
            ) from None

    def view(self, number: int, prepare: Callable[[pyarrow.RecordBatch], T]) -> T:
        view: T | None = self._open.get(number)
        if view is None:
            if len(self._open) >= _OPEN_BATCHES:
                # The pages stay in the node's cache, and no longer count as this process's.
                self._open = {}
                self._mapping.madvise(mmap.MADV_DONTNEED)
            view = prepare(self._reader.get_batch(number))
            self._open[number] = view
        return view

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedBatches, (self._path,)

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


def version_of(file: Path) -> list[int]:
    """Return what changes when a file does."""
    status = file.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _path_of(key: str) -> Path:
    return cache_folder() / "tables" / f"{key}.arrow"


def _write(
    path: Path, sources: Sequence[Path], batches: Iterable[pyarrow.RecordBatch], notes: Mapping[str, Any]
) -> None:
    versions = {str(source.resolve()): version_of(source) for source in sources}
    batches = iter(batches)
    first = next(batches)
    starts = [0, len(first)]
    with replacing(path) as draft:
        draft.touch(0o600)  # The user's own file may be private.
        with draft.open("wb") as sink, pyarrow.ipc.new_file(sink, first.schema) as writer:
            writer.write_batch(first)
            for batch in batches:
                writer.write_batch(batch)
                starts.append(starts[-1] + len(batch))
        with replacing(path.with_suffix(".json")) as notes_draft:
            notes_draft.write_text(json.dumps({**notes, "starts": starts, "sources": versions}))


def _delete_stale(new: Path) -> None:
    """Delete the copies of files that have changed or gone, and what a killed process left of this one."""
    for draft in new.parent.glob(f".{new.name}.*"):
        if time.time() - draft.stat().st_mtime > 60:  # Without locks, another process may be writing it.
            draft.unlink()
    for path in new.parent.glob("*.arrow"):
        with suppress(OSError, ValueError), path.open("r+b") as file:
            if _is_stale(path):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for suffix in (".arrow", ".json", ".lock"):
                    path.with_suffix(suffix).unlink()


def _is_stale(path: Path) -> bool:
    if time.time() - path.stat().st_mtime > UNUSED_S:
        return True
    sources = json.loads(path.with_suffix(".json").read_text())["sources"]
    return any(not Path(name).is_file() or version_of(Path(name)) != version for name, version in sources.items())
