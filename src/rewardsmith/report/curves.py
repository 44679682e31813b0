"""Turn the metrics that runs logged into the data of the report's charts, which assets/charts.js draws."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, get_args

from rewardsmith.episodes import Status
from rewardsmith.report.run import Run

MOST_POINTS = 500
Points = Mapping[int, float | None]
"""A value for each step. None leaves a gap."""


@dataclass(frozen=True)
class Topic:
    """What a chart shows, such as accuracy. It may have several series, such as training and validation."""

    title: str
    note: str
    is_share: bool = False
    stacks: bool = False
    """Whether its series are parts of a whole, and are drawn as bars on top of each other."""
    unit: str = "share"
    """The title of its vertical axis."""


_ACCURACY = Topic("Accuracy", "Completions with full marks on every correctness reward.", is_share=True)
_TOTAL = Topic("Total reward", "The weighted sum, averaged over a step's completions.", unit="reward")
_SCORES = Topic("Scores", "Each reward's mean, before its weight.", unit="score")
_SHARES = Topic(
    "Share of the advantage",
    "Which reward steers the update. A gap is a step whose groups were all flat.",
    is_share=True,
    stacks=True,
)
_LENGTH = Topic("Length", "Tokens in a completion, on average.", unit="tokens")
_CUT_OFF = Topic("Cut off", "Completions that reached max_completion_length.", is_share=True)
_FLAT = Topic("Flat groups", "Equal totals give no gradient. Equal correctness leaves only the shaping.", is_share=True)
_SKIPPED = Topic("Skipped prompts", "Those that skip_flat_prompts replaced in a batch.", unit="prompts")
_UNGRADED = Topic("Ungraded", "Completions that stayed out of their group's baseline.", is_share=True)
_TIME = Topic("Where the time went", "In a step.", stacks=True, unit="seconds")
_TURNS = Topic("Turns and calls", "In an episode, on average.", unit="count")
_FAILED_CALLS = Topic("Failed calls", "Calls that were malformed, raised an error or timed out.", is_share=True)
_ENDINGS = Topic("Why episodes stopped", "A failed episode is ours, and is ungraded.", is_share=True, stacks=True)
_LOSS = Topic("Loss", "The mean over the assistant's tokens.", unit="loss")
_TOKEN_ACCURACY = Topic("Token accuracy", "The assistant's tokens that the model finds likeliest.", is_share=True)
_TOPICS = (
    _LOSS,
    _TOKEN_ACCURACY,
    _ACCURACY,
    _TOTAL,
    _SCORES,
    _SHARES,
    _LENGTH,
    _CUT_OFF,
    _TURNS,
    _FAILED_CALLS,
    _ENDINGS,
    _FLAT,
    _SKIPPED,
    _UNGRADED,
    _TIME,
)


def build_charts(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Return the charts in the order in which the page shows them."""
    charts = _charts_of_one_run(runs[0]) if len(runs) == 1 else _charts_comparing(runs)
    forks = [run.info["parent"]["step"] for run in runs if "parent" in run.info]
    return [chart | {"forks": forks} for chart in charts]


def _charts_of_one_run(run: Run) -> list[dict[str, Any]]:
    """Return a chart for each topic, with a line for each of its series."""
    lines_by_topic: dict[Topic, list[dict[str, Any]]] = defaultdict(list)
    for (topic, name), points in _series(run).items():
        if topic in (_UNGRADED, _TURNS, _FAILED_CALLS, _ENDINGS) and not any(points.values()):
            continue
        lines = lines_by_topic[topic]
        lines.append(_line(name or topic.title, colour=len(lines), points=points, run=0))

    charts = []
    for topic in sorted(lines_by_topic, key=_TOPICS.index):
        lines = lines_by_topic[topic]
        has_legend = lines[0]["name"] != topic.title
        charts.append(_chart(topic.title, topic, lines, stacks=topic.stacks, has_legend=has_legend))
    return charts


