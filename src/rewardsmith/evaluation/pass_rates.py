"""Sample each training prompt and record its pass rate, in shards that can be interrupted."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from rewardsmith.data.problems import Problems
from rewardsmith.episodes import Problem
from rewardsmith.errors import InputError, read_text
from rewardsmith.generation.policy import Policy
from rewardsmith.progress import Progress
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.signal import Score
from rewardsmith.rollouts.groups import RolloutRunner
from rewardsmith.rollouts.records import scores_of
from rewardsmith.runs.files import append_records, read_records, write_atomically, write_records
from rewardsmith.runs.settings_diff import differences

log = logging.getLogger(__name__)

_MOST_UNGRADED_IN_A_ROW = 100


@dataclass(frozen=True)
class Shard:
    """One of `count` processes that share the prompts. It takes every `count`-th prompt, from `index`."""

    index: int
    count: int


@dataclass(frozen=True)
class PassRates:
    """A folder of pass rates, with a file for each shard, and the settings that they were sampled under."""

    folder: Path

    def create_or_check(self, settings: Mapping[str, Any]) -> None:
        """Create the folder, or check that the rates in it were sampled under the same settings.

        `settings` holds all that a rate depends on, so that rates of different kinds never mix.
        """
        file = self.folder / "settings.json"
        text = json.dumps(settings, indent=2, default=str) + "\n"
        if self.read():
            changes = _changes(stored=json.loads(read_text(file)), new=json.loads(text))
            if changes:
                raise InputError(
                    f"{self.folder} holds pass rates that were sampled differently. Changed: "
                    f"{'; '.join(changes.values())}. Undo that to go on with them, or choose another output."
                )
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(file, text)

    def read(self) -> dict[str, dict[str, Any]]:
        """Return the record for each row id, from any shard. A settled record is preferred to any other."""
        records: list[dict[str, Any]] = []
        for file in sorted(self.folder.glob("shard-*.jsonl")):
            records.extend(read_records(file))
        settled_last = sorted(records, key=is_settled)
        return {record["row_id"]: record for record in settled_last}

    def sample(
        self,
        load_policy: Callable[[], AbstractContextManager[Policy]],
        recipe: Recipe,
        problems: Problems,
        samples: int,
        shard: Shard,
    ) -> None:
        """Sample those of this shard's problems that have no rate yet. The model is loaded only if there are any."""
        settled_ids = {row_id for row_id, record in self.read().items() if is_settled(record)}
        assigned = problems[shard.index :: shard.count]
        remaining = assigned.without(settled_ids)
        if not remaining:
            return
        done = len(assigned) - len(remaining)
        if done:
            log.info("Going on: %d of these %d prompts have their pass rate already.", done, len(assigned))

        file = self.folder / f"shard-{shard.index}-of-{shard.count}.jsonl"
        write_records(file, [record for record in read_records(file) if is_settled(record)])
        ungraded_in_a_row = 0
        with load_policy() as policy, Progress("Sampling", len(assigned) * samples, done * samples) as progress:
            runner = RolloutRunner(policy, recipe.signal.for_correctness(), recipe.rules)
            for groups in runner.run(remaining, samples, recipe.context()):
                progress.advance(len(groups) * samples)
                records = [_record(group[0].episode.problem, scores_of(group)) for group in groups]
                append_records(file, records)
                if any(map(is_settled, records)):
                    ungraded_in_a_row = 0
                else:
                    ungraded_in_a_row += len(records)
                if ungraded_in_a_row >= _MOST_UNGRADED_IN_A_ROW:
                    raise InputError(
                        f"{ungraded_in_a_row} prompts in a row could not be graded. {records[-1]['why']}. Fix that, "
                        "and the same command goes on."
                    )


def is_settled(record: Mapping[str, Any]) -> bool:
    """Return whether sampling the prompt again would tell nothing new. Only an ungraded prompt has a `why`."""
    return "why" not in record


def _changes(stored: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """Describe each setting that differs. A reward's file is compared only if both sides have it."""
    changes = differences({**stored, "code": None}, {**new, "code": None})
    new_digests = new.get("code", {})
    for file, digest in stored.get("code", {}).items():
        if file in new_digests and new_digests[file] != digest:
            changes[file] = f"the code in {file}"
    return changes


def _record(problem: Problem, scores: Sequence[Score]) -> dict[str, Any]:
    """Return a problem's line in a shard's file. If grading failed, it has the first reason in place of a rate."""
    verdicts = [score.correct for score in scores if score.correct is not None]
    if verdicts:
        return {"row_id": problem.id, "pass_rate": fmean(verdicts), "graded": len(verdicts)}

    record = {"row_id": problem.id, "pass_rate": None}
    reasons = [f"{name}: {score.why[name]}" for score in scores for name in score.ungraded]
    if reasons:
        record["why"] = reasons[0]
    return record
