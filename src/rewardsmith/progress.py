"""A progress bar on a terminal, and plain lines in a log file."""

import sys
import time
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console

_QUIET_SECONDS = 60


class Progress:
    def __init__(self, title: str, total: int, done: int = 0, shown: bool = True, as_a_bar: bool = True) -> None:
        self._title, self._total, self._done = title, total, done
        self._first, self._started = done, time.monotonic()
        self._last_line = self._started
        self._figures = ""
        self._shown = shown
        # `accelerate launch` turns stderr into a pipe, so stdout may be the only way to the terminal.
        terminal = next((stream for stream in (sys.stderr, sys.stdout) if stream.isatty()), None)
        self._bar = progress.Progress(
            progress.TextColumn(title),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.description}"),
            console=Console(file=terminal),
            redirect_stdout=False,
            disable=not (self._shown and terminal and as_a_bar),
        )
        self._task = self._bar.add_task("", total=total, completed=done)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, count: int) -> None:
        self._done += count
        self._draw(as_a_line=not self._figures and time.monotonic() - self._last_line > _QUIET_SECONDS)

    def show(self, figures: str) -> None:
        self._figures = f"{figures}  "
        self._draw(as_a_line=True)

    def _draw(self, as_a_line: bool) -> None:
        pace = (time.monotonic() - self._started) / max(self._done - self._first, 1)
        status = f"{self._figures}{timedelta(seconds=round(pace * (self._total - self._done)))} left"
        self._bar.update(self._task, completed=self._done, description=status)
        if as_a_line and self._shown and self._bar.disable:
            print(f"{self._title} {self._done}/{self._total}  {status}", file=sys.stderr, flush=True)
            self._last_line = time.monotonic()
