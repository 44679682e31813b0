"""Show progress as a bar on a terminal, and as plain lines in a log file."""

import sys
import time
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console

_QUIET_SECONDS = 60
_LINES = 4
"""Where there is no bar and no metrics are shown, a line is printed for each quarter, and after a quiet time."""


class Progress:
    """Counts finished work and estimates the time left. Use it as a context, which starts and stops the bar."""

    def __init__(
        self,
        title: str,
        total: int,
        done: int = 0,
        shown: bool = True,
        as_a_bar: bool = True,
        has_metrics: bool = False,
    ) -> None:
        self._title = title
        self._total = total
        self._done = done
        self._done_at_start = done
        self._started = time.monotonic()
        self._last_line = self._started
        self._metrics = ""
        self._has_metrics = has_metrics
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
        parts_done = _LINES * self._done // max(self._total, 1)
        self._done += count
        is_further = _LINES * self._done // max(self._total, 1) > parts_done
        has_been_quiet = time.monotonic() - self._last_line > _QUIET_SECONDS
        self._draw(as_a_line=(has_been_quiet or is_further) and not self._has_metrics)

    def show(self, metrics: str) -> None:
        """Show the latest metrics beside the count. Where there is no bar, each call prints a line."""
        self._metrics = f"{metrics}  "
        self._draw(as_a_line=True)

    def _draw(self, as_a_line: bool) -> None:
        elapsed = time.monotonic() - self._started
        seconds_per_item = elapsed / max(self._done - self._done_at_start, 1)
        time_left = timedelta(seconds=round(seconds_per_item * (self._total - self._done)))
        status = f"{self._metrics}{time_left} left"
        self._bar.update(self._task, completed=self._done, description=status)
        if as_a_line and self._shown and self._bar.disable:
            print(f"{self._title} {self._done}/{self._total}  {status}", file=sys.stderr, flush=True)
            self._last_line = time.monotonic()
