"""Say how much of TRL's padding can go from a model's rows without changing its update."""

from enum import Enum, auto
from typing import Any

from rewardsmith.generation.local.support import ARCHITECTURES, is_from_transformers, rotates_by_length

IGNORE_LEFT_PADDING = (
    *ARCHITECTURES, "deepseek_v3", "gemma2", "glm4_moe", "gpt_oss", "lfm2", "olmo3", "qwen3_5_moe_text",
    "qwen3_5_text", "qwen3_next",
)  # fmt: skip
"""Their positions are relative, and padding leaves no trace in their state. The tests compare each with TRL."""


class Trim(Enum):
    """Which padding a row loses."""

    BOTH_SIDES = auto()
    RIGHT = auto()
    """TRL counts positions from the start of the left padding, so a model such as GPT-2 needs that as it was."""
    NOTHING = auto()
    """The width of the micro-batch matters, so its rows also stay in it."""


def safe_trim(model: Any) -> Trim:
    config = model.config.get_text_config()
    if rotates_by_length(config) or not is_from_transformers(model):
        return Trim.NOTHING
    sees_padding = getattr(config, "conv_bias", False) or getattr(config, "use_bidirectional_attention", False)
    if config.model_type in IGNORE_LEFT_PADDING and not sees_padding:
        return Trim.BOTH_SIDES
    return Trim.RIGHT
