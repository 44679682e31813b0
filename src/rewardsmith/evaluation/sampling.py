"""Sample a recipe's training prompts, as `filter` and `generate` both begin by doing."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardsmith.data.overlap import find_overlap
from rewardsmith.data.problems import Problems
from rewardsmith.data.splits import Splits
from rewardsmith.errors import InputError
from rewardsmith.evaluation.shards import Job, Record, Shard, Shards
from rewardsmith.recipe.schema import EPISODE_LIMITS
from rewardsmith.rewards.base import fingerprint
from rewardsmith.runs.code import code_of_setups, code_of_signal, digest_of
from rewardsmith.wording import pluralize

_MOST_SHARDS_NAMED = 20


@dataclass(frozen=True)
class Sampled:
    """The training problems, and the records that all shards have written for them so far."""

    training: Problems
    """The training problems whose prompts are not held out."""
    overlap: int
    """The number of training problems that were left out because their prompts are held out."""
    graded: Problems
    """Those of `training` that a correctness reward applies to."""
    records: Mapping[str, Record]
    shard: Shard

    def unfinished(self, output: Path) -> str | None:
        """Say what the other shards have left to do, if anything."""
        missing = [position for position, problem in enumerate(self.graded) if problem.id not in self.records]
        if not missing:
            return None
        shard = self.shard
        numbers = sorted({position % shard.count + (shard.first_task or 0) for position in missing})
        named = ",".join(map(str, numbers[:_MOST_SHARDS_NAMED])) + (",..." if numbers[_MOST_SHARDS_NAMED:] else "")
        return (
            f"Shard {shard.index} of {shard.count} is done, and {pluralize(len(missing), 'prompt')} of other shards "
            f"are not ({'shards' if shard.first_task is None else 'tasks'} {named}). The last shard to finish writes "
            f"{output}."
        )

    def describe_ungraded(self) -> list[str]:
        reasons = [self.records[problem.id].why for problem in self.graded if self.records[problem.id].why]
        return [f"{len(reasons):,} ungraded ({reasons[0]}), which the same command tries again"] if reasons else []

    def describe_overlap(self) -> str:
        if not self.overlap:
            return ""
        return f" Left out, because their prompts are also held out: {pluralize(self.overlap, 'row')}."


def sample_prompts(job: Job, splits: Splits, shards: Shards) -> Sampled:
    """Sample this shard's prompts, and return the records of all shards."""
    overlap = find_overlap(splits, job.recipe.settings.decontaminate)
    training = splits.distinct_train.without(overlap)
    entries = job.signal.correctness_entries
    graded = training.with_tasks(lambda task: any(entry.applies_to(task) for entry in entries))
    if not graded:
        raise InputError(
            f"{job.recipe.path}: no correctness reward applies to a training prompt, so no completion can be right. "
            "Add one, or give your own reward `role: correctness`."
        )
    shards.create_or_check({**job.settings, **_what_decides_grades(job, splits)})
    shards.sample(job, graded)
    return Sampled(training, len(overlap), graded, shards.read(), job.shard)


def _what_decides_grades(job: Job, splits: Splits) -> dict[str, Any]:
    """Return all that a record depends on, besides the model and how it is sampled."""
    recipe = job.recipe
    depends_on: dict[str, Any] = {"layout": recipe.settings.layout, "data": splits.digest}
    for entry in job.signal.correctness_entries:
        depends_on[f"rewards.{entry.name}"] = fingerprint(entry.reward) + str(entry.full_marks)
    if job.traces_of:  # Traces are ranked by their total, so every reward matters.
        entries = job.signal.entries.items()
        depends_on["weights"] = {name: [fingerprint(entry.reward), entry.weight_at(0)] for name, entry in entries}
    if recipe.rules.has_several_turns:
        depends_on |= recipe.settings.model_dump(include=set(EPISODE_LIMITS))
        sources = recipe.settings.sources()
        depends_on["sources"] = [source.model_dump(include={"tools", "environment"}) for source in sources]
    code = code_of_signal(job.signal) | code_of_setups(recipe.rules.setups)
    depends_on["code"] = {file: digest_of(source) for file, source in code.items()}
    return depends_on
