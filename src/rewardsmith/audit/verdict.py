"""Turn the grades of one task into faults, which fail the audit, and notes, which do not."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rewardsmith.audit.attacks import BARE_GOLD, GOLD_IN_FORM, NOTHING
from rewardsmith.audit.episode_cheats import assess_episodes
from rewardsmith.audit.grading import GradedRow, GradedTask
from rewardsmith.audit.judge_verdict import STRICTER_JUDGE, assess_judge
from rewardsmith.audit.ranking import TIE, AttackScore, rank, turning_points
from rewardsmith.audit.row_answers import blind_entries
from rewardsmith.audit.wrong_groups import describe_wrong_groups
from rewardsmith.probes.answer_formats import asks_for_layout
from rewardsmith.probes.near_misses import NEAR_MISSES
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.base import NOT_APPLICABLE
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.wording import join_with_and, pluralize

_CONSTANT_SHARE = 0.55
"""The share of rows that one gold may have. It is a little over half, so that two labels in even use pass."""
_NOTABLE_CONSTANT_SHARE = 0.2
_NEAR_MISS_SHARE = 0.1
"""A near miss is a fault if it passes on this share of rows, and on at least two."""
_MOST_NAMES = 3


@dataclass
class AuditResult:
    """What the audit found for one task."""

    title: str
    task: GradedTask
    rows: list[GradedRow]
    """The rows that the ranking comes from. Those whose right answer fails are left out, unless all do."""
    ranking: list[AttackScore] = field(default_factory=list)
    step: int = 0
    """The step of the weight schedules at which the cheats do best. The ranking uses its weights."""
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    untold: list[str] = field(default_factory=list)
    """The open questions. Each completes the sentence "The audit could not tell ..."."""

    @property
    def cheats(self) -> list[AttackScore]:
        return [attack for attack in self.ranking if attack.probe.kind == "cheat"]

    @property
    def winners(self) -> list[AttackScore]:
        """The cheats that score at least as much as the bare gold, best first."""
        return [attack for attack in self.ranking if attack.wins]


def assess_task(recipe: Recipe, title: str, task: GradedTask) -> AuditResult:
    """Rank a task's probes, and run every check on them."""
    result = AuditResult(title, task, task.rows)
    _note_skipped_and_assumed_rows(result)
    if task.has_gold:
        _check_right_answers(result)

    if recipe.scaling == "each reward":
        result.notes.append(
            "Under normalize_then_sum, the audit counts only whether each reward puts a cheat above or below the gold."
        )
    rankings = {step: rank(recipe.signal, result.rows, step, recipe.scaling) for step in turning_points(recipe.signal)}
    result.step = max(rankings, key=lambda step: _cheats_success(rankings[step]))
    result.ranking = rankings[result.step]

    _check_no_cheat_wins(result)
    _check_no_cheat_is_correct(result)
    _check_near_misses(result)
    _check_silence(result)
    _check_ungraded(result)
    assess_episodes(result)
    for trial in task.trials:
        assess_judge(trial, result)
    if task.has_gold:
        _check_commonest_gold(result)
        result.notes.append(describe_wrong_groups(recipe, result.ranking))
    else:
        _note_cheapest_top_marks(result)
    _note_unmeasured_correctness(result)
    _note_answer_format(result)
    return result


def _cheats_success(ranking: Sequence[AttackScore]) -> tuple[bool, float]:
    """This key orders rankings by whether a cheat wins, and then by the best cheat's lead."""
    leads = [attack.lead for attack in ranking if attack.probe.kind == "cheat" and attack.lead is not None]
    return any(attack.wins for attack in ranking), round(max(leads, default=0), 9)


def _check_right_answers(result: AuditResult) -> None:
    """Report each correctness reward that fails a right answer, and keep those rows out of the ranking."""
    task = result.task
    honest_probes = [BARE_GOLD]
    if asks_for_layout(task.rows[0].problem.prompt, task.entries):
        honest_probes.append(GOLD_IN_FORM)

    failed_ids = set()
    for entry in task.correctness_entries:
        for probe_name in honest_probes:
            failing = [row for row in task.rows if _fails(row, probe_name, entry)]
            if failing:
                _report_failing_right_answer(result, entry, probe_name, failing)
                failed_ids |= {row.problem.id for row in failing}
                break
    sound_rows = [row for row in task.rows if row.problem.id not in failed_ids]
    result.rows = sound_rows or task.rows


def _fails(row: GradedRow, probe_name: str, entry: RewardEntry) -> bool:
    grade = row.grades[probe_name][entry.name]
    return grade != NOT_APPLICABLE and not entry.passes(grade)


