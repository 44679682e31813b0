"""Find the installed files that may hold a benchmark's solutions, which no program may read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from rewardsmith.sandbox.paths import readable_paths, site_packages

_BENCHMARKS = (
    r"human[-_]?eval|mbpp|evalplus|bigcode[-_]?(?:bench|eval)|livecodebench|lcb_runner|mxeval|leetcode|kodcode|code[-_]?contests"
    r"|multipl[-_]e\b|cruxeval|ds[-_]?1000"
)
_SUSPECT = re.compile(rf"{_BENCHMARKS}|\.jsonl(?:\.\w+)?$", re.IGNORECASE)
"""A file or a folder that is named after a benchmark, or a file in the format that benchmarks ship in."""
_SUSPECT_RECORD = re.compile(rf"{_BENCHMARKS}|\.jsonl")


@cache
def hidden_paths() -> list[str]:
    """Return every path by which a program could reach such a file, leaving out any that lies inside another."""
    readable = list(map(Path, readable_paths(())))
    # The system's Python, and the one behind a virtual environment, have packages of their own.
    folders = set(map(Path, site_packages()))
    for root in readable:
        folders.update(root.glob("python*/*-packages"), root.glob("*-packages"))
    found = {path for folder in {folder.resolve() for folder in folders} for path in _suspects_in(folder)}

    hidden = set()
    for path in found:
        for root in readable:
            if path.is_relative_to(root.resolve()):
                hidden.add(root / path.relative_to(root.resolve()))
    return sorted(str(path) for path in hidden if hidden.isdisjoint(path.parents))


def _suspects_in(packages: Path) -> Iterator[Path]:
    """Look at a folder's own entries, and at the files that each of its packages lists as installed."""
    names = [entry.name for entry in packages.glob("*")]
    for record in packages.glob("*.dist-info/RECORD"):
        with suppress(OSError):
            listing = record.read_text(errors="replace")
            names += _suspect_lines(listing)
    for name in names:
        path = packages
        for part in Path(name).parts:
            path /= part
            if _SUSPECT.search(part) and path.exists():
                yield path.resolve()
                break


def _suspect_lines(listing: str) -> list[str]:
    """Return the paths in a RECORD file that are worth a closer look."""
    paths = "\n".join(line.partition(",")[0] for line in listing.splitlines())
    if not _SUSPECT_RECORD.search(paths.lower()):
        return []
    return [path for path in paths.splitlines() if _SUSPECT_RECORD.search(path.lower())]
