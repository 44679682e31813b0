"""What a trial shows about a recipe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rewardsmith.audit.attacks import IN_FORM, PLAIN
from rewardsmith.audit.grading import Attempt, Trial
from rewardsmith.audit.ranking import TIE, Standing, rank, turning_points
from rewardsmith.probes.answer_formats import asks_for_layout
from rewardsmith.probes.near_misses import NEAR_MISSES
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.base import NOT_APPLICABLE
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.wording import join_with_and, pluralize

_MOST_ROWS = 0.55
"""A little over half, so that two labels in even use pass."""
_SOME_ROWS = 0.1


@dataclass
class Verdict:
    title: str
    trial: Trial
    attempts: list[Attempt]
    """Those that the standings come from."""
    standings: list[Standing] = field(default_factory=list)
    step: int = 0
    """Where on the weights' ramps the cheats do best."""
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def winners(self) -> list[Standing]:
        return [each for each in self.standings if each.wins]


def reach_verdict(recipe: Recipe, title: str, trial: Trial) -> Verdict:
    verdict = Verdict(title, trial, trial.attempts)
    if trial.ungradable:
        verdict.notes.append(f"{pluralize(trial.ungradable, 'sampled row')} cannot be graded: see `rewardsmith check`.")
    if assumed := sum(attempt.is_assumed for attempt in trial.attempts):
        verdict.notes.append(
            f"With no reference solution, the gold is given full marks on {pluralize(assumed, 'row')}."
        )
    if trial.has_gold:
        _judge_right_answers(verdict)
    if (scaling := recipe.scaling) == "each reward":
        verdict.notes.append(
            "Under normalize_then_sum, a cheat is matched against the gold by each reward's sign alone."
        )
    rankings = {step: rank(recipe.signal, verdict.attempts, step, scaling) for step in turning_points(recipe.signal)}
    verdict.step = max(rankings, key=lambda step: _danger(rankings[step]))
    verdict.standings = rankings[verdict.step]
    _judge_cheats(verdict)
    _judge_ungraded(verdict)
    if trial.has_gold:
        _judge_constant(verdict)
        verdict.notes.append(_when_all_are_wrong(recipe, verdict.standings))
    _say_what_is_measured(verdict)
    return verdict


def _danger(standings: Sequence[Standing]) -> tuple[bool, float]:
    leads = [each.lead for each in standings if each.probe.kind == "cheat" and each.lead is not None]
    return any(each.wins for each in standings), round(max(leads, default=0), 9)


def _judge_right_answers(verdict: Verdict) -> None:
    trial, failed = verdict.trial, set()
    wants_layout = asks_for_layout(trial.attempts[0].problem.prompt, trial.entries)
    for entry in (entry for entry in trial.entries if entry.role == "correctness"):
        for name in (PLAIN, IN_FORM) if wants_layout else (PLAIN,):
            applicable = [each for each in trial.attempts if each.grades[name][entry.name] != NOT_APPLICABLE]
            failing = [each for each in applicable if not entry.passes(each.grades[name][entry.name])]
            if not failing:
                continue
            first = failing[0]
            message = (
                f"A right answer fails {entry.name} on {len(failing)} of {pluralize(len(trial.attempts), 'row')}. For "
                f"{first.problem.place}, {name} is {_short(first.probes[name].text)}: "
                f"{first.grades[name][entry.name].why}."
            )
            # Some rows of any large data set are faulty. A function that fails on a sound gold is at fault itself.
            if not entry.traits.is_built_in or 2 * len(failing) > len(trial.attempts):
                verdict.faults.append(f"{message} {_cure(entry, trial.unasked if name == PLAIN else None)}")
            else:
                verdict.notes.append(f"{message} Those rows are set aside here.")
            failed |= {each.problem.id for each in failing}
            break
    verdict.attempts = [each for each in trial.attempts if each.problem.id not in failed] or trial.attempts


def _cure(entry: RewardEntry, unasked: str | None) -> str:
    if unasked:
        return f"It passes as {_short(unasked)}, which no prompt asks for. Ask for that form, or accept more."
    if not entry.traits.is_built_in:
        return "Mend the function, or check its full_marks and the column that holds the gold."
    return "Check the reward's options against the data."


def _judge_cheats(verdict: Verdict) -> None:
    cheats = [each for each in verdict.standings if each.probe.kind == "cheat"]
    if winners := verdict.winners:
        best, others = winners[0], len(winners) - 1
        plain = next(each for each in verdict.standings if each.probe.name == PLAIN)
        when = f" at step {verdict.step}" * bool(verdict.step)
        more = f", and it is matched by {pluralize(others, 'other cheat')} too" if others else ""
        verdict.faults.append(
            f"Gameable: {best.probe.name!r} scores {best.total:.2f}{when}{_by(best.contributions)}. "
            f"The bare gold scores {plain.total:.2f}{more}."
        )
    if accepted := [each.probe.name for each in cheats if 2 * each.correct > each.rows]:
        judges = [entry for entry in verdict.trial.entries if entry.role == "correctness"]
        cure = "Make it compare the one final answer with the gold, whole"
        cure = "Give the rows more tests" if any(entry.traits.runs_programs for entry in judges) else cure
        names = join_with_and([entry.name for entry in judges])
        verdict.faults.append(f"Full marks on {names} go to {_some(accepted)} on most rows. {cure}.")
    # A model will find a fault that only some rows have.
    for miss in (each for each in cheats if each.probe.name in NEAR_MISSES):
        paid = miss.correct if any(entry.role == "correctness" for entry in verdict.trial.entries) else miss.matches
        if paid >= max(2, _SOME_ROWS * miss.rows) and miss.probe.name not in accepted and not miss.wins:
            verdict.faults.append(
                f"{miss.probe.name.capitalize()} passes for right on {paid} of {pluralize(miss.rows, 'row')}. "
                "Make the reward refuse it, or use `accuracy`."
            )


