"""Read a rubric, in the forms that recipes and public data sets give it, and score a response on it."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rewardsmith.programs.cells import load_literal

_TEXT_KEYS = ("criterion", "description", "text", "requirement", "title")
_WEIGHT_KEYS = ("weight", "points", "score")
_BLANKS = ("", "n/a", "nan", "none", "null")
_STRUCTURED = re.compile(r"""[\[{]\s*[\]}{"']""")
_POINTS = re.compile(r"[(\[]([-+]?\d+(?:\.\d+)?) ?(?:points?|pts?)[)\]]\.?\s*$", re.IGNORECASE)
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+", re.MULTILINE)


@dataclass(frozen=True)
class Criterion:
    text: str
    weight: float = 1.0
    """A negative weight is a penalty: a response that meets the criterion scores lower."""


def read_rubric(written: object) -> list[Criterion]:
    """Parse a rubric into its criteria. Raise ValueError if it is malformed or has no positive weight."""
    criteria = [_read_criterion(item) for item in _items_of(written)]
    if not criteria:
        raise ValueError("the rubric is empty")
    if not any(criterion.weight > 0 for criterion in criteria):
        raise ValueError("no criterion of the rubric has a positive weight")
    return [criterion for criterion in criteria if criterion.weight]


def share_met(criteria: Sequence[Criterion], met: Sequence[bool]) -> float:
    """Return the weight of the criteria met, divided by the sum of the positive weights, and never below 0."""
    earned = sum(criterion.weight for criterion, is_met in zip(criteria, met, strict=True) if is_met)
    most = sum(criterion.weight for criterion in criteria if criterion.weight > 0)
    return max(earned / most, 0.0)


def _items_of(written: object) -> Sequence[object]:
    if isinstance(written, str):
        return _items_of_text(written.strip())
    if isinstance(written, Mapping):
        return _items_of_mapping(written)
    if isinstance(written, Sequence):
        return written
    if written is None:
        return []
    raise ValueError(f"the rubric is {written!r:.60}, and not a list of criteria")


def _items_of_mapping(written: Mapping[Any, Any]) -> Sequence[object]:
    if not any(str(key).lower() in _TEXT_KEYS for key in written):
        # A table of such mappings gives each row the keys of all, with None for those that it lacks.
        return [{"criterion": text, "weight": weight} for text, weight in written.items() if weight is not None]
    if all(isinstance(cells, list) for cells in written.values()):  # The Hub stores a list of mappings in this way.
        return [dict(zip(written, cells, strict=True)) for cells in zip(*written.values(), strict=True)]
    return [written]


def _items_of_text(text: str) -> Sequence[object]:
    """Split a text into criteria. It may be JSON, a Python literal, a bulleted list, or one criterion."""
    if text.lower() in _BLANKS:
        return []
    if _STRUCTURED.match(text):
        with suppress(ValueError):
            return _items_of(load_literal(text))
        raise ValueError(f"the rubric {text!r:.60} looks like JSON, but is not valid JSON")
    heading, *bullets = (part.strip() for part in _BULLET.split(text))
    if not bullets:
        return [text]
    if (heading and not heading.endswith(":")) or any(re.search(r"\n\S", bullet) for bullet in bullets):
        raise ValueError(
            f"the rubric {text!r:.60} mixes bullets with other lines, which may change their meaning. Give each "
            "criterion a bullet, or write a list with weights"
        )
    # A heading such as "The response must not:" is part of each criterion.
    return [f"{heading} {bullet}" for bullet in bullets]


def _read_criterion(item: object) -> Criterion:
    written = item if isinstance(item, Mapping) else {"criterion": item}
    fields = {str(key).lower(): value for key, value in written.items()}
    text = next((fields[key] for key in _TEXT_KEYS if fields.get(key)), None)
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"the criterion {item!r:.60} has no text. Write {{criterion: TEXT, weight: NUMBER}}")
    weight: Any = next((fields[key] for key in _WEIGHT_KEYS if fields.get(key) is not None), None)
    if weight is None:
        stated = _POINTS.search(text)
        text, weight = (text[: stated.start()], stated[1]) if stated else (text, 1)
    with suppress(TypeError, ValueError):
        if math.isfinite(float(weight)):
            return Criterion(text.strip(), float(weight))
    raise ValueError(f"the weight of the criterion {text!r:.60} is {weight!r:.20}, and not a number")
