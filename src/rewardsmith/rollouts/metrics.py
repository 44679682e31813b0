"""Count what happens in episodes of several turns."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import get_args

from rewardsmith.episodes import Episode, Status


def count_episodes(episodes: Iterable[Episode]) -> Counter[str]:
    """Return counts that can be added up. Tasks of one turn are left out."""
    counts: Counter[str] = Counter()
    for episode in episodes:
        if episode.stopped:
            counts.update(["episodes", episode.status])
            counts["turns"] += sum(turn.role == "assistant" for turn in episode.turns)
            counts["calls"] += sum(len(turn.calls) for turn in episode.turns)
            counts["failed calls"] += sum(turn.role == "tool" and turn.is_error for turn in episode.turns)
    return counts


def episode_metrics(counts: Mapping[str, int]) -> dict[str, float]:
    """The two metrics of calls have TRL's names."""
    episodes = counts.get("episodes")
    if not episodes:
        return {}
    metrics = {
        "episodes/turns": counts["turns"] / episodes,
        "tools/call_frequency": counts["calls"] / episodes,
        "tools/failure_frequency": counts["failed calls"] / max(counts["calls"], 1),
    }
    for status in get_args(Status):
        metrics[f"episodes/{status.replace(' ', '_')}"] = counts.get(status, 0) / episodes
    return metrics
