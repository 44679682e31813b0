"""Find the reward types by name, and describe them."""

import importlib
import inspect
import pkgutil
from dataclasses import dataclass
from functools import cache

from rewardsmith.rewards import modules
from rewardsmith.rewards.base import Reward, Traits


@cache
def reward_types() -> dict[str, type[Reward]]:
    found: dict[str, type[Reward]] = {}
    for file in pkgutil.iter_modules(modules.__path__, f"{modules.__name__}."):
        for member in vars(importlib.import_module(file.name)).values():
            if isinstance(member, type) and issubclass(member, Reward) and "type" in vars(member):
                found[member.type] = member
    return dict(sorted(found.items()))


@dataclass(frozen=True)
class Description:
    score: str
    columns: str
    traits: Traits
    """Those that it has with its default options."""


def describe(reward_type: type[Reward]) -> Description:
    """Read what the reference says about a type from its docstring."""
    docstring = inspect.cleandoc(reward_type.__doc__ or "")
    columns = " ".join(docstring.partition("Columns:")[2].split()).removesuffix(".")
    return Description(docstring.partition("\n")[0], columns or "none", reward_type.model_construct().traits)
