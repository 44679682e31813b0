"""Sample each training prompt and record its pass rate, in shards that can be interrupted."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from rewardsmith.data.problems import ProblemRef
from rewardsmith.episodes import Policy, Problem
from rewardsmith.errors import InputError, read_text
from rewardsmith.progress import Progress
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.signal import Score
from rewardsmith.rollouts.groups import RolloutRunner
from rewardsmith.rollouts.loop import Rules
from rewardsmith.rollouts.records import scores_of
from rewardsmith.runs.files import append_records, read_records, write_atomically, write_records
from rewardsmith.runs.resume import differences

log = logging.getLogger(__name__)

_MOST_UNGRADED_IN_A_ROW = 100


@dataclass(frozen=True)
class Shard:
    index: int
    count: int


@dataclass(frozen=True)
class PassRates:
    folder: Path

    def open(self, settings: Mapping[str, Any]) -> None:
        """`settings` holds all that a rate depends on, so that rates of different kinds never mix."""
        file, text = self.folder / "settings.json", json.dumps(settings, indent=2, default=str) + "\n"
        if self.read() and (changes := _changes(json.loads(read_text(file)), json.loads(text))):
            raise InputError(
                f"{self.folder} holds pass rates that were sampled differently. Changed: "
                f"{'; '.join(changes.values())}. Undo that to go on with them, or choose another output."
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(file, text)

    def read(self) -> dict[str, dict[str, Any]]:
        """For each row id, its record from any shard. A settled one counts before any other."""
        records = [record for file in sorted(self.folder.glob("shard-*.jsonl")) for record in read_records(file)]
        return {each["row_id"]: each for each in sorted(records, key=is_settled)}

    def sample(
        self, policy: Callable[[], Policy], recipe: Recipe, problems: Sequence[ProblemRef], samples: int, shard: Shard
    ) -> None:
        """Those of this shard's problems that have no rate yet. The model is loaded only if there are any."""
        rated = {id_ for id_, record in self.read().items() if is_settled(record)}
        own = problems[shard.index :: shard.count]
        if not (due := [problem for problem in own if problem.id not in rated]):
            return
        if len(due) < len(own):
            log.info("Going on: %d of these %d prompts have their pass rate already.", len(own) - len(due), len(own))
        file, ungraded = self.folder / f"shard-{shard.index}-of-{shard.count}.jsonl", 0
        write_records(file, [record for record in read_records(file) if is_settled(record)])
        runner = RolloutRunner(policy(), recipe.signal.for_correctness(), Rules(recipe.settings.layout))
        with Progress("Sampling", len(own) * samples, (len(own) - len(due)) * samples) as progress:
            for groups in runner.run(due, samples, recipe.context()):
                progress.advance(len(groups) * samples)
                records = [_record(group[0].episode.problem, scores_of(group)) for group in groups]
                append_records(file, records)
                ungraded = 0 if any(map(is_settled, records)) else ungraded + len(records)
                if ungraded >= _MOST_UNGRADED_IN_A_ROW:
                    raise InputError(
                        f"{ungraded} prompts in a row could not be graded. {records[-1]['why']}. Mend that, and the "
                        "same command goes on."
                    )


def is_settled(record: Mapping[str, Any]) -> bool:
    """Whether sampling the prompt again would tell nothing new. Only one that could not be graded has a `why`."""
    return "why" not in record


def _changes(stored: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """A reward's file counts only if both know it."""
    old_code, new_code = stored.get("code", {}), new.get("code", {})
    edited = {file: f"the code in {file}" for file in old_code if new_code.get(file, old_code[file]) != old_code[file]}
    return differences({**stored, "code": None}, {**new, "code": None}) | edited


def _record(problem: Problem, results: Sequence[Score]) -> dict[str, Any]:
    if marks := [result.correct for result in results if result.correct is not None]:
        return {"row_id": problem.id, "pass_rate": fmean(marks), "graded": len(marks)}
    reasons = [f"{name}: {result.why[name]}" for result in results for name in result.ungraded]
    return {"row_id": problem.id, "pass_rate": None} | ({"why": reasons[0]} if reasons else {})
