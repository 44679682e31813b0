"""The errors that the command line reports without a traceback, and the pieces that their messages share."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_CHOICES_LISTED = 20


class ReportedError(Exception):
    """An error whose message says what went wrong and what to do. Each subclass names the boundary that failed."""


class InputError(ReportedError, ValueError):
    """A mistake in a recipe, a file or a user's function."""


class StorageError(ReportedError):
    """A file of ours cannot be written, most often because the disk is full."""


class EndpointError(ReportedError):
    """A model's server is down, or refuses our requests."""


class EndpointBusyError(EndpointError):
    """A model's server keeps answering that we ask too much."""


class PromptRefusedError(EndpointError):
    """A model's server refuses one request."""


class PromptTooLongError(PromptRefusedError):
    """A prompt and its completion would not fit in the served model's context. Other prompts may."""


class TrainingError(ReportedError):
    """Training was stopped, because continuing would waste the run."""


class RefusalError(InputError):
    """A command understood its input, and its answer is no. The command line exits with 2."""


class Unavailable(Exception):
    """A reward function, a tool or an environment raises this when a service is down. The episode is then ungraded."""


class SeveralErrors(InputError):
    """Several mistakes that are reported together. Its arguments are the errors."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))


def each_error(error: ReportedError) -> list[ReportedError]:
    """Return the separate errors that an error stands for."""
    if isinstance(error, SeveralErrors):
        return list(error.args)
    return [error]


Stage = Literal["settings", "rewards", "model keys", "batch keys", "output_dir", "training keys", "data"]
"""A part of a recipe that is checked by itself. `recipe/stages.py` says which key belongs to which."""


class Faults:
    """Collects mistakes, so that one pass reports them all. As a context, it raises them at its end.

    Every fault of a stage is reported. A check that depends on a stage runs only if that stage has `passed`, since it
    would otherwise report faults that are not there.
    """

    def __init__(self) -> None:
        self.errors: list[ReportedError] = []
        self._failed: set[Stage] = set()

    def add(self, fault: InputError | str, stage: Stage | None = None) -> None:
        """Record a fault and fail its stage. A message that is already recorded is not repeated."""
        if isinstance(fault, str):
            fault = InputError(fault)
        recorded = set(map(str, self.errors))
        self.errors += [error for error in each_error(fault) if str(error) not in recorded]
        if stage:
            self._failed.add(stage)

    @contextmanager
    def collecting(self, stage: Stage | None = None) -> Iterator[None]:
        """Add the InputError that ends the block, if one does."""
        try:
            yield
        except InputError as error:
            self.add(error, stage)

    def passed(self, *stages: Stage) -> bool:
        return self._failed.isdisjoint(stages)

    def raise_any(self) -> None:
        if len(self.errors) > 1:
            raise SeveralErrors(*self.errors) from None
        if self.errors:
            raise self.errors[0] from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError):
            self.add(error)
        if error is None or isinstance(error, InputError):
            self.raise_any()


def nearest(name: str, known: Iterable[str]) -> list[str]:
    """Return the known word that `name` may be a misspelling of, as a list of one or none."""
    by_lowercase = {word.lower(): word for word in known}
    return [by_lowercase[word] for word in difflib.get_close_matches(name.lower(), by_lowercase, n=1)]


def suggest(name: str, known: Iterable[str]) -> str:
    """Name the known word nearest to `name`, or list them all when they are few."""
    words = list(dict.fromkeys(known))
    meant = nearest(name, words)
    if meant:
        return f"Did you mean {meant[0]!r}?"
    if 0 < len(words) <= _MOST_CHOICES_LISTED:
        return f"Choose from: {', '.join(words)}."
    return "Check its spelling, or remove it."


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, to quote in a message of ours."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def printable(text: str) -> str:
    """Spell out the characters that a terminal would act on."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


@contextmanager
def explaining_a_full_disk() -> Iterator[None]:
    """Turn the OSError of a full disk or an exceeded quota into a StorageError."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        file = error.filename or "a file"
        raise StorageError(
            f"the disk is full, and {file} cannot be written: {error.strerror}. Make room, and run the same command."
        ) from None


@contextmanager
def explaining_an_unreadable_file(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.strerror:
            raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
        raise InputError(f"{path}: cannot be read, and may be damaged or cut short: {error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None


def read_text(path: Path, most_bytes: int | None = None) -> str:
    """Read a file that a user named. Line ends stay as they are."""
    with explaining_an_unreadable_file(path), path.open("rb") as file:
        content = file.read(most_bytes + 1) if most_bytes else file.read()
        if most_bytes and len(content) > most_bytes:
            raise InputError(
                f"{path}: is larger than {most_bytes:,} bytes, the limit. Check that it is the right file."
            )
        return content.decode("utf-8-sig")
