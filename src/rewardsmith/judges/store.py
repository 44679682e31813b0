"""Keep a judge's verdicts, so that no question is paid for twice."""

import json
import uuid
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from rewardsmith.judges.verdicts import Verdict


class VerdictStore:
    """Verdicts by their key, in memory and, if there is a folder, in its files of JSON lines.

    Each process appends to a file of its own and reads all, so ranks need no lock on a shared file system.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._own_file = f"{uuid.uuid4().hex[:12]}.jsonl"
        self._verdicts: dict[str, Verdict] = {}
        self._bytes_read: dict[Path, int] = {}

    def get(self, key: str) -> Verdict | None:
        return self._verdicts.get(key)

    def add(self, key: str, verdict: Verdict) -> None:
        self._verdicts[key] = verdict
        if self._folder is None:
            return
        with suppress(OSError):  # A run that is replayed may be read-only.
            self._folder.mkdir(exist_ok=True)
            with (self._folder / self._own_file).open("ab", buffering=0) as file:
                file.write(json.dumps({"key": key, **asdict(verdict)}).encode() + b"\n")

    def read_new_lines(self) -> None:
        """Load the verdicts that earlier launches and other ranks have added since the last call."""
        for path in self._folder.glob("*.jsonl") if self._folder else ():
            with path.open("rb") as file:
                file.seek(self._bytes_read.get(path, 0))
                for line in file:
                    if not line.endswith(b"\n"):
                        break  # It is still being written.
                    self._bytes_read[path] = file.tell()
                    with suppress(ValueError, TypeError, KeyError):  # A damaged line costs one call.
                        record = json.loads(line)
                        key = record.pop("key")
                        self._verdicts[key] = Verdict(**record)
