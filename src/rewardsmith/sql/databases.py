"""Find a row's database, describe it, and send queries to it."""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from rewardsmith.errors import InputError
from rewardsmith.sandbox.batches import Batch, Result, run_each
from rewardsmith.sandbox.jobs import MB, Sandbox
from rewardsmith.sql import inside

_SUFFIXES = (".sqlite", ".db", ".sqlite3")
_LARGEST_COPIED = 2 * MB
"""A job gets a copy of a small database, which it can read whoever owns the file."""


class Databases:
    """A folder of SQLite files, each named after its `db_id`, at any depth. A single file serves every row."""

    def __init__(self, location: str) -> None:
        self.path = Path(location)
        if not self.path.exists():
            raise InputError(f"databases: {location} is neither beside the recipe nor in the working folder.")
        found = [self.path] if self.path.is_file() else sorted(self.path.rglob("*"), reverse=True)
        found = [file for file in found if file.is_file()]
        self.files = {file.stem: file.resolve() for file in found if file.suffix in _SUFFIXES or file == self.path}
        if not self.files:
            raise InputError(f"databases: {location} holds no file that ends in {' or '.join(_SUFFIXES)}.")
        large = [str(file) for file in self.files.values() if file.stat().st_size > _LARGEST_COPIED]
        self._large = tuple(large)

    def find(self, db_id: object) -> Path | None:
        return self.path.resolve() if self.path.is_file() else self.files.get(str(db_id).strip())

    def run(
        self, requests: Sequence[tuple[Path, Mapping[str, Any]]], sandbox: Sandbox, timeout_s: float, memory: int
    ) -> list[Result]:
        """Run each request, a database with an item for `inside.py`. Raise SandboxError if the sandbox fails."""
        by_file: dict[Path, list[Mapping[str, Any]]] = {}
        for file, item in requests:
            by_file.setdefault(file, []).append(item)
        batches = []
        for file, items in by_file.items():
            is_large = str(file) in self._large
            name = str(file) if is_large else "copy.sqlite"
            files = {} if is_large else {name: _content(file)}
            named = [{**item, "database": name} for item in items]
            batches.append(Batch(inside.__name__, named, timeout_s, memory, files, self._large))
        results = dict(zip(by_file, map(iter, run_each(sandbox, batches)), strict=True))
        return [next(results[file]) for file, _ in requests]


@cache
def open_databases(location: str) -> Databases:
    return Databases(location)


@lru_cache(maxsize=32)
def _content(file: Path) -> bytes:
    return file.read_bytes()


@lru_cache(maxsize=1024)
def schema_of(file: Path) -> str:
    """Return the CREATE statements of a database's tables and views, or "" if SQLite cannot read the file."""
    wanted = "SELECT sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            statements = [statement for (statement,) in database.execute(wanted)]
    except sqlite3.Error:
        return ""
    # A statement with a `--` comment keeps its line breaks, which end the comment.
    return "\n".join(f"{statement if '--' in statement else ' '.join(statement.split())};" for statement in statements)
