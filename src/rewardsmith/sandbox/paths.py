"""The folders that a sandboxed program may read, and the environment variables that it gets."""

import os
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

PYTHON = os.path.realpath(sys.executable)
PACKAGE = Path(__file__).parents[1]

# Not all of /usr, because container images keep their application, with its data, in /usr/src.
_SYSTEM_ROOTS = ("", "/usr", "/usr/local")
_SYSTEM_FOLDERS = ("bin", "lib", "lib64", "libexec", "include")
_OTHER_SYSTEM_PATHS = ("/usr/share/zoneinfo", "/etc/ld.so.cache", "/etc/alternatives")


def site_packages() -> list[str]:
    """Return the folders of the trainer's installed packages. A cluster's modules add theirs through PYTHONPATH."""
    folders = [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
    numpy = find_spec("numpy")
    if numpy and numpy.origin:
        folders.append(str(Path(numpy.origin).parents[1]))
    return list(dict.fromkeys(folders))


def readable_paths(extra: tuple[str, ...]) -> list[str]:
    """Return the paths that a program may read, leaving out any that lies inside another.

    They are folders of libraries, never a whole prefix: that may be a home folder, or a project with its data.
    """
    system = [f"{root}/{name}" for root in _SYSTEM_ROOTS for name in _SYSTEM_FOLDERS]
    python = [PYTHON, f"{sys.base_prefix}/lib", f"{sys.base_prefix}/share/zoneinfo", sysconfig.get_path("stdlib")]
    candidates = [*system, *_OTHER_SYSTEM_PATHS, *python, *site_packages(), str(PACKAGE), *_library_path(), *extra]
    readable: set[Path] = set()
    for candidate in candidates:
        if os.path.exists(candidate):
            readable.add(Path(candidate))
            readable.add(Path(os.path.realpath(candidate)))
    return [str(path) for path in sorted(readable) if readable.isdisjoint(path.parents)]


def environment() -> dict[str, str]:
    """Return the variables that a worker starts with, in place of the trainer's."""
    variables = {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "USER": "nobody",
        "LANG": "C.UTF-8",
        "PYTHONUTF8": "1",
        # The order of a set, and so the verdict, is then the same on every worker.
        "PYTHONHASHSEED": "0",
        # Most problems are older than Python's limit of 4,300 digits.
        "PYTHONINTMAXSTRDIGITS": "0",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        # pandas imports pyarrow, whose own allocators start a thread, and reserve gigabytes.
        "JE_ARROW_MALLOC_CONF": "background_thread:false",
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        # Each further arena would reserve 64 MB of address space.
        "MALLOC_ARENA_MAX": "1",
    }
    library_folders = _library_path()
    if library_folders:
        variables["LD_LIBRARY_PATH"] = ":".join(library_folders)
    return variables


def _library_path() -> list[str]:
    """Return the library folders on LD_LIBRARY_PATH, which a Python or a compiler from a cluster's modules needs."""
    folders = map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return [str(folder) for folder in folders if folder.is_absolute() and folder.name in ("lib", "lib64")]
