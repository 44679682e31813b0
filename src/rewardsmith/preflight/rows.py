"""Check the rewards against the rows: which cannot be graded, and whether what is right scores as right."""

from collections.abc import Callable, Sequence

from rewardsmith.data.problems import ProblemRef
from rewardsmith.data.splits import Splits, shuffled
from rewardsmith.preflight.findings import Findings
from rewardsmith.preflight.golds import try_golds
from rewardsmith.probes.answer_formats import asked_styles
from rewardsmith.probes.gradable_rows import Screening, chunks_until
from rewardsmith.probes.prober import Prober
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.base import NOT_APPLICABLE
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.wording import examples, pluralize

Screener = Callable[[Recipe, Sequence[ProblemRef]], Screening]

_REFERENCES, _REFERENCES_S = 500, 6.0
_ROWS_FOR_A_FUNCTION = 4


def shuffled_problems(splits: Splits) -> list[ProblemRef]:
    """Every problem once, in an order of which any beginning is a random sample."""
    train = [problem for part in splits.parts for problem in part.train]
    return shuffled(train + splits.held_out + splits.validation, splits.seed)


def find_ungradable(
    recipe: Recipe, splits: Splits, problems: Sequence[ProblemRef], screener: Screener, findings: Findings
) -> dict[str, str]:
    """Return the reason for the id of each."""
    screening = screener(recipe, problems)
    # A second look, so that a passing outage of the sandbox or the workers costs no row.
    again = screener(recipe, [problem for problem in problems if problem.id in screening.left_out])
    cleared = again.seen - again.left_out.keys()
    seen, left_out = screening.seen, {id_: why for id_, why in screening.left_out.items() if id_ not in cleared}
    scope = f"all {pluralize(len(seen), 'row')}"
    if len(seen) < len(problems):
        scope = f"{len(seen):,} of {len(problems):,} rows, drawn at random,"
    outcome = f"{len(left_out):,} cannot" if left_out else "all can"
    findings.facts.append(f"Rows: {scope} were tried, and {outcome} be graded.")
    for origin in splits.origins:
        for table in origin.tables:
            tried = [problem for problem in problems if problem.table is table and problem.id in seen]
            faulty = sorted((problem for problem in tried if problem.id in left_out), key=lambda each: each.index)
            if not faulty:
                continue
            count = f"{table.name}: {len(faulty):,} of the {pluralize(len(tried), 'row')} tried cannot be graded"
            shown = examples([f"{problem.place}: {left_out[problem.id]}" for problem in faulty])
            is_all = len(faulty) == len(tried)
            if is_all or len(faulty) > recipe.settings.guards.left_out * len(tried):
                way_out = "" if is_all else ", or raise guards.left_out to train without them"
                findings.add(f"{count}. Check the reward's `column`, or mend the rows{way_out}.{shown}")
            else:
                findings.warn(f"{count}. Training leaves such rows out; mend them to use them.{shown}")
    return left_out


def try_rewards(prober: Prober, problems: Sequence[ProblemRef], findings: Findings) -> None:
    """What is too slow for every row: reference solutions, users' functions, and near misses."""
    for entry in prober.recipe.signal.entries.values():
        own = [problem for problem in problems if entry.applies_to(problem.task)]
        where = f"{prober.recipe.signal.where}{entry.name}"
        with findings.collecting():
            if entry.traits.runs_programs:
                _try_references(prober, entry, own[:_REFERENCES], where, findings)
            elif entry.traits.is_costly and own:
                _try_function(prober, entry, own[:_ROWS_FOR_A_FUNCTION], where, findings)
            elif entry.role == "correctness":
                try_golds(prober, entry, own, where, findings)


def _try_references(
    prober: Prober, entry: RewardEntry, problems: Sequence[ProblemRef], where: str, findings: Findings
) -> None:
    tried, failures = 0, []
    for chunk in chunks_until(problems, _REFERENCES_S):
        loaded = [problem.load() for problem in chunk]
        episodes = [prober.episode(each, text) for each in loaded for text in entry.reward.right_answers(each.row)]
        graded = list(zip(episodes, prober.grade(entry, episodes), strict=True))
        for problem in chunk:
            grades = [grade for episode, grade in graded if episode.group == problem.id and grade.score is not None]
            tried += bool(grades)
            if grades and not any(entry.passes(grade) for grade in grades):
                failures.append(f"{problem.place}: {grades[0].why}")
    if not tried:
        findings.facts.append(f"{entry.name}: the rows have no reference solutions to try their tests with.")
        return
    findings.facts.append(
        f"{entry.name}: {tried - len(failures)} of {tried} reference solutions tried pass their tests."
    )
    if failures:
        is_too_many = len(failures) > prober.recipe.settings.guards.left_out * tried
        way_out = " If the references are at fault, set guards.left_out to 1." * is_too_many
        (findings.add if is_too_many else findings.warn)(
            f"{where}: {len(failures)} of {tried} reference solutions fail their own tests, so right programs may too. "
            f"Mend those rows, or raise the limit that they meet.{way_out}{examples(failures)}"
        )


def _try_function(
    prober: Prober, entry: RewardEntry, problems: Sequence[ProblemRef], where: str, findings: Findings
) -> None:
    right, others = [], []
    for reference in problems:
        problem = reference.load()
        styles = asked_styles(problem.prompt, prober.entries_for(problem), prober.recipe.settings.layout)
        answers = prober.right_answers(problem)
        right += [prober.episode(problem, style.plainly(answer)) for answer in answers for style in styles]
        texts = ("", "7", "I think that the answer is 12.", styles[0].in_layout("Let me see.", "3"))
        others += [prober.episode(problem, text) for text in texts]
    grades = prober.grade(entry, right + others)
    faults = [(episode, grade) for episode, grade in zip(right + others, grades, strict=True) if grade.failure]
    if all(grade.failure in ("error", "outage", "time-out") for grade in grades):
        findings.add(f"{where}: it fails on every completion that was tried: {grades[0].why}. Mend the function.")
    elif all(grade.score is None for grade in grades):
        findings.warn(f"{where}: it grades no completion that was tried: {grades[0].why}. Have it return numbers.")
    elif ungraded := [grade for _, grade in faults if grade.score is None]:
        findings.warn(f"{where}: some completions that were tried went ungraded: {ungraded[0].why}. Check those rows.")
    elif faults:
        episode, grade = faults[0]
        findings.facts.append(
            f"{entry.name}: on the completion {episode.completion.text!r:.60}, {grade.why}. Such a completion gets its "
            "group's worst score."
        )
    graded_right = [(episode, grade) for episode, grade in zip(right, grades, strict=False) if grade != NOT_APPLICABLE]
    passed = {episode.group for episode, grade in graded_right if entry.passes(grade)}
    if entry.role == "correctness" and (failed := {episode.group for episode, _ in graded_right} - passed):
        findings.warn(
            f"{where}: on {len(failed)} of the {pluralize(len(problems), 'row')} tried, the gold gets no full marks, "
            "bare or as the prompt asks for it. Check the function, and its full_marks and gold_column."
        )
