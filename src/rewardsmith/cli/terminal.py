"""Results for a person to read, in which users' and models' text stays text."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Column, Table

from rewardsmith.errors import printable

_UNWRAPPED = 10_000


def apart_from_results() -> AbstractContextManager[object]:
    """What a user's function prints must not mix with the results."""
    return redirect_stdout(sys.stderr)


class Terminal:
    def __init__(self, stream: TextIO | None = None, wraps: bool = False) -> None:
        """Unless it `wraps`, a line that goes to a file or a pipe stays whole."""
        stream = stream or sys.stdout
        width = None if wraps or stream.isatty() else _UNWRAPPED
        self.console = Console(file=stream, markup=False, emoji=False, highlight=False, width=width)

    def say(self, text: str = "", style: str | None = None) -> None:
        self.console.print(printable(text), style=style, soft_wrap=True)

    def table(
        self, headings: Sequence[str], rows: Iterable[Sequence[str]], styles: Sequence[str | None] = (), names: int = 1
    ) -> None:
        """The first so many columns hold names, and the rest figures."""
        columns = [
            Column(printable(heading), justify="left" if place < names else "right", overflow="fold")
            for place, heading in enumerate(headings)
        ]
        table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for place, row in enumerate(rows):
            table.add_row(*map(printable, row), style=styles[place] if styles else None)
        self.console.print(table)
        self.say()
