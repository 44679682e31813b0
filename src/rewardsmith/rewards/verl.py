"""Call verl's `compute_score`, which grades one completion at a time, as a function that grades a batch."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rewardsmith.dotted import cell_at
from rewardsmith.episodes import Episode

SUPPLIED = {"data_source", "solution_str", "ground_truth", "extra_info"}


def is_compute_score(function: Callable[..., Any]) -> bool:
    return "solution_str" in inspect.signature(function).parameters


def ground_truth_in(row: Mapping[str, Any], columns: Sequence[str]) -> Any:
    """Return the gold from the first of these columns that has one. verl's rows keep it inside `reward_model`."""
    for column in columns:
        cell = row.get(column)
        if column == "reward_model":
            cell = cell_at(cell, ["ground_truth"])
        if cell is not None:
            return cell
    return None


def keywords_for(episode: Episode, gold_columns: Sequence[str]) -> dict[str, Any]:
    return {
        "data_source": episode.row.get("data_source") or episode.problem.task,
        "solution_str": episode.last_turn.text,
        "ground_truth": ground_truth_in(episode.row, gold_columns),
        "extra_info": episode.row.get("extra_info") or {},
    }


def call_on_each(function: Callable[..., Any], calls: Sequence[Mapping[str, Any]]) -> Any:
    """Return the list of results or, for an async function, a coroutine that gathers them."""
    if not inspect.iscoroutinefunction(function):
        return [function(**keywords) for keywords in calls]

    async def gather() -> list[Any]:
        return await asyncio.gather(*(function(**keywords) for keywords in calls))

    return gather()
