"""What the trainer and the test side tell each other: a `Request` goes in on stdin, and events come out on stdout."""

from collections.abc import Iterator
from hashlib import blake2s
from os import write
from typing import Literal, NamedTuple

Placement = Literal["apart", "together"]
"""Whether the program runs in a process of its own, or in that of its tests."""
Event = Literal[
    "loaded", "listed", "started", "passed", "failed", "dropped", "touched", "aborted", "cheated", "unplain"
]
"""What the test side reports, besides that a test has `started`, `passed` or `failed`.

loaded: the program has been imported.
listed: pytest has collected a test.
dropped: the dry run shows that a test's result does not depend on the program.
touched: a test has used the dry run's stand-in for the program.
aborted: every test that has no result yet fails.
cheated: the program has tampered with the tests, so they all fail.
unplain: a test passes an argument that cannot be sent to another process, so the program must share the tests' process.
"""

WHOLE_FILE = "*"
"""The key of the one test that a pytest file counts as, if its tests cannot be listed without a program."""
# `python_tests/rewriting.py` writes these names into a row's tests.
SESSION = "__session__"
EXPECT = "__expect__"
PROTECT = "__protect__"
VET = "__vet__"

_LONGEST_TEXT = 300


class TestFile(NamedTuple):
    """A row's Python tests, rewritten and ready to run."""

    code: bytes | str
    """Marshalled code or, for another machine's Python, its source."""
    uses_pytest: bool
    imports: tuple[str, ...]
    """The modules that the tests and the prompt's code import."""
    free_names: tuple[str, ...]
    """The tests use these names of the program's without importing them."""
    imported_names: tuple[str, ...]
    """The tests import these from `solution`."""
    test_functions: tuple[str, ...]
    """The names of the functions that tell the session when they run."""
    words: tuple[str, ...]
    """Every name and attribute that the tests read."""
    patched: tuple[str, ...]
    """The names and attributes that the tests may replace themselves."""


class Request(NamedTuple):
    """One run of a test file."""

    secret: bytes
    """Events are signed with it, so that a program cannot print its own."""
    placement: Placement
    is_dry_run: bool
    wanted: frozenset[str] | None
    """The keys of the tests to run. None means all."""
    tolerance: float
    stops_at_a_failure: bool


class Reporter:
    """Writes signed events, with nothing that a test may have mocked."""

    def __init__(self, descriptor: int, secret: bytes) -> None:
        self._descriptor = descriptor
        self._secret = secret

    def send(self, event: Event, key: str = "", text: str = "") -> None:
        one_line = " ".join(text[:_LONGEST_TEXT].split())
        message = f"{event}\t{key}\t{one_line}".encode(errors="replace")
        write(self._descriptor, b"\n%s %s\n" % (_signature(message, self._secret), message))


def read_events(output: bytes, secret: bytes) -> Iterator[tuple[str, str, str]]:
    """Yield the event, the test's key and the text of each line that is signed."""
    for line in output.split(b"\n"):
        signature, _, message = line.partition(b" ")
        if message and signature == _signature(message, secret):
            event, key, text = message.decode().split("\t")
            yield event, key, text


def _signature(message: bytes, secret: bytes) -> bytes:
    return blake2s(message, key=secret, digest_size=12).hexdigest().encode()
