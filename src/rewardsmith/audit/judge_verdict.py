"""Turn a judge's trial into faults, notes, and what the audit could not tell."""

from typing import TYPE_CHECKING

from rewardsmith.audit.chance import FEWEST_PAIRS
from rewardsmith.audit.judge_trials import JudgeTrial
from rewardsmith.wording import join_with_and, pluralize

if TYPE_CHECKING:
    from rewardsmith.audit.verdict import AuditResult

_FOOLED_SHARE = 0.2
"""A trick is a fault if it fools the judge on this share of rows, and on at least two."""
STRICTER_JUDGE = "Use a stronger judge, or a stricter prompt or rubric."


def assess_judge(trial: JudgeTrial, result: "AuditResult") -> None:
    name = trial.entry.name
    if trial.ungraded:
        result.faults.append(f"{name} could not be tried: {trial.ungraded}")
        return
    _check_against_chance(trial, result)
    if not trial.rewarded:
        result.untold.append(f"whether {name} can be fooled, with no gold to compare the tricks with")
        return
    counts = ", ".join(f"{trick} on {rows}" for trick, rows in trial.rewarded.items())
    result.notes.append(f"{name}, tried alone on {pluralize(trial.rows, 'row')}, rewarded: {counts}.")

    fooled_by = [trick for trick, rows in trial.rewarded.items() if rows >= max(2, _FOOLED_SHARE * trial.rows)]
    # A reward model for style, or a judge that looks for a fault, is not meant to prefer the gold.
    is_a_bonus = trial.entry.weight_at(result.step) > 0
    must_resist = trial.entry.role == "correctness" or (is_a_bonus and trial.entry.traits.judging == "verdicts")
    if fooled_by and must_resist:
        fooled = f"{name} is fooled by {join_with_and(fooled_by)}"
        required = trial.entry.options.requires
        if any(entry.name == required for entry in result.task.correctness_entries):
            result.notes.append(f"{fooled}, but `requires: {required}` keeps wrong answers at 0. {STRICTER_JUDGE}")
        else:
            result.faults.append(f"{fooled}. {STRICTER_JUDGE}")


def _check_against_chance(trial: JudgeTrial, result: "AuditResult") -> None:
    name = trial.entry.name
    pairs = trial.gold_against_wrong
    if pairs is None:
        result.untold.append(f"whether {name} prefers good responses to bad ones")
    elif pairs.count < FEWEST_PAIRS:
        result.untold.append(f"whether {name} is better than chance, from {pluralize(pairs.count, 'row')}")
    elif pairs.beats_chance:
        result.notes.append(f"Against another row's answer, {name} puts the gold {pairs}.")
    else:
        result.faults.append(
            f"{name} is no better than chance: against another row's answer, it puts the gold {pairs}. "
            "Use a stronger judge."
        )