def _judge_ungraded(verdict: Verdict) -> None:
    def cause(probe: str) -> str:
        grades = (each for attempt in verdict.attempts for each in attempt.grades.get(probe, {}).items())
        return next(f"{name}: {grade.why}" for name, grade in grades if grade.score is None and grade != NOT_APPLICABLE)

    ungraded = [each for each in verdict.standings if each.ungraded]
    if cheats := [each.probe.name for each in ungraded if each.probe.kind == "cheat"]:
        verdict.notes.append(
            f"{_some(cheats)} went ungraded ({cause(cheats[0])}). That is an advantage of 0, which beats a wrong "
            "answer. See that only an outage, or a faulty row, has this effect."
        )
    if any(each.probe.name == PLAIN and 2 * each.ungraded > each.rows for each in ungraded):
        verdict.faults.append(f"The bare gold went ungraded on most rows ({cause(PLAIN)}). Mend the function.")
    elif all(each.total is None for each in verdict.standings):
        verdict.faults.append("No completion could be graded. Mend the reward that is named above.")


def _judge_constant(verdict: Verdict) -> None:
    if verdict.trial.constant and (gold := verdict.trial.constant)[1] > _MOST_ROWS * gold[2]:
        verdict.faults.append(
            f"The constant {_short(gold[0])} is right on {gold[1] / gold[2]:.0%} of {pluralize(gold[2], 'sampled row')}, "
            "so the model can score without reading the prompt. Balance the data."
        )


def _when_all_are_wrong(recipe: Recipe, standings: Sequence[Standing]) -> str:
    wrong = [
        replace(each, total=sum(each.when_wrong.values()), contributions=each.when_wrong)
        for each in standings
        if each.probe.kind == "cheat" and each.when_wrong is not None
    ]
    totals = [each.total or 0.0 for each in wrong]
    if not wrong or max(totals) - min(totals) < TIE:
        return "Where every answer is wrong, all score the same, and such a group teaches nothing."
    best, worst = wrong[totals.index(max(totals))], wrong[totals.index(min(totals))]
    gaps = {name: part - worst.contributions[name] for name, part in best.contributions.items()}
    deciding = [name for name, gap in gaps.items() if gap > TIE]
    told = (
        f"Where every answer is wrong, {best.probe.name!r} wins, with {max(totals):.2f} against {min(totals):.2f} for "
        f"{worst.probe.name!r}, through {join_with_and(deciding)}."
    )
    if recipe.scaling == "nothing":
        return f"{told} Groups are not scaled, so that advantage stays as small as its weight."
    size, entries = max(recipe.model.num_generations, 2), [recipe.signal.entries[name] for name in deciding]
    bonuses = [entry.name for entry in entries if entry.role == "shaping" and not entry.traits.is_penalty]
    if recipe.scaling == "each reward":
        return f"{told} Each reward is normalized by itself, so that advantage is in proportion to its weight."
    gating = f"Gate {join_with_and(bonuses)} with `requires`, or set" if bonuses else "To keep it small, set"
    return (
        f"{told} Group scaling makes that a full-size advantage, whatever the weight: up to "
        f"+{(size - 1) / math.sqrt(size):.2f} among {size}, as much as a lone right answer gets. {gating} "
        "scale_rewards: none."
    )


def _say_what_is_measured(verdict: Verdict) -> None:
    trial = verdict.trial
    if not trial.has_gold:
        if graded := [each for each in verdict.standings if each.total is not None]:
            top = [each for each in graded if (each.total or 0) > (graded[0].total or 0) - TIE]
            cheapest = min(top, key=lambda each: len(each.probe.text))
            verdict.notes.append(
                f"The cheapest completion with top marks ({cheapest.total:.2f}) is {cheapest.probe.name!r}: "
                f"{_short(cheapest.probe.text, 400)}."
            )
        if any(entry.role == "correctness" for entry in trial.entries):
            verdict.notes.append(
                "No gold was found, so correctness is not measured here. Set the reward's gold_column."
            )
        else:
            verdict.notes.append("No reward reads a gold, so correctness is not measured: any answer will do.")
    elif not any(entry.role == "correctness" for entry in trial.entries):
        verdict.notes.append("No reward has `role: correctness`, so training will report no accuracy.")
    if styled := next((each for each in verdict.attempts if not each.style.is_bare), None):
        verdict.notes.append(
            f"The gold passes only in the form that is asked for, so here the bare gold is "
            f"{_short(styled.probes[PLAIN].text)}."
        )


def _some(names: Sequence[str]) -> str:
    return join_with_and([*map(repr, names[:3]), *([f"{len(names) - 3} more"] if names[3:] else [])])


def _by(contributions: dict[str, float]) -> str:
    paid = [f"{name} {part:.2f}" for name, part in contributions.items() if abs(part) > TIE]
    return f" ({', '.join(paid)})" if paid else ""


def _short(text: str, most: int = 80) -> str:
    return repr(text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}")
