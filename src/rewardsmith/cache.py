"""Keep what is slow to work out on disk, for the other ranks of a node and for the next launch."""

import fcntl
import os
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import xxhash

from rewardsmith.drafts import replacing
from rewardsmith.errors import StorageError

T = TypeVar("T")

UNUSED_S = 30 * 24 * 3600
"""A file that has not been used for this long is deleted."""
_WORTH_KEEPING_S = 0.25


def cache_folder() -> Path:
    named = os.environ.get("REWARDSMITH_CACHE")
    if named:
        return Path(named).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "rewardsmith").expanduser()


def key_of(*parts: object) -> str:
    """Return a file name that changes with any of these values. They must have a complete `repr`."""
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def remembered(depends_on: object, compute: Callable[[], T], always: bool = False) -> T:
    """Return what `compute` gave before for the same `depends_on`, or call it.

    Only a slow result is stored, unless `always` is set: one that was quick may have had its imports done for it.
    """
    file = cache_folder() / "derived" / key_of(depends_on, _code_version())
    with suppress(OSError, EOFError, pickle.UnpicklingError), file.open("rb") as stored:
        if os.fstat(stored.fileno()).st_uid == os.getuid():  # Another user's pickle could run anything.
            result: T = pickle.load(stored)
            file.touch()
            return result
    started = time.monotonic()
    result = compute()
    if always or time.monotonic() - started > _WORTH_KEEPING_S:
        with suppress(OSError):  # Without a cache, the next launch only takes longer.
            file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(file) as draft:
                draft.write_bytes(pickle.dumps(result))
            _delete_unused(file.parent)
    return result


def remembered_file(depends_on: object, write: Callable[[Path], None]) -> Path:
    """Return the file that `write` made for the same `depends_on`. One process makes it, and the others wait."""
    file = cache_folder() / "derived" / f"{key_of(depends_on, _code_version(), os.getuid())}.arrow"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with locked(file.with_suffix(".lock")):
            if not file.exists():
                with replacing(file) as draft:
                    draft.touch(0o600)  # The user's own data may be private.
                    write(draft)
            file.touch()
    except OSError as error:
        raise StorageError(
            f"{file.parent} cannot be written: {error.strerror or error}. Set REWARDSMITH_CACHE to a folder with room."
        ) from None
    with suppress(OSError):
        _delete_unused(file.parent)
    return file


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Let one process at a time into the block. On a file system without locks, all go in."""
    with path.open("a") as lock:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _delete_unused(folder: Path) -> None:
    for file in folder.iterdir():
        if time.time() - file.stat().st_mtime > UNUSED_S:
            file.unlink()


@cache
def _code_version() -> str:
    """It changes with any edit of this package, which may change what is derived."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return key_of([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
