"""Sample each training prompt, and keep a record of it, in shards that can be interrupted."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from rewardsmith.data.problems import Problems
from rewardsmith.errors import InputError, read_text
from rewardsmith.generation.policy import Policy
from rewardsmith.progress import Progress
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.signal import Signal
from rewardsmith.rollouts.groups import RolloutRunner
from rewardsmith.rollouts.records import Group, scores_of
from rewardsmith.runs.files import append_records, drop_partial_line, write_atomically
from rewardsmith.runs.settings_diff import differences

log = logging.getLogger(__name__)

_MOST_UNGRADED_IN_A_ROW = 100
_ARRAY = "array.json"


@dataclass(frozen=True)
class Shard:
    """One of `count` processes that share the prompts. It takes every `count`-th prompt, from `index`."""

    index: int
    count: int
    first_task: int | None = None
    """In a SLURM array, the id of the task that has the first shard."""


class Record(NamedTuple):
    """One prompt's result, and where its full line is in a shard's file."""

    pass_rate: float | None
    why: str | None
    """Why it could not be graded. Without one, sampling it again would tell nothing new."""
    traces: int
    file: Path
    offset: int

    def line(self) -> dict[str, Any]:
        with self.file.open("rb") as lines:
            lines.seek(self.offset)
            return dict(json.loads(lines.readline()))


@dataclass(frozen=True)
class Job:
    """How the prompts are sampled, and what is kept of each."""

    recipe: Recipe
    signal: Signal
    load_policy: Callable[[], AbstractContextManager[Policy]]
    settings: Mapping[str, Any]
    """All that decides the completions, with the number of `samples`."""
    shard: Shard
    traces_of: Callable[[Group], list[Any]] | None = None


@dataclass(frozen=True)
class Shards:
    """A folder with a file for each shard, and the settings that they were sampled under."""

    folder: Path

    def shard_of(self, task: int, first: int, last: int, count: int) -> Shard:
        """Return the shard of a task in a SLURM array. Tasks that are submitted again keep the shards that they had."""
        with suppress(OSError, ValueError):
            earlier_first, earlier_count = json.loads((self.folder / _ARRAY).read_bytes())
            has_begun = any(file.stat().st_size for file in self._files())
            if has_begun and earlier_first <= first and last < earlier_first + earlier_count:
                return Shard(task - earlier_first, earlier_count, earlier_first)
        if last - first + 1 != count:
            raise InputError(
                "the SLURM array has gaps, so its tasks cannot be mapped to shards. Use --array=0-N, or --shard."
            )
        return Shard(task - first, count, first)

    def create_or_check(self, settings: Mapping[str, Any]) -> None:
        """Create the folder, or check that its records were sampled under the same settings, so that none mix."""
        file = self.folder / "settings.json"
        text = json.dumps(settings, indent=2, default=str) + "\n"
        if next(self._records(), None):
            changes = _changes(stored=json.loads(read_text(file)), new=json.loads(text))
            if changes:
                raise InputError(
                    f"{self.folder} holds {self.folder.name.rpartition('.')[2].replace('_', ' ')} that were sampled "
                    f"differently. Changed: {'; '.join(changes.values())}. Undo that to reuse them, or choose "
                    "another output."
                )
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(file, text)

    def read(self) -> dict[str, Record]:
        """Return the record for each row id, from any shard. One that was graded is preferred to any other."""
        records: dict[str, Record] = {}
        for row_id, record in self._records():
            if row_id not in records or records[row_id].why:
                records[row_id] = record
        return records

    def sample(self, job: Job, problems: Problems) -> None:
        """Sample those of this shard's problems that have no record yet. The model is loaded only if there are any."""
        shard, samples = job.shard, job.settings["samples"]
        if shard.first_task is not None:
            write_atomically(self.folder / _ARRAY, json.dumps([shard.first_task, shard.count]))
        assigned = problems[shard.index :: shard.count]
        remaining = assigned.without({row_id for row_id, record in self.read().items() if not record.why})
        if not remaining:
            return
        done = len(assigned) - len(remaining)
        if done:
            log.info("Resuming: %d of these %d prompts have been sampled already.", done, len(assigned))

        file = self.folder / f"shard-{shard.index}-of-{shard.count}.jsonl"
        drop_partial_line(file)
        ungraded_in_a_row = 0
        with job.load_policy() as policy, Progress("Sampling", len(assigned) * samples, done * samples) as progress:
            runner = RolloutRunner(policy, job.signal, job.recipe.rules)
            for groups in runner.run(remaining, samples, job.recipe.context()):
                progress.advance(len(groups) * samples)
                lines = [_line_of(group, job) for group in groups]
                append_records(file, lines)
                all_failed = all("why" in line for line in lines)
                ungraded_in_a_row = ungraded_in_a_row + len(lines) if all_failed else 0
                if ungraded_in_a_row >= _MOST_UNGRADED_IN_A_ROW:
                    raise InputError(
                        f"{ungraded_in_a_row} prompts in a row could not be graded. {lines[-1]['why']}. Fix that, "
                        "and run the same command to resume."
                    )

    def _files(self) -> Sequence[Path]:
        return sorted(self.folder.glob("shard-*.jsonl"))

    def _records(self) -> Iterator[tuple[str, Record]]:
        """Yield each row id with its record. The traces stay on disk, since they might not fit in memory."""
        for file in self._files():
            offset = 0
            with file.open("rb") as lines:
                for text in lines:
                    with suppress(ValueError):  # A crash has cut it short, or its shard is writing it.
                        line = json.loads(text)
                        traces = len(line.get("traces", ()))
                        yield line["row_id"], Record(line["pass_rate"], line.get("why"), traces, file, offset)
                    offset += len(text)


def _changes(stored: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """Describe each setting that differs. A reward's file is compared only if both sides have it."""
    changes = differences({**stored, "code": None}, {**new, "code": None})
    new_digests = new.get("code", {})
    for file, digest in stored.get("code", {}).items():
        if file in new_digests and new_digests[file] != digest:
            changes[file] = f"the code in {file}"
    return changes


def _line_of(group: Group, job: Job) -> dict[str, Any]:
    """Return a problem's line in a shard's file. If grading failed, it has the first reason in place of a rate."""
    line: dict[str, Any] = {"row_id": group[0].episode.problem.id, "pass_rate": None}
    scores = scores_of(group)
    verdicts = [score.correct for score in scores if score.correct is not None and score.reward is not None]
    reasons = [f"{name}: {score.why[name]}" for score in scores for name in score.ungraded]
    if verdicts:
        line |= {"pass_rate": fmean(verdicts), "graded": len(verdicts)}
    elif reasons:
        line["why"] = reasons[0]
    if verdicts and job.traces_of:
        line["traces"] = job.traces_of(group)
    return line
