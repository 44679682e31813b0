"""The file through which the processes of one launch, on any node, ask each other to stop and say why."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

STOP_FILE_VARIABLE = "REWARDSMITH_STOP_FILE"


@dataclass(frozen=True)
class StopFile:
    """The file's existence asks the trainer to save and stop. Each line in it says how a node's processes ended."""

    path: Path

    @classmethod
    def of_this_launch(cls) -> Self | None:
        """Return None unless `rewardsmith launch` started this process."""
        if STOP_FILE_VARIABLE not in os.environ:
            return None
        return cls(Path(os.environ[STOP_FILE_VARIABLE]))

    @property
    def is_requested(self) -> bool:
        return self.path.exists()

    @property
    def was_terminated(self) -> bool:
        """Only the first ending counts: a crash gets the rest terminated, and a termination can make them crash."""
        return self.is_requested and self.path.read_text().startswith("terminated")

    def request(self) -> None:
        self.path.touch()

    def note_ending(self, ending: Literal["terminated", "crashed"]) -> None:
        with suppress(OSError), self.path.open("a") as file:
            file.write(f"{ending}\n")

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
