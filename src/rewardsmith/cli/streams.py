"""Wrap stdout and stderr, to hide secrets and to survive a closed pipe. Libraries and users' code write there too."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from rewardsmith.redaction import redact_message, redact_text, remember_environment


class Redacting:
    """A stream that removes secrets from each text before it writes it."""

    def __init__(self, stream: TextIO, redact: Callable[[str], str]) -> None:
        self._stream = stream
        self._redact = redact

    def write(self, text: str) -> int:
        self._stream.write(self._redact(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class Unfailing:
    """A stream that drops what it cannot write. A run must outlive its terminal, or the `tee` that Ctrl-C has ended."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError:
            # Otherwise Python's last flush would fail too, and change the exit code.
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def redacted_output() -> Iterator[None]:
    """Remove secrets from all output. stdout is redacted as data is, and stderr as a message is."""
    remember_environment()
    with redirect_stdout(Redacting(sys.stdout, redact_text)), redirect_stderr(Redacting(sys.stderr, redact_message)):
        yield


@contextmanager
def unfailing_output() -> Iterator[None]:
    """Drop any output that cannot be written, instead of raising an error."""
    with redirect_stdout(Unfailing(sys.stdout)), redirect_stderr(Unfailing(sys.stderr)):
        try:
            yield
        finally:
            sys.stdout.flush()
