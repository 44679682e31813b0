"""Check the rewards against the rows: which cannot be graded, and whether what is right scores as right."""

from collections.abc import Callable, Sequence

from rewardsmith.checks.findings import Findings, counted, examples
from rewardsmith.checks.golds import try_golds
from rewardsmith.checks.probes import Prober
from rewardsmith.checks.screen import Screening, within
from rewardsmith.checks.styles import asked_styles
from rewardsmith.data.problems import Problem
from rewardsmith.data.splits import Splits, shuffled
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.base import NOT_APPLICABLE
from rewardsmith.rewards.programs import ProgramReward
from rewardsmith.rewards.terms import Term

Screener = Callable[[Sequence[Problem]], Screening]

_REFERENCES, _REFERENCES_S = 500, 6.0
_ROWS_FOR_A_FUNCTION = 4


def in_line(splits: Splits) -> list[Problem]:
    """Every problem once, in an order of which any beginning is a random sample."""
    train = [problem for part in splits.parts for problem in part.train]
    return shuffled(train + splits.held_out + splits.validation, splits.seed)


def find_ungradable(
    recipe: Recipe, splits: Splits, problems: Sequence[Problem], screener: Screener, findings: Findings
) -> dict[str, str]:
    """Return the reason for the id of each."""
    screening = screener(problems)
    # A second look, so that a passing outage of the sandbox or the workers costs no row.
    again = screener([problem for problem in problems if problem.id in screening.left_out])
    cleared = again.seen - again.left_out.keys()
    seen, left_out = screening.seen, {id_: why for id_, why in screening.left_out.items() if id_ not in cleared}
    scope = f"all {counted(len(seen), 'row')}"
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
            count = f"{table.name}: {len(faulty):,} of the {counted(len(tried), 'row')} tried cannot be graded"
            shown = examples([f"{problem.place}: {left_out[problem.id]}" for problem in faulty])
            is_all = len(faulty) == len(tried)
            if is_all or len(faulty) > recipe.settings.guards.left_out * len(tried):
                way_out = "" if is_all else ", or raise guards.left_out to train without them"
                findings.add(f"{count}. Check the reward's `column`, or mend the rows{way_out}.{shown}")
            else:
                findings.warn(f"{count}. Training leaves such rows out; mend them to use them.{shown}")
    return left_out


def try_rewards(prober: Prober, problems: Sequence[Problem], findings: Findings) -> None:
    """What is too slow for every row: reference solutions, users' functions, and near misses."""
    for term in prober.recipe.signal.terms.values():
        own = [problem for problem in problems if term.applies_to(problem.task)]
        where = f"{prober.recipe.signal.where}{term.name}"
        with findings.collecting():
            if isinstance(term.reward, ProgramReward):
                _try_references(prober, term, own[:_REFERENCES], where, findings)
            elif term.reward.is_users_code and own:
                _try_function(prober, term, own[:_ROWS_FOR_A_FUNCTION], where, findings)
            elif term.role == "correctness":
                try_golds(prober, term, own, where, findings)


def _try_references(prober: Prober, term: Term, problems: Sequence[Problem], where: str, findings: Findings) -> None:
    tried, failures = 0, []
    for chunk in within(problems, _REFERENCES_S):
        rows = [(problem, problem.row()) for problem in chunk]
        samples = [prober.sample(each, row, text) for each, row in rows for text in term.reward.right_answers(row)]
        graded = list(zip(samples, prober.grade(term, samples), strict=True))
        for problem in chunk:
            grades = [grade for sample, grade in graded if sample.group == problem.id and grade.score is not None]
            tried += bool(grades)
            if grades and not any(term.passes(grade) for grade in grades):
                failures.append(f"{problem.place}: {grades[0].why}")
    if not tried:
        findings.facts.append(f"{term.name}: the rows have no reference solutions to try their tests with.")
        return
    findings.facts.append(
        f"{term.name}: {tried - len(failures)} of {tried} reference solutions tried pass their tests."
    )
    if failures:
        is_too_many = len(failures) > prober.recipe.settings.guards.left_out * tried
        way_out = " If the references are at fault, set guards.left_out to 1." * is_too_many
        (findings.add if is_too_many else findings.warn)(
            f"{where}: {len(failures)} of {tried} reference solutions fail their own tests, so right programs may too. "
            f"Mend those rows, or raise the limit that they meet.{way_out}{examples(failures)}"
        )


def _try_function(prober: Prober, term: Term, problems: Sequence[Problem], where: str, findings: Findings) -> None:
    right, others = [], []
    for problem in problems:
        row, styles = (
            problem.row(),
            asked_styles(problem.prompt, prober.terms_for(problem), prober.recipe.settings.layout),
        )
        answers = prober.right_answers(problem, row)
        right += [prober.sample(problem, row, style.plainly(answer)) for answer in answers for style in styles]
        texts = ("", "7", "I think that the answer is 12.", styles[0].in_layout("Let me see.", "3"))
        others += [prober.sample(problem, row, text) for text in texts]
    grades = prober.grade(term, right + others)
    faults = [(sample, grade) for sample, grade in zip(right + others, grades, strict=True) if grade.failure]
    if all(grade.failure in ("error", "outage", "time-out") for grade in grades):
        findings.add(f"{where}: it fails on every completion that was tried: {grades[0].why}. Mend the function.")
    elif all(grade.score is None for grade in grades):
        findings.warn(f"{where}: it grades no completion that was tried: {grades[0].why}. Have it return numbers.")
    elif ungraded := [grade for _, grade in faults if grade.score is None]:
        findings.warn(f"{where}: some completions that were tried went ungraded: {ungraded[0].why}. Check those rows.")
    elif faults:
        sample, grade = faults[0]
        findings.facts.append(
            f"{term.name}: on the completion {sample.completion.text!r:.60}, {grade.why}. Such a completion gets its "
            "group's worst score."
        )
    graded_right = [(sample, grade) for sample, grade in zip(right, grades, strict=False) if grade != NOT_APPLICABLE]
    passed = {sample.group for sample, grade in graded_right if term.passes(grade)}
    if term.role == "correctness" and (failed := {sample.group for sample, _ in graded_right} - passed):
        findings.warn(
            f"{where}: on {len(failed)} of the {counted(len(problems), 'row')} tried, the gold gets no full marks, "
            "bare or as the prompt asks for it. Check the function, and its full_marks and gold_column."
        )
