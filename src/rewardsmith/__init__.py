"""GRPO training from a YAML recipe, on rewards that can be trusted."""

from typing import TYPE_CHECKING

from rewardsmith.errors import Unavailable

if TYPE_CHECKING:
    from rewardsmith.library import load_signal
    from rewardsmith.synth.load import load_reward_fn

__all__ = ["Unavailable", "load_reward_fn", "load_signal"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that the command line and the math workers load only what they need.
    if name in __all__:
        from rewardsmith import library

        return getattr(library, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