def _charts_comparing(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Return a chart for each series, with a line for each run."""
    lines_by_series: dict[tuple[Topic, str], list[dict[str, Any]]] = defaultdict(list)
    for number, run in enumerate(runs):
        for series, points in _series(run).items():
            lines_by_series[series].append(_line(run.name, colour=number, points=points, run=number))

    charts = []
    for topic, name in sorted(lines_by_series, key=lambda series: _TOPICS.index(series[0])):
        title = f"{topic.title}: {name}" if name else topic.title
        charts.append(_chart(title, topic, lines_by_series[topic, name], stacks=False, has_legend=True))
    return charts


def _chart(title: str, topic: Topic, lines: list[dict[str, Any]], stacks: bool, has_legend: bool) -> dict[str, Any]:
    return {
        "title": title,
        "note": topic.note,
        "lines": lines,
        "isShare": topic.is_share,
        "unit": topic.unit,
        "stacks": stacks,
        "hasLegend": has_legend,
    }


def _line(name: str, colour: int, points: Points, run: int) -> dict[str, Any]:
    steps, values = _downsample(points)
    return {"name": name, "colour": colour, "run": run, "steps": steps, "values": values}


def _series(run: Run) -> dict[tuple[Topic, str], Points]:
    """Return the value at each step, for each topic and series name. A topic's only series has an empty name."""
    series: dict[tuple[Topic, str], dict[int, float | None]] = defaultdict(dict)
    for log in ("metrics.jsonl", "eval_metrics.jsonl"):
        for record in run.folder.read_log(log) if run.folder else ():
            for topic, name, value in _points(record, list(run.recipe["rewards"])):
                if value is not None or (topic is _SHARES and "flat_groups" in record):
                    series[topic, name][record["step"]] = value
    return {key: points for key, points in series.items() if set(points.values()) != {None}}


def _points(record: Mapping[str, Any], rewards: Sequence[str]) -> Iterator[tuple[Topic, str, float | None]]:
    """Yield the topic, the series name and the value of all that a line of a log may hold."""
    if "mean_token_accuracy" in record:  # GRPO's loss says nothing about how a run goes.
        yield _LOSS, "training", record.get("loss")
        yield _TOKEN_ACCURACY, "", record["mean_token_accuracy"]
    yield _LOSS, "validation", record.get("eval_loss")
    yield _ACCURACY, "training", record.get("accuracy")
    yield _ACCURACY, "validation", record.get("eval_accuracy")
    yield _TOTAL, "training", record.get("reward")
    yield _TOTAL, "validation", record.get("eval_reward")
    for name in rewards:
        yield _SCORES, name, record.get(f"rewards/{name}/mean")
        yield _SHARES, name, record.get(f"rewards/{name}/advantage_share")
    yield _LENGTH, "", record.get("completions/mean_length")
    yield _CUT_OFF, "", record.get("completions/clipped_ratio")
    yield _TURNS, "turns", record.get("episodes/turns")
    yield _TURNS, "calls", record.get("tools/call_frequency")
    yield _FAILED_CALLS, "", record.get("tools/failure_frequency")
    for status in get_args(Status):
        yield _ENDINGS, status, record.get(f"episodes/{status.replace(' ', '_')}")
    yield _FLAT, "equal totals", record.get("flat_groups")
    yield _FLAT, "equal correctness", record.get("flat_correctness")
    yield _SKIPPED, "", record.get("skipped_prompts")
    yield _UNGRADED, "", record.get("ungraded")

    step_time = record.get("step_time")
    if step_time is not None:
        generation = record.get("seconds/generation") or 0.0
        grading = record.get("seconds/grading") or 0.0
        yield _TIME, "generation", generation
        yield _TIME, "grading", grading
        yield _TIME, "loss pass", max(step_time - generation - grading, 0.0)


def _downsample(points: Points) -> tuple[list[int], list[float | None]]:
    """Split the steps into at most `MOST_POINTS` equal windows. Return the last step and the mean of each."""
    steps = sorted(points)
    size = math.ceil(len(steps) / MOST_POINTS)
    last_steps = []
    means = []
    for start in range(0, len(steps), size):
        window = steps[start : start + size]
        values = [value for value in map(points.get, window) if value is not None]
        last_steps.append(window[-1])
        means.append(float(f"{fmean(values):.5g}") if values else None)
    return last_steps, means
