"""Choose the groups of rollouts that the report shows, within a byte budget, in one pass and in bounded memory."""

import heapq
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from rewardsmith.report.cards import group_json
from rewardsmith.report.run import Run
from rewardsmith.rewards.entries import Ramp
from rewardsmith.rollouts.records import Group, scores_of

_RARE_KINDS = {"ungraded": "an ungraded completion", "highButWrong": "a high total on a wrong answer"}
"""The kinds of group that get space of their own, because a uniform sample of a long run might hold none of them."""
_RARE_SHARE = 0.25
"""The share of the budget that each rare kind may take."""
_HELD_OUT_SHARE = 0.25


@dataclass
class Reservoir:
    """A uniform sample of groups, within a byte budget. Each group has a random key, and the lowest keys are kept."""

    budget: float
    key_limit: float = 1.0
    """The lowest key that was dropped. No group with this key or a higher one is taken."""
    groups: list[tuple[float, int, str]] = field(default_factory=list)
    """A heap of each group's negated key, its number, and its JSON."""
    used: int = 0

    def offer(self, key: float, number: int, as_json: Callable[[], str]) -> None:
        """Take the group if its key is low enough. Only then is its JSON made."""
        if key >= self.key_limit:
            return
        text = as_json()
        heapq.heappush(self.groups, (-key, number, text))
        self.used += len(text)
        self.shrink(self.budget)

    def shrink(self, budget: float) -> None:
        """Drop the groups with the highest keys, until the rest fit."""
        while self.used > budget:
            negated_key, _, text = heapq.heappop(self.groups)
            self.key_limit = -negated_key
            self.used -= len(text)


@dataclass(frozen=True)
class Selection:
    """The groups of one run that the page holds."""

    groups: list[str]
    """Each is JSON that is safe inside a script element. They are in the order of training."""
    note: str
    """A sentence that says how they were chosen."""
    key_limit: float
    """The groups with a lower key are a uniform sample."""
    held_out: list[str]
    """For each held-out prompt, a group with all its completions."""


def select_groups(run: Run, budget: int) -> Selection:
    """Choose all groups if they fit in `budget` bytes, and otherwise a uniform sample and some of each rare kind."""
    held_out, held_out_note = _select_held_out(run, budget * _HELD_OUT_SHARE if run.step else budget)
    budget -= sum(map(len, held_out))
    chance = random.Random(0)
    uniform = Reservoir(budget)
    rare = {kind: Reservoir(budget * _RARE_SHARE) for kind in _RARE_KINDS}
    rare_counts: Counter[str] = Counter()
    group_count = 0
    rollout_count = 0
    correctness_reward_at = cache(partial(_correctness_reward, run))
    weights_at = cache(partial(_weights, run))
    for group in run.groups():
        group_count += 1
        rollout_count += len(group)
        correctness_reward = correctness_reward_at(group[0].step, group[0].episode.problem.task)
        high_but_wrong = _high_but_wrong(group, correctness_reward)
        key = chance.random()
        extras = [{"highButWrong": is_so} for is_so in high_but_wrong]
        as_json = partial(group_json, group, weights_at(group[0].step), extras, budget, key)
        uniform.offer(key, group_count, as_json)
        for kind in _rare_kinds_of(group, high_but_wrong):
            rare_counts[kind] += 1
            rare[kind].offer(key, group_count, as_json)

    whole_run = f"{group_count:,} groups ({rollout_count:,} rollouts)"
    if len(uniform.groups) == group_count:
        note = f"All {whole_run} are here. " if group_count or not held_out else ""
        return Selection(_in_order([uniform]), f"{note}{held_out_note}".strip(), uniform.key_limit, held_out)

    uniform.shrink(budget - sum(reservoir.used for reservoir in rare.values()))
    groups = _in_order([uniform, *rare.values()])
    note = f"A sample of {len(groups):,} of the {whole_run}: {len(uniform.groups):,} drawn at random"
    for kind, description in _RARE_KINDS.items():
        if rare_counts[kind]:
            note += f"; {len(rare[kind].groups):,} of the {rare_counts[kind]:,} with {description}"
    return Selection(groups, f"{note}. {held_out_note}".strip(), uniform.key_limit, held_out)


def _select_held_out(run: Run, budget: float) -> tuple[list[str], str]:
    """Return a uniform sample of the held-out prompts, and a sentence that says how many they are."""
    by_prompt = defaultdict(list)
    for line in run.held_out:
        by_prompt[line.rollout.group].append(line)
    if not by_prompt:
        return [], ""
    chance = random.Random(0)
    sample = Reservoir(budget)
    for number, lines in by_prompt.items():
        key = chance.random()
        extras = [{"moment": line.model if run.folder else None, "greedy": line.greedy} for line in lines]
        group = [line.rollout for line in lines]
        sample.offer(key, number, partial(group_json, group, lines[0].weights, extras, budget, key))
    return _in_order([sample]), f"{len(sample.groups):,} of the {len(by_prompt):,} held-out prompts are here."


def _rare_kinds_of(group: Group, high_but_wrong: Sequence[bool]) -> Iterator[str]:
    if any(rollout.score.reward is None for rollout in group):
        yield "ungraded"
    if any(high_but_wrong):
        yield "highButWrong"


def _in_order(reservoirs: Sequence[Reservoir]) -> list[str]:
    """Return the JSON of the groups that any reservoir holds, each once, in the order of training."""
    by_number = {number: text for reservoir in reservoirs for _, number, text in reservoir.groups}
    return [by_number[number] for number in sorted(by_number)]


def _weights(run: Run, step: int) -> dict[str, float]:
    """Return the weights under which a step's rollouts were graded."""
    weights = {name: entry["weight"] for name, entry in run.recipe["rewards"].items()}
    return {
        name: Ramp(**weight).at(step - 1) if isinstance(weight, dict) else weight for name, weight in weights.items()
    }


def _correctness_reward(run: Run, step: int, task: str | None) -> float:
    """Return the weighted sum of the correctness rewards, for a right answer."""
    weights = _weights(run, step)
    total = 0.0
    for name, entry in run.recipe["rewards"].items():
        if entry["role"] != "correctness":
            continue
        if "tasks" in entry and task not in entry["tasks"]:
            continue
        total += entry["full_marks"] * weights[name]
    return total


def _high_but_wrong(group: Group, correctness_reward: float) -> list[bool]:
    """Return for each rollout whether it is wrong, and yet has a high total.

    A total is high if it reaches that of a right answer in the group, or half of `correctness_reward`.
    """
    scores = scores_of(group)
    thresholds = [score.reward for score in scores if score.correct and score.reward is not None]
    if correctness_reward > 0:
        thresholds.append(correctness_reward / 2)
    high = min(thresholds, default=math.inf) - 1e-9
    return [score.correct is False and score.reward is not None and score.reward >= high for score in scores]
