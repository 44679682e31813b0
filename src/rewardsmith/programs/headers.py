"""Precompile <bits/stdc++.h> once for each compiler, since it takes most of a contest program's compile time."""

import hashlib
import logging
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from rewardsmith.cache import cache_folder
from rewardsmith.sandbox.paths import environment

log = logging.getLogger(__name__)

_HEADER = "bits/stdc++.h"
_FIRST_DIRECTIVE = re.compile(
    r"^[ \t]*#[ \t]*(?:(?P<include>include[ \t]*[<\"]bits/stdc\+\+\.h)|define|undef|if)", re.MULTILINE
)


def precompiled(command: tuple[str, ...], code: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the options with which this code uses the precompiled header, and the folders that the compiler reads."""
    compiler = command[: command.index("-o")]
    folder = _build(compiler)
    if not folder:
        return (), ()
    # g++ skips the precompiled header after a `#pragma GCC optimize`, unless `-include` forces it. That is safe only
    # if no macro, which might change the header, comes before the program's `#include`.
    directive = _FIRST_DIRECTIVE.search(code)
    if directive and directive["include"]:
        return ("-I", folder, "-include", _HEADER), (folder,)
    return (), (folder,)


@cache
def _build(compiler: tuple[str, ...]) -> str | None:
    """Return the cache folder that holds this compiler's header, and build it first if need be. None means failure."""

    def run_compiler(*arguments: object) -> bytes:
        command = [*compiler, *map(str, arguments)]
        return subprocess.run(command, env=environment(), capture_output=True, check=True).stdout

    try:
        identity = (compiler, run_compiler("--version"), run_compiler("-dumpmachine"))
        key = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
        folder = cache_folder() / f"headers-{key}"
        header = folder / _HEADER
        compiled_header = header.with_suffix(".h.gch")
        if not compiled_header.exists():
            header.parent.mkdir(parents=True, exist_ok=True)
            # Several ranks may get here at once, so each works in a private folder and moves whole files into place.
            with tempfile.TemporaryDirectory(dir=folder) as private_folder:
                source = Path(private_folder, "source.h")
                result = Path(private_folder, "result")
                source.write_text(f"#include_next <{_HEADER}>\n")
                run_compiler("-x", "c++-header", "-c", source, "-o", result)
                # When we are root, the compiler runs as nobody.
                for path in (folder, header.parent, source, result):
                    path.chmod(0o755)
                source.replace(header)
                result.replace(compiled_header)
        return str(folder.resolve())
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        log.warning("C++ compiles more slowly, because its header could not be precompiled: %s", error)
        return None
