"""Write files so that a crash does no harm: whole ones are replaced at once, and JSON Lines logs grow by lines."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rewardsmith.drafts import replacing
from rewardsmith.errors import InputError
from rewardsmith.redaction import redact_data


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Create the folder of an output that the user named, and report a failure to write as an input error."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}. Choose another path.") from None


def write_records(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    write_atomically(path, _as_lines(records))


def append_records(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(_as_lines(records))


def drop_partial_line(path: Path) -> None:
    """Remove a last line that a crash has cut short, so that the next one does not run into it."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the records of a JSON Lines file, if it exists, without any line that a crash cut short."""
    with suppress(FileNotFoundError), path.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            try:
                yield json.loads(line)
            except json.JSONDecodeError:
                continue


def _as_lines(records: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(redact_data(record)) + "\n" for record in records)
