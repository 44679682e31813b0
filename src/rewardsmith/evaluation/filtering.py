"""Choose the prompts that a model sometimes solves, by their pass rates. This is the work of `rewardsmith filter`."""

from collections import Counter
from dataclasses import dataclass

from rewardsmith.data.splits import Splits
from rewardsmith.errors import InputError
from rewardsmith.evaluation.filtered_data import Output, write_filtered_data
from rewardsmith.evaluation.sampling import Sampled, sample_prompts
from rewardsmith.evaluation.shards import Job
from rewardsmith.runs.files import writing_to
from rewardsmith.wording import pluralize


@dataclass(frozen=True)
class Band:
    """The inclusive range of pass rates to keep. A bound of None excludes only a rate of exactly 0, or 1."""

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


def filter_prompts(job: Job, splits: Splits, band: Band, output: Output) -> str:
    """Sample this shard's prompts, and return a summary. The shard that finishes last writes the data set."""
    if output.path.suffix.lower() == ".parquet" and not splits.origins[0].train.is_arrow:
        raise InputError(
            f"{output.path}: Parquet would retype the cells of a text file. Name a .jsonl file or a folder."
        )
    with writing_to(output.path):
        sampled = sample_prompts(job, splits, output.shards)
        unfinished = sampled.unfinished(output.path)
        if unfinished:
            return unfinished

        rates = _rates_of(sampled)
        counts = Counter(map(band.classify, rates.values()))
        outcomes = [f"{counts[outcome]:,} {outcome}" for outcome in ("kept", "too hard", "too easy")]
        flat = sum(rate in (0, 1) and band.keeps(rate) for rate in rates.values())
        outcomes += sampled.describe_ungraded()
        summary = f"{pluralize(len(rates), 'prompt')}, {job.settings['samples']} samples each: {', '.join(outcomes)}."
        if not counts["kept"]:
            raise InputError(f"{summary} Widen --min-pass-rate and --max-pass-rate, which needs no new sampling.")
        if flat:
            summary += f" Of those kept, {flat:,} were always or never solved."
        unrated = len(sampled.training) - len(rates)
        if unrated:
            summary += f" Also kept: {pluralize(unrated, 'prompt')} with no correctness reward."

        kept = sampled.training.without([row_id for row_id, rate in rates.items() if not band.keeps(rate)])
        written = write_filtered_data(job.recipe, splits, kept, rates, output)
        return f"{summary}{sampled.describe_overlap()}\n{written}"


def _rates_of(sampled: Sampled) -> dict[str, float | None]:
    """Return the pass rate for each problem's id, which is None if the problem could not be graded.

    A user's function returns None for a row that it does not apply to. A problem that no reward applied to is left out.
    """
    records = {problem.id: sampled.records[problem.id] for problem in sampled.graded}
    return {
        row_id: record.pass_rate for row_id, record in records.items() if record.pass_rate is not None or record.why
    }
