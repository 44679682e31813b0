"""From the runs' metrics to charts."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rewardsmith.report.run import Run

MOST_POINTS = 500


@dataclass(frozen=True)
class Topic:
    title: str
    note: str
    is_share: bool = False
    stacks: bool = False


_ACCURACY = Topic("Accuracy", "Completions with full marks on every correctness reward.", is_share=True)
_TOTAL = Topic("Total reward", "The weighted sum, averaged over a step's completions.")
_SCORES = Topic("Scores", "Each reward's mean, before its weight.")
_SHARES = Topic("Share of the advantage", "Which reward steers the update.", is_share=True, stacks=True)
_LENGTH = Topic("Length", "Tokens in a completion, on average.")
_CUT_OFF = Topic("Cut off", "Completions that reached max_completion_length.", is_share=True)
_FLAT = Topic("Flat groups", "Groups with equal totals, which carry no gradient.", is_share=True)
_UNGRADED = Topic("Ungraded", "Completions that stayed out of their group's baseline.", is_share=True)
_TIME = Topic("Where the time went", "Seconds in a step.", stacks=True)
_TOPICS = (_ACCURACY, _TOTAL, _SCORES, _SHARES, _LENGTH, _CUT_OFF, _FLAT, _UNGRADED, _TIME)


def build_charts(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """One run has a line for each series. Several have a chart for each series, and a line for each run."""
    lines: dict[tuple[Topic, str], list[dict[str, Any]]] = defaultdict(list)
    for number, run in enumerate(runs):
        series = _series(run)
        for (topic, name), points in series.items():
            if topic is _UNGRADED and len(runs) == 1 and not any(points.values()):
                continue
            steps, values = _thinned(points)
            own = lines[topic, name if runs[1:] else ""]
            label, colour = (run.name, number) if runs[1:] else (name or topic.title, len(own))
            own.append({"name": label, "colour": colour, "steps": steps, "values": values})
    return [
        {"title": f"{topic.title}: {name}" if name else topic.title, "note": topic.note, "lines": lines[topic, name]}
        | {"isShare": topic.is_share, "stacks": topic.stacks and len(runs) == 1}
        | {"hasLegend": bool(runs[1:]) or lines[topic, name][0]["name"] != topic.title}
        for topic, name in sorted(lines, key=lambda key: _TOPICS.index(key[0]))
    ]


def _series(run: Run) -> dict[tuple[Topic, str], dict[int, float]]:
    series: dict[tuple[Topic, str], dict[int, float]] = defaultdict(dict)
    for log in ("metrics.jsonl", "eval_metrics.jsonl"):
        for record in run.folder.read_log(log):
            for topic, name, value in _points(record, list(run.recipe["rewards"])):
                if value is not None:
                    series[topic, name][record["step"]] = value
    return series


def _points(record: Mapping[str, Any], rewards: Sequence[str]) -> Iterator[tuple[Topic, str, float | None]]:
    yield _ACCURACY, "training", record.get("accuracy")
    yield _ACCURACY, "validation", record.get("eval_accuracy")
    yield _TOTAL, "training", record.get("reward")
    yield _TOTAL, "validation", record.get("eval_reward")
    for name in rewards:
        yield _SCORES, name, record.get(f"rewards/{name}/mean")
        yield _SHARES, name, record.get(f"rewards/{name}/advantage_share")
    yield _LENGTH, "", record.get("completions/mean_length")
    yield _CUT_OFF, "", record.get("completions/clipped_ratio")
    yield _FLAT, "", record.get("flat_groups")
    yield _UNGRADED, "", record.get("ungraded")
    if (whole := record.get("step_time")) is not None:
        generation, grading = (record.get(f"seconds/{part}") or 0.0 for part in ("generation", "grading"))
        yield _TIME, "generation", generation
        yield _TIME, "grading", grading
        yield _TIME, "loss pass", max(whole - generation - grading, 0.0)


def _thinned(points: Mapping[int, float]) -> tuple[list[int], list[float]]:
    """Means over equal stretches of steps, each at its last step."""
    steps = sorted(points)
    size = math.ceil(len(steps) / MOST_POINTS)
    stretches = [steps[start : start + size] for start in range(0, len(steps), size)]
    return [own[-1] for own in stretches], [float(f"{fmean(map(points.__getitem__, own)):.5g}") for own in stretches]