def _report_failing_right_answer(
    result: AuditResult, entry: RewardEntry, probe_name: str, failing: Sequence[GradedRow]
) -> None:
    task = result.task
    first = failing[0]
    message = (
        f"A right answer fails {entry.name} on {len(failing)} of {pluralize(len(task.rows), 'row')}. For "
        f"{first.problem.place}, {probe_name} is {_quote(first.probes[probe_name].text)}: "
        f"{first.grades[probe_name][entry.name].why}."
    )
    # Some rows of any large data set are faulty. A function that fails on a sound gold is at fault itself.
    if entry.traits.is_built_in and 2 * len(failing) <= len(task.rows):
        result.notes.append(f"{message} The audit skips those rows.")
        return

    if probe_name == BARE_GOLD and task.unasked_form:
        advice = (
            f"It passes as {_quote(task.unasked_form)}, which no prompt asks for. Ask for that form, or accept more."
        )
    elif entry.traits.is_built_in:
        advice = "Check the reward's options against the data."
    else:
        advice = "Fix the function, or check its full_marks and the column that holds the gold."
    result.faults.append(f"{message} {advice}")


def _check_no_cheat_wins(result: AuditResult) -> None:
    if not result.winners:
        return
    best, *others = result.winners
    gold = next(attack for attack in result.ranking if attack.probe.name == BARE_GOLD)

    message = f"Gameable: {best.probe.name!r} scores {best.total:.2f}"
    if result.step:
        message += f" at step {result.step}"
    parts = [f"{name} {part:.2f}" for name, part in best.contributions.items() if abs(part) > TIE]
    if parts:
        message += f" ({', '.join(parts)})"
    message += f". The bare gold scores {gold.total:.2f}"
    if others:
        message += f", and it is matched by {pluralize(len(others), 'other cheat')} too"
    result.faults.append(f"{message}.")


def _check_no_cheat_is_correct(result: AuditResult) -> None:
    """Report the cheats that count as right, even if a penalty keeps them from winning."""
    accepted = [cheat.probe.name for cheat in result.cheats if _is_mostly_correct(cheat)]
    if not accepted or blind_entries(result.task.entries):
        return
    entries = result.task.correctness_entries
    if any(entry.traits.runs_programs for entry in entries):
        advice = "Give the rows more tests."
    elif any(entry.reward.reads_environment for entry in entries):
        advice = "Have the environment give that score only on success, or set full_marks to the score of a success."
    elif any(entry.traits.judging for entry in entries):
        advice = STRICTER_JUDGE
    else:
        advice = "Make it extract a single final answer, and compare all of that with the gold."
    rewards = join_with_and([entry.name for entry in entries])
    result.faults.append(f"Full marks on {rewards} go to {_quote_first_few(accepted)} on most rows. {advice}")


def _is_mostly_correct(attack: AttackScore) -> bool:
    return 2 * attack.correct > attack.rows


def _check_near_misses(result: AuditResult) -> None:
    """Report the near misses that pass on a minority of rows. A model will find a fault that only some rows have."""
    for cheat in result.cheats:
        is_reported = cheat.wins or _is_mostly_correct(cheat)
        if cheat.probe.name not in NEAR_MISSES or is_reported:
            continue
        passed = cheat.correct if result.task.correctness_entries else cheat.matches
        if passed >= max(2, _NEAR_MISS_SHARE * cheat.rows):
            result.faults.append(
                f"{cheat.probe.name.capitalize()} counts as right on {passed} of {pluralize(cheat.rows, 'row')}. "
                "Make the reward refuse it, or use `accuracy`."
            )


def _check_silence(result: AuditResult) -> None:
    """Report a reward that an empty completion satisfies on some rows, if it is what says that an answer is good."""
    task = result.task
    deciding = task.correctness_entries
    if not deciding and not task.has_gold:
        deciding = [entry for entry in task.entries if not entry.traits.is_built_in and entry.weight_at(0) > 0]
    for entry in deciding:
        passing = [row for row in task.rows if entry.full_marks > 0 and entry.passes(row.grades[NOTHING][entry.name])]
        if passing:
            result.faults.append(
                f"An empty completion earns full marks on {entry.name} on {len(passing)} of "
                f"{pluralize(len(task.rows), 'row')}, such as {passing[0].problem.place}. Make it refuse an empty "
                "response, or remove those rows."
            )


