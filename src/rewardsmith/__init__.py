"""GRPO training from a YAML recipe, on rewards that can be trusted."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rewardsmith.recipe.load import load_signal

__all__ = ["load_signal"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that the command line and the math workers load only what they need.
    if name == "load_signal":
        from rewardsmith.recipe.load import load_signal

        return load_signal
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
