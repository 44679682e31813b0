import gc
import time
from concurrent.futures import ThreadPoolExecutor

from rewardsmith.programs.syntax import parse


def test_threads_may_parse_at_once():
    """A collection of garbage lets another thread run while a tree is half built."""

    def let_others_run(phase, info):
        time.sleep(0.0001)

    def at_depth(depth):
        return at_depth(depth - 1) if depth else len(parse("x = [[1, 2], [3]]\n" * 500))

    gc.callbacks.append(let_others_run)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(at_depth, range(12))) == [500] * 12
    finally:
        gc.callbacks.remove(let_others_run)
