"""Work that one rank does for all."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from accelerate.utils import broadcast_object_list

from rewardsmith.errors import InputError

T = TypeVar("T")


def on_main_process(action: Callable[[], T]) -> T:
    """Share the result with every rank, and a refusal too, so that no rank is left waiting."""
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
