"""Import torch and other large libraries."""

import gc
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def importing_much() -> Iterator[None]:
    """An import makes many objects that live for ever. Searching them for cycles would take a third of its time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def ask_for_huge_pages() -> None:
    """Have torch put large tensors on huge pages, if it has no GPU. It reads this variable as it is imported."""
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir() and not shutil.which("nvidia-smi"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
