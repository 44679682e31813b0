"""Give `generation_kwargs.stop_strings` one meaning on every engine: a turn ends, finished, after the first of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from rewardsmith.generation.policy import STOP_STRING_KEYS, stop_strings_in


def through_first_stop(text: str, stop_strings: Sequence[str]) -> str | None:
    """Return the text up to the end of the stop string that is completed first, or None if it has none."""
    ends = [text.index(stop) + len(stop) for stop in stop_strings if stop in text]
    return text[: min(ends)] if ends else None


def without_stop_strings(generation_kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the options for an engine that is not to stop by itself. What it writes past a stop is cut afterwards."""
    return {key: value for key, value in (generation_kwargs or {}).items() if key not in STOP_STRING_KEYS}


def for_vllm(generation_kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the options with the stop strings as vLLM takes them. It can see a tag only if it keeps special tokens."""
    options = without_stop_strings(generation_kwargs)
    stop_strings = stop_strings_in(generation_kwargs)
    if stop_strings:
        options |= {"stop": list(stop_strings), "include_stop_str_in_output": True, "skip_special_tokens": False}
    return options
