"""Print text and tables for a person to read. What users and models wrote is never read as markup."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Column, Table

from rewardsmith.errors import printable

_UNWRAPPED_WIDTH = 10_000


def apart_from_results() -> AbstractContextManager[object]:
    """Send stdout to stderr, so that what a user's function prints does not mix with a command's results."""
    return redirect_stdout(sys.stderr)


class Terminal:
    """Prints to a stream, by default stdout. Unless it `wraps`, a line that goes to a file or a pipe stays whole."""

    def __init__(self, stream: TextIO | None = None, wraps: bool = False) -> None:
        stream = stream or sys.stdout
        width = None if wraps or stream.isatty() else _UNWRAPPED_WIDTH
        self.console = Console(file=stream, markup=False, emoji=False, highlight=False, width=width)

    def say(self, text: str = "", style: str | None = None) -> None:
        self.console.print(printable(text), style=style, soft_wrap=True)

    def table(
        self, headings: Sequence[str], rows: Iterable[Sequence[str]], styles: Sequence[str | None] = (), names: int = 1
    ) -> None:
        """Print a table whose first `names` columns hold names, and the rest numbers. A style applies to a row."""
        columns = [
            Column(printable(heading), justify="left" if index < names else "right", overflow="fold")
            for index, heading in enumerate(headings)
        ]
        table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for index, row in enumerate(rows):
            style = styles[index] if styles else None
            table.add_row(*map(printable, row), style=style)
        self.console.print(table)
        self.say()


def summary_terminal() -> Terminal:
    """Return where to print a summary. If stdout is a file or a pipe, it is left to JSON lines, and stderr is used."""
    return Terminal(sys.stdout if sys.stdout.isatty() else sys.stderr)
