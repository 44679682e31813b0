"""A file of graded held-out completions, as `eval --rollouts` writes it. `score` and `report` read it too."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
    return isinstance(record, Mapping) and {"model", "greedy", "row_id", "parts"} <= record.keys()


@contextmanager
def writing_rollouts(path: Path, signal: Signal) -> Iterator[Callable[[str, Group, bool], None]]:
    """Yield a function that takes a model's name, one of its groups, and whether that is greedy."""
    with writing_to(path), replacing(path) as draft, draft.open("w", encoding="utf-8") as file:

        def write(model: str, group: Group, greedy: bool) -> None:
            for rollout in group:
                line = {"model": model, "greedy": greedy} | _with_its_row(rollout, signal)
                file.write(json.dumps(redact_data(line), default=str) + "\n")

        yield write


def _with_its_row(rollout: Rollout, signal: Signal) -> dict[str, Any]:
    """A line holds what the rewards read, so that it can be scored again without the data."""
    episode = rollout.episode
    has_ids = episode.token_ids is not None and not isinstance(episode.token_ids, TokenCount)
    record = rollout.as_record(with_token_ids=has_ids and (signal.reads_anything or bool(signal.token_counters)))
    for key in ("step", "advantage", "discarded"):
        del record[key]
    read = {
        name: episode.row[name] for name in signal.columns() - {"task", "prompt", "completion"} if name in episode.row
    }
    others = episode.row if signal.reads_anything or signal.reads_environment else {}
    return record | {name: cell for name, cell in others.items() if name not in {*record, "model", "greedy"}} | read


def read_rollouts(path: Path) -> dict[str, list[Group]]:
    """Return each model's groups, in the order of their prompts. A group's greedy completion is its last."""
    groups: dict[str, dict[int, Group]] = defaultdict(lambda: defaultdict(list))
    for record in read_records(path):
        if not _is_ours(record):
            raise InputError(f"{path} was not written by `eval --rollouts`. Name such a file, or a run folder.")
        rollout = Rollout.from_record({**record, "step": 0, "discarded": True}, "think_answer")
        groups[record["model"]][rollout.group].append(rollout)
    if not groups:
        raise InputError(f"{path} is missing or empty. Name a file from `eval --rollouts`, or a run folder.")
    return {model: [by_number[number] for number in sorted(by_number)] for model, by_number in groups.items()}