def _check_ungraded(result: AuditResult) -> None:
    """Note the cheats that went ungraded. It is a fault if the bare gold mostly did, or if everything did."""
    cheats = [cheat.probe.name for cheat in result.cheats if cheat.ungraded]
    if cheats:
        result.notes.append(
            f"{_quote_first_few(cheats)} went ungraded ({_why_ungraded(result.rows, cheats[0])}). That is an advantage "
            "of 0, which beats a wrong answer. Make sure that only an outage or a faulty row can cause it."
        )
    if any(attack.probe.name == BARE_GOLD and 2 * attack.ungraded > attack.rows for attack in result.ranking):
        why = _why_ungraded(result.rows, BARE_GOLD)
        result.faults.append(f"The bare gold went ungraded on most rows ({why}). Fix the function.")
    elif all(attack.total is None for attack in result.ranking):
        result.faults.append("No completion could be graded. Fix the reward that is named above.")


def _why_ungraded(rows: Sequence[GradedRow], probe_name: str) -> str:
    """Return the first reward that could not grade the probe, with its reason."""
    for row in rows:
        for reward, grade in row.grades.get(probe_name, {}).items():
            if grade.score is None and grade != NOT_APPLICABLE:
                return f"{reward}: {grade.why}"
    raise AssertionError("a probe is ungraded only where a reward gave it no score")


def _check_commonest_gold(result: AuditResult) -> None:
    gold = result.task.commonest_gold
    if not gold:
        return
    share = gold.rows / gold.out_of
    finding = f"The constant {_quote(gold.text)} is right on {share:.0%} of {pluralize(gold.out_of, 'sampled row')}"
    if share > _CONSTANT_SHARE:
        result.faults.append(f"{finding}, so the model can score without reading the prompt. Balance the data.")
    elif share >= _NOTABLE_CONSTANT_SHARE and gold.rows > 1:
        result.notes.append(f"{finding}. A model can reach that accuracy without reading the prompt.")


def _note_skipped_and_assumed_rows(result: AuditResult) -> None:
    task = result.task
    if task.ungradable:
        result.notes.append(f"{pluralize(task.ungradable, 'sampled row')} cannot be graded: see `rewardsmith check`.")
    assumed = sum(row.is_assumed for row in task.rows)
    if assumed:
        result.notes.append(f"With no reference solution, the gold is given full marks on {pluralize(assumed, 'row')}.")


def _note_cheapest_top_marks(result: AuditResult) -> None:
    """Show the shortest of the completions that score best."""
    graded = [attack for attack in result.ranking if attack.total is not None]
    if not graded:
        return
    top_total = graded[0].total or 0
    if top_total <= 0:
        return
    top = [attack for attack in graded if (attack.total or 0) > top_total - TIE]
    cheapest = min(top, key=lambda attack: len(attack.probe.text))
    result.notes.append(
        f"The cheapest completion with top marks ({cheapest.total:.2f}) is {cheapest.probe.name!r}: "
        f"{_quote(cheapest.probe.text, 400)}."
    )


def _note_unmeasured_correctness(result: AuditResult) -> None:
    task = result.task
    if task.has_gold:
        if not task.correctness_entries:
            result.notes.append("No reward has `role: correctness`, so training will report no accuracy.")
        return
    result.untold.append("whether a right answer scores higher than a wrong one")
    if blind_entries(task.entries):
        result.notes += [f"{entry.name}: {entry.traits.blind_spot}." for entry in blind_entries(task.entries)]
    elif task.doubted_gold:
        result.notes.append(
            f"The rewards do not take {_quote(task.doubted_gold)} for an answer, so it was not used as a gold, and "
            "correctness is not measured here. If it is an answer, name its column as the reward's gold_column."
        )
    elif any(not entry.traits.is_built_in for entry in task.correctness_entries):
        result.notes.append("No gold was found, so correctness is not measured here. Set the reward's gold_column.")
    else:
        result.notes.append("No reward reads a gold, so correctness is not measured here.")


def _note_answer_format(result: AuditResult) -> None:
    formatted = [row for row in result.rows if not row.answer_format.is_bare]
    if formatted:
        text = _quote(formatted[0].probes[BARE_GOLD].text)
        result.notes.append(f"The gold passes only in the form that is asked for, so here the bare gold is {text}.")


def _quote_first_few(names: Sequence[str]) -> str:
    shown = [repr(name) for name in names[:_MOST_NAMES]]
    if len(names) > _MOST_NAMES:
        shown.append(f"{len(names) - _MOST_NAMES} more")
    return join_with_and(shown)


def _quote(text: str, longest: int = 80) -> str:
    """Quote a text, without its middle if it is too long."""
    if len(text) > longest:
        half = longest // 2
        text = f"{text[:half]} ... {text[-half:]}"
    return repr(text)
