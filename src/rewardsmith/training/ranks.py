"""Work that ranks share, and failures that must reach them all, so that none is left waiting."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from accelerate.utils import broadcast_object_list, gather_object

from rewardsmith.errors import InputError

T = TypeVar("T")


class FailedTogether(Exception):
    """Every rank raises this at the same point, so they can still save a checkpoint together."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(cause)
        self.cause = cause


def on_main_process(action: Callable[[], T]) -> T:
    """Share the result with every rank, and a refusal too."""
    if not torch.distributed.is_initialized():
        return action()
    outcome: list[Any] = [None]
    if torch.distributed.get_rank() == 0:
        try:
            outcome[0] = action()
        except InputError as error:
            outcome[0] = error
    result: T | InputError = broadcast_object_list(outcome)[0]
    if isinstance(result, InputError):
        raise result
    return result


@contextmanager
def failing_together() -> Iterator[None]:
    """If the block fails on one rank, raise FailedTogether on all. Within it, ranks may meet only in `gather`."""
    try:
        yield
    except FailedTogether:
        raise
    except (Exception, KeyboardInterrupt) as error:
        can_travel = isinstance(error, InputError | KeyboardInterrupt)
        gather_object([FailedTogether(error if can_travel else RuntimeError(f"another rank failed: {error!r}"))])
        raise FailedTogether(error) from None
    gather([])


def gather(items: Sequence[T]) -> list[T]:
    """Join the items of all ranks, in their order. A rank that has failed sends its failure in their place."""
    gathered: list[T] = gather_object(list(items))
    for item in gathered:
        if isinstance(item, FailedTogether):
            raise item
    return gathered
