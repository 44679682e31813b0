"""Share work and results between the ranks of a run, and failures too, so that no rank is left waiting."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from rewardsmith.errors import ReportedError
from rewardsmith.rollouts.ranks import Ranks
from rewardsmith.training.hardware import loading_whole_models

T = TypeVar("T")


class FailedTogether(Exception):
    """Every rank raises this at the same point, so they can still save a checkpoint together."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(cause)
        self.cause = cause


def on_main_process(action: Callable[[], T]) -> T:
    """Run the action on rank 0 alone. Every rank must call this, and each gets its result or its ReportedError."""
    if not torch.distributed.is_initialized():
        return action()
    outcome: list[Any] = [None]
    if torch.distributed.get_rank() == 0:
        try:
            outcome[0] = action()
        except ReportedError as error:
            outcome[0] = error
    result: T | ReportedError = broadcast_object_list(outcome)[0]
    if isinstance(result, ReportedError):
        raise result
    return result


class ProcessGroup(Ranks):
    """The ranks of a training run."""

    def __init__(self) -> None:
        self.index = PartialState().process_index
        self.count = PartialState().num_processes

    def gather(self, items: Sequence[T]) -> list[T]:
        """A rank that has failed in `grading` sends its failure in place of its items."""
        gathered: list[T] = gather_object(list(items))
        for item in gathered:
            if isinstance(item, FailedTogether):
                raise item
        return gathered

    def playing(self) -> AbstractContextManager[object]:
        return loading_whole_models(on_this_thread=False)

    @contextmanager
    def grading(self) -> Iterator[None]:
        """If the block fails on one rank, raise FailedTogether on all. Within it, ranks may meet only in `gather`."""
        try:
            with loading_whole_models():
                yield
        except FailedTogether:
            raise
        except (Exception, KeyboardInterrupt) as error:
            can_be_pickled = isinstance(error, ReportedError | KeyboardInterrupt)
            sent = error if can_be_pickled else RuntimeError(f"another rank failed: {error!r}")
            gather_object([FailedTogether(sent)])
            raise FailedTogether(error) from None
        self.gather([])
