"""The reward types by name."""

import importlib
import pkgutil
from functools import cache

from rewardsmith.rewards import modules
from rewardsmith.rewards.base import Reward


@cache
def reward_types() -> dict[str, type[Reward]]:
    found: dict[str, type[Reward]] = {}
    for file in pkgutil.iter_modules(modules.__path__, f"{modules.__name__}."):
        for member in vars(importlib.import_module(file.name)).values():
            if isinstance(member, type) and issubclass(member, Reward) and "type" in vars(member):
                found[member.type] = member
    return dict(sorted(found.items()))
