"""Files of graded held-out completions, as a run keeps them and as `eval --rollouts` writes them.

The lines of the latter also hold what the rewards read, so `score` takes it too.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rewardsmith.drafts import replacing
from rewardsmith.episodes import TokenCount
from rewardsmith.errors import InputError
from rewardsmith.redaction import redact_data
from rewardsmith.rewards.signal import Signal
from rewardsmith.rollouts.records import Group, Rollout
from rewardsmith.runs.files import read_records, writing_to


def check_rollouts_file(path: Path) -> None:
    """Refuse to replace a file that holds anything else, such as the data."""
    if path.suffix.lower() != ".jsonl" or path.is_dir():
        raise InputError(f"--rollouts: {path}: name a file that ends in .jsonl.")
    if path.is_file() and path.stat().st_size and not _is_ours(next(read_records(path), None)):
        raise InputError(f"--rollouts: {path} exists, and was not written by `eval`. Choose another name.")


def _is_ours(record: object) -> bool:
    return isinstance(record, Mapping) and {"model", "greedy", "row_id", "reward_weights"} <= record.keys()


@contextmanager
def writing_rollouts(
    path: Path, signal: Signal, with_rows: bool = True
) -> Iterator[Callable[[str, Group, bool], None]]:
    """Yield a function that takes a model's name, one of its groups, and whether that is greedy."""
    weights = {name: entry.weight_at(0) for name, entry in signal.entries.items()}
    with writing_to(path), replacing(path) as draft, draft.open("w", encoding="utf-8") as file:

        def write(model: str, group: Group, greedy: bool) -> None:
            for rollout in group:
                record = _with_its_row(rollout, signal) if with_rows else _record_of(rollout, with_token_ids=False)
                line = {"model": model, "greedy": greedy} | record | {"reward_weights": weights}
                file.write(json.dumps(redact_data(line), default=str) + "\n")

        yield write


def _record_of(rollout: Rollout, with_token_ids: bool) -> dict[str, Any]:
    record = rollout.as_record(with_token_ids)
    return {key: value for key, value in record.items() if key not in ("step", "advantage", "discarded")}


def _with_its_row(rollout: Rollout, signal: Signal) -> dict[str, Any]:
    """Return a rollout's record with the columns that the rewards read, so that it can be rescored without the data."""
    episode = rollout.episode
    has_ids = episode.token_ids is not None and not isinstance(episode.token_ids, TokenCount)
    record = _record_of(rollout, with_token_ids=has_ids and (signal.reads_anything or bool(signal.token_counters)))
    read = {
        name: episode.row[name] for name in signal.columns() - {"task", "prompt", "completion"} if name in episode.row
    }
    others = episode.row if signal.reads_anything or signal.reads_environment else {}
    return record | {name: cell for name, cell in others.items() if name not in {*record, "model", "greedy"}} | read


class HeldOutRollout(NamedTuple):
    rollout: Rollout
    model: str
    greedy: bool
    weights: Mapping[str, float]


def read_rollouts(path: Path) -> Iterator[HeldOutRollout]:
    """Yield the rollouts of a held-out file, or nothing if the file does not exist."""
    for record in read_records(path):
        if not _is_ours(record):
            raise InputError(f"{path} was not written by `eval --rollouts`. Name such a file, or a run folder.")
        rollout = Rollout.from_record({**record, "step": 0, "discarded": True}, "think_answer")
        yield HeldOutRollout(rollout, record["model"], record["greedy"], record["reward_weights"])
