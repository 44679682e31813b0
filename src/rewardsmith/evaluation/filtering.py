"""Choose the prompts that a model sometimes solves, by their pass rates. This is the work of `rewardsmith filter`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from rewardsmith.data.overlap import find_overlap
from rewardsmith.data.problems import ProblemRef, Problems
from rewardsmith.data.splits import Splits
from rewardsmith.errors import InputError
from rewardsmith.evaluation.filtered_data import Output, write_filtered_data
from rewardsmith.evaluation.pass_rates import Shard, is_settled
from rewardsmith.generation.policy import Policy
from rewardsmith.recipe.load import Recipe
from rewardsmith.recipe.schema import EPISODE_LIMITS
from rewardsmith.rewards.base import fingerprint
from rewardsmith.runs.code import code_of_setups, code_of_signal, digest_of
from rewardsmith.runs.files import writing_to
from rewardsmith.wording import pluralize


@dataclass(frozen=True)
class Band:
    """The pass rates that are kept, with both ends. Without an end, only a rate of 0, or of 1, is outside."""

    lowest: float | None
    highest: float | None

    def classify(self, rate: float | None) -> str:
        if rate is None:
            return "ungraded"
        if self._is_too_hard(rate):
            return "too hard"
        if self._is_too_easy(rate):
            return "too easy"
        return "kept"

    def keeps(self, rate: float | None) -> bool:
        return self.classify(rate) == "kept"

    def _is_too_hard(self, rate: float) -> bool:
        if self.lowest is None:
            return rate == 0
        return rate < self.lowest

    def _is_too_easy(self, rate: float) -> bool:
        if self.highest is None:
            return rate == 1
        return rate > self.highest


def filter_prompts(
    recipe: Recipe,
    splits: Splits,
    load_policy: Callable[[], AbstractContextManager[Policy]],
    settings: Mapping[str, Any],
    band: Band,
    shard: Shard,
    output: Output,
) -> str:
    """Sample this shard's prompts, and return a summary. The shard that finishes last writes the data set.

    `settings` are those of the sampling.
    """
    overlap = find_overlap(splits, recipe.settings.decontaminate)
    training_problems = splits.distinct_train.without(overlap)
    problems = _with_a_correctness_reward(recipe, training_problems)
    if output.path.suffix.lower() == ".parquet" and not problems[0].table.is_arrow:
        raise InputError(
            f"{output.path}: Parquet would retype the cells of a text file. Name a .jsonl file or a folder."
        )
    depends_on = {**settings, **_what_decides_grades(recipe, splits)}

    with writing_to(output.path):
        output.rates.create_or_check(depends_on)
        output.rates.sample(load_policy, recipe, problems, settings["samples"], shard)
        records = output.rates.read()
        missing = sum(problem.id not in records for problem in problems)
        if missing:
            return (
                f"Shard {shard.index} of {shard.count} is done, and {pluralize(missing, 'prompt')} of other shards are "
                f"not. The last shard to finish writes {output.path}."
            )

        rates = _rates_of(problems, records)
        summary = _summarize(rates, records, band, settings["samples"])
        if not any(map(band.keeps, rates.values())):
            raise InputError(f"{summary} Widen --min-pass-rate and --max-pass-rate, which needs no new sampling.")
        unrated = len(training_problems) - len(rates)
        if unrated:
            summary += f" Also kept: {pluralize(unrated, 'prompt')} with no correctness reward."

        if overlap:
            summary += f" Left out, because their prompts are also held out: {pluralize(len(overlap), 'row')}."

        kept = training_problems.without([row_id for row_id, rate in rates.items() if not band.keeps(rate)])
        written = write_filtered_data(recipe, splits, kept, rates, output)
        return f"{summary}\n{written}"


def _with_a_correctness_reward(recipe: Recipe, problems: Problems) -> Problems:
    """Return the problems that a correctness reward applies to. It is an error if there are none."""
    entries = recipe.signal.correctness_entries
    chosen = problems.with_tasks(lambda task: any(entry.applies_to(task) for entry in entries))
    if not chosen:
        raise InputError(
            f"{recipe.path}: no correctness reward applies to a training prompt, so there are no pass rates. Add one, "
            "or give your own reward `role: correctness`."
        )
    return chosen


def _what_decides_grades(recipe: Recipe, splits: Splits) -> dict[str, Any]:
    """Return all that a pass rate depends on, besides the model and how it is sampled."""
    depends_on: dict[str, Any] = {"layout": recipe.settings.layout, "data": splits.digest}
    for entry in recipe.signal.correctness_entries:
        depends_on[f"rewards.{entry.name}"] = fingerprint(entry.reward) + str(entry.full_marks)
    if recipe.rules.has_several_turns:
        depends_on |= recipe.settings.model_dump(include=set(EPISODE_LIMITS))
        depends_on["sources"] = [
            source.model_dump(include={"tools", "environment"}) for source in recipe.settings.sources()
        ]
    code = code_of_signal(recipe.signal.for_correctness()) | code_of_setups(recipe.rules.setups)
    depends_on["code"] = {file: digest_of(source) for file, source in code.items()}
    return depends_on


def _rates_of(problems: Sequence[ProblemRef], records: Mapping[str, Mapping[str, Any]]) -> dict[str, float | None]:
    """Return the pass rate for each problem's id, which is None if the problem could not be graded.

    A user's function returns None for a row that it does not apply to. A problem that no reward applied to is left out.
    """
    rates = {}
    for problem in problems:
        record = records[problem.id]
        no_reward_applied = record["pass_rate"] is None and is_settled(record)
        if not no_reward_applied:
            rates[problem.id] = record["pass_rate"]
    return rates


def _summarize(
    rates: Mapping[str, float | None], records: Mapping[str, Mapping[str, Any]], band: Band, samples: int
) -> str:
    counts = Counter(map(band.classify, rates.values()))
    outcomes = [f"{counts[outcome]:,} {outcome}" for outcome in ("kept", "too hard", "too easy")]
    if counts["ungraded"]:
        why = next(records[row_id]["why"] for row_id, rate in rates.items() if rate is None)
        outcomes.append(f"{counts['ungraded']:,} ungraded ({why}), which the same command tries again")
    return f"{pluralize(len(rates), 'prompt')}, {samples} samples each: {', '.join(outcomes)}."
