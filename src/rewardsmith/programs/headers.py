"""A precompiled <bits/stdc++.h>, built once for each compiler. Most of a contest program's compile time goes there."""

import hashlib
import logging
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from rewardsmith.sandbox.paths import environment

log = logging.getLogger(__name__)

_HEADER = "bits/stdc++.h"
_FIRST_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(?:(include[ \t]*[<\"]bits/stdc\+\+\.h)|define|undef|if)", re.MULTILINE)


def precompiled(command: tuple[str, ...], code: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The options that use it, and the folder that they read."""
    if not (folder := _build(command[: command.index("-o")])):
        return (), ()
    # g++ passes it over after a `#pragma GCC optimize`, unless it is forced. A macro in front might change it.
    first = _FIRST_DIRECTIVE.search(code)
    return (("-I", folder, "-include", _HEADER) if first and first[1] else ()), (folder,)


@cache
def _build(compiler: tuple[str, ...]) -> str | None:
    def run(*words: object) -> bytes:
        return subprocess.run([*compiler, *map(str, words)], env=environment(), capture_output=True, check=True).stdout

    try:
        key = hashlib.sha256(repr((compiler, run("--version"), run("-dumpmachine"))).encode()).hexdigest()[:16]
        folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "rewardsmith", f"headers-{key}").expanduser()
        header = folder / _HEADER
        if not (built := header.with_suffix(".h.gch")).exists():
            header.parent.mkdir(parents=True, exist_ok=True)
            # Several ranks may get here at once, so each works apart and moves whole files into place.
            with tempfile.TemporaryDirectory(dir=folder) as apart:
                source, result = Path(apart, "source.h"), Path(apart, "result")
                source.write_text(f"#include_next <{_HEADER}>\n")
                run("-x", "c++-header", "-c", source, "-o", result)
                # When we are root, the compiler runs as nobody.
                for path in (folder, header.parent, source, result):
                    path.chmod(0o755)
                source.replace(header)
                result.replace(built)
        return str(folder.resolve())
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        log.warning("C++ compiles more slowly, because its header could not be precompiled: %s", error)
        return None
