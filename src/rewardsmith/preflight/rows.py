"""Check the rewards against the rows: which cannot be graded, and whether what is right scores as right."""

from collections.abc import Callable, Sequence

from rewardsmith.data.problems import ProblemRef, Problems
from rewardsmith.data.splits import Splits
from rewardsmith.preflight.findings import Findings
from rewardsmith.preflight.functions import try_function
from rewardsmith.preflight.golds import try_golds
from rewardsmith.probes.gradable_rows import Screening, screened_entries
from rewardsmith.probes.prober import Prober
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.wording import examples, pluralize

Screener = Callable[[Recipe, Sequence[ProblemRef]], Screening]
"""Finds the problems that cannot be graded, in one process or across all ranks."""

_ROWS_AT_START_UP = 10_000
_PROGRAM_ROWS_AT_START_UP = 256
_ROWS_FOR_REFERENCES = 20


def shuffled_problems(splits: Splits) -> Problems:
    """Return every problem once, in an order of which any beginning is a random sample."""
    return (splits.distinct_train + splits.held_out + splits.validation).shuffled()


def find_ungradable(recipe: Recipe, splits: Splits, screener: Screener, findings: Findings) -> Screening:
    """Report the problems that cannot be graded, among those that are evaluated and a sample of the others.

    The sample has a fixed size, so that it is the same on any machine. The rest are screened when they are drawn.
    """
    runs_programs = any(entry.traits.runs_programs for entry in recipe.signal.entries.values())
    sample_size = _PROGRAM_ROWS_AT_START_UP if runs_programs else _ROWS_AT_START_UP
    samples = [part.train.shuffled()[:sample_size] for part in splits.parts]
    problems = Problems.joined([*samples, splits.held_out, splits.validation]).shuffled()
    screening = screen_with_retry(recipe, problems, screener)
    if findings.passed("rewards"):
        total = len(splits.distinct_train) + len(splits.held_out) + len(splits.validation)
        findings.facts.append(_describe_screening(recipe, screening, total))
    else:
        findings.skipped.append("the rows under the rewards that have errors")
    tried = problems.only(screening.seen)
    for origin in splits.origins:
        for table in origin.tables:
            _report_ungradable(recipe, table.name, tried.of_table(table), screening, findings)
    return screening


def screen_with_retry(recipe: Recipe, problems: Sequence[ProblemRef], screener: Screener) -> Screening:
    """Screen the failing rows a second time, so that a passing outage of the sandbox or the workers costs no row."""
    first = screener(recipe, problems)
    if not first.left_out:
        return first
    second = screener(recipe, [problem for problem in problems if problem.id in first.left_out])
    cleared = second.seen - second.left_out.keys()
    left_out = {problem_id: why for problem_id, why in first.left_out.items() if problem_id not in cleared}
    return Screening(first.seen, left_out, first.expected)


def _describe_screening(recipe: Recipe, screening: Screening, total: int) -> str:
    if not screened_entries(recipe):
        return "Rows: no built-in reward reads a column, so none is left out as ungradable."
    tried = len(screening.seen)
    outcome = f"{len(screening.left_out):,} cannot" if screening.left_out else "all can"
    if any(not entry.traits.is_built_in for entry in recipe.signal.entries.values()):
        return f"Rows: the built-in rewards were tried on {tried:,} of {total:,} rows, and {outcome} be graded by them."
    if tried == total:
        return f"Rows: all {pluralize(tried, 'row')} were tried, and {outcome} be graded."
    return (
        f"Rows: {tried:,} of {total:,} rows, drawn at random, were tried, and {outcome} be graded. Training tries "
        "each row before it uses it."
    )


def _report_ungradable(recipe: Recipe, table: str, tried: Problems, screening: Screening, findings: Findings) -> None:
    """Report one table's ungradable rows: as an error if they are more than guards.left_out allows, or are all."""
    left_out = screening.left_out
    faulty = list(tried.only(left_out))
    if not faulty:
        return
    faulty.sort(key=lambda problem: problem.index)
    count = f"{table}: {len(faulty):,} of the {pluralize(len(tried), 'row')} tried cannot be graded"
    shown = examples([f"{problem.place}: {left_out[problem.id]}" for problem in faulty])
    advice = "Check the reward's `column`, or fix the rows"
    unexpected = [problem for problem in faulty if problem.id not in screening.expected]
    if len(faulty) == len(tried):
        findings.add(f"{count}. {advice}.{shown}")
    elif len(unexpected) > recipe.settings.guards.left_out * len(tried):
        findings.add(f"{count}. {advice}, or raise guards.left_out to train without them.{shown}")
    else:
        findings.warn(f"{count}. Training leaves such rows out; fix them to use them.{shown}")


def try_rewards(prober: Prober, problems: Problems, findings: Findings) -> None:
    """Try on a sample what is too slow for every row: users' functions, and near misses."""
    for entry in prober.recipe.signal.entries.values():
        applicable = problems.with_tasks(entry.applies_to)
        where = f"{prober.recipe.signal.where}{entry.name}"
        with findings.collecting():
            if entry.traits.runs_programs:
                _count_references(entry, applicable[:_ROWS_FOR_REFERENCES], findings)
            elif entry.traits.judging == "verdicts":
                continue  # It gets one call, once the run's length is known.
            elif entry.traits.is_costly and applicable:
                try_function(prober, entry, applicable, where, findings)
            elif entry.role == "correctness":
                try_golds(prober, entry, applicable, where, findings)
    _warn_of_no_accuracy(prober, problems, findings)


def _warn_of_no_accuracy(prober: Prober, problems: Problems, findings: Findings) -> None:
    """A function that reads a gold was probably meant to say which answers are right."""
    signal = prober.recipe.signal
    if signal.correctness_entries or not problems:
        return
    row = problems[0].load().row
    for entry in signal.entries.values():
        if not (entry.traits.is_built_in or entry.options.role) and entry.reward.right_answers(row):
            findings.warn(
                f"{signal.where}{entry.name}: no reward has `role: correctness`, so the run will report no accuracy. "
                "If this one says which answers are right, set that on it. If not, set `role: shaping`."
            )
            return


def _count_references(entry: RewardEntry, problems: Sequence[ProblemRef], findings: Findings) -> None:
    """Screening has run the rows' reference solutions, if they have any. Say so if they do not."""
    if problems and not any(entry.reward.right_answers(problem.load().row) for problem in problems):
        findings.facts.append(f"{entry.name}: the rows have no reference solutions to try their tests with.")
