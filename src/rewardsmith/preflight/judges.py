"""Make one real call to each judge, and say what the run will ask of it."""

from statistics import fmean

from rewardsmith.data.problems import Problems
from rewardsmith.episodes import Problem, prompt_text
from rewardsmith.errors import InputError
from rewardsmith.preflight.findings import Findings
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.wording import pluralize

_ROWS_FOR_AN_ESTIMATE = 200


def try_judges(recipe: Recipe, problems: Problems, completions: int, findings: Findings) -> None:
    """`problems` are in random order, and `completions` is how many the whole run grades."""
    sample = problems[:_ROWS_FOR_AN_ESTIMATE]
    for entry in recipe.signal.entries.values():
        if entry.traits.judging != "verdicts":
            continue
        applicable = problems.with_tasks(entry.applies_to)[:_ROWS_FOR_AN_ESTIMATE]
        if not applicable:
            continue
        share = max(len(sample.with_tasks(entry.applies_to)), 1) / len(sample)
        try:
            loaded = [problem.load() for problem in applicable]
            findings.facts += _try_judge(recipe, entry, loaded, round(share * completions))
        except InputError as error:
            findings.add(f"{recipe.signal.where}{entry.name}: {error}")


def _try_judge(recipe: Recipe, entry: RewardEntry, problems: list[Problem], completions: int) -> list[str]:
    typical = sorted(problems, key=lambda problem: len(prompt_text(problem.prompt)))[len(problems) // 2]
    trial = entry.reward.trial_call(typical, recipe.context())
    if trial is None:
        return []
    calls = round(completions * fmean(map(entry.reward.calls_for, problems)))
    tokens_in = calls * (trial.prompt_tokens + recipe.max_completion_length)
    return [
        f"{entry.name}: one real call, on {typical.place} with the response {trial.response!r:.60}: {trial.why}",
        f"{entry.name}: the run makes up to {pluralize(calls, 'call')}, with up to about {tokens_in:,} tokens in and "
        f"{calls * trial.reply_tokens:,} out. Empty, repeated and rule-matched responses cost none.",
    ]
