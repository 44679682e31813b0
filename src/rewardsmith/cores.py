"""How many workers this process may keep busy."""

import os
import sys


def core_share() -> int:
    """Return this process's share of the node's cores, which are divided among its training processes."""
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return max(1, cores // processes)
