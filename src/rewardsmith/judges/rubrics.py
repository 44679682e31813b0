"""Read a rubric, in the forms that recipes and public data sets give it, and score a response on it."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_TEXT_KEYS = ("criterion", "description", "text", "requirement", "title")
_WEIGHT_KEYS = ("weight", "points")
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+", re.MULTILINE)


@dataclass(frozen=True)
class Criterion:
    text: str
    weight: float = 1.0
    """A negative weight marks a fault: a response loses by meeting it."""


def read_rubric(written: object) -> list[Criterion]:
    """Raise ValueError, with the cause, for a rubric on which nothing could earn a score."""
    criteria = [_read_criterion(item) for item in _items_of(written)]
    if not criteria:
        raise ValueError("the rubric is empty")
    if not any(criterion.weight > 0 for criterion in criteria):
        raise ValueError("no criterion of the rubric has a positive weight")
    return [criterion for criterion in criteria if criterion.weight]


def share_met(criteria: Sequence[Criterion], met: Sequence[bool]) -> float:
    """Return the weight that was earned, as a share of the most that can be, and never below 0."""
    earned = sum(criterion.weight for criterion, is_met in zip(criteria, met, strict=True) if is_met)
    most = sum(criterion.weight for criterion in criteria if criterion.weight > 0)
    return max(earned / most, 0.0)


def _items_of(written: object) -> Sequence[object]:
    if isinstance(written, str):
        return _items_of_text(written.strip())
    if isinstance(written, Mapping):
        if any(key in written for key in _TEXT_KEYS):
            return [written]
        # A table of such mappings gives each row the keys of all, with None for those that it lacks.
        return [{"criterion": text, "weight": weight} for text, weight in written.items() if weight is not None]
    if isinstance(written, Sequence):
        return written
    if written is None:
        return []
    raise ValueError(f"the rubric is {written!r:.60}, and not a list of criteria")


def _items_of_text(text: str) -> Sequence[object]:
    """A cell may hold JSON, a list with bullets or numbers, or one criterion."""
    if text.startswith(("[", "{")):
        with suppress(json.JSONDecodeError):
            return _items_of(json.loads(text))
        if text.endswith(("]", "}")):
            raise ValueError(f"the rubric {text!r:.60} looks like JSON, but is not valid JSON")
    _heading, *bullets = _BULLET.split(text)
    return bullets or ([text] if text else [])


def _read_criterion(item: object) -> Criterion:
    fields = item if isinstance(item, Mapping) else {"criterion": item}
    text = next((fields[key] for key in _TEXT_KEYS if fields.get(key)), None)
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"the criterion {item!r:.60} has no text. Write {{criterion: TEXT, weight: NUMBER}}")
    weight: Any = next((fields[key] for key in _WEIGHT_KEYS if fields.get(key) is not None), 1)
    with suppress(TypeError, ValueError):
        if math.isfinite(float(weight)):
            return Criterion(text.strip(), float(weight))
    raise ValueError(f"the weight of the criterion {text!r:.60} is {weight!r:.20}, and not a number")
