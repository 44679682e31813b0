"""Choose the groups of rollouts that the report shows, within a byte budget, in one pass and in bounded memory."""

import heapq
import json
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from rewardsmith.answers.completion import message_text
from rewardsmith.episodes import Turn
from rewardsmith.redaction import redact_message, redact_text
from rewardsmith.report.run import Run
from rewardsmith.rewards.entries import Ramp
from rewardsmith.rollouts.records import Group, scores_of

MOST_CHARACTERS = 20_000
_RARE_KINDS = {"ungraded": "an ungraded completion", "highButWrong": "a high total on a wrong answer"}
"""The kinds of group that get space of their own, because a uniform sample of a long run might hold none of them."""
_RARE_SHARE = 0.25
"""The share of the budget that each rare kind may take."""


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


def select_groups(run: Run, budget: int) -> Selection:
    """Choose all groups if they fit in `budget` bytes, and otherwise a uniform sample and some of each rare kind."""
    chance = random.Random(0)
    uniform = Reservoir(budget)
    rare = {kind: Reservoir(budget * _RARE_SHARE) for kind in _RARE_KINDS}
    rare_counts: Counter[str] = Counter()
    group_count = 0
    rollout_count = 0
    correctness_pay = cache(partial(_correctness_pay, run))
    for group in run.groups():
        group_count += 1
        rollout_count += len(group)
        pay = correctness_pay(group[0].step, group[0].episode.problem.task)
        high_but_wrong = _high_but_wrong(group, pay)
        key = chance.random()
        as_json = partial(_as_json, group, high_but_wrong, budget)
        uniform.offer(key, group_count, as_json)
        for kind in _rare_kinds_of(group, high_but_wrong):
            rare_counts[kind] += 1
            rare[kind].offer(key, group_count, as_json)

    whole_run = f"{group_count:,} groups ({rollout_count:,} rollouts)"
    if len(uniform.groups) == group_count:
        return Selection(_in_order([uniform]), f"All {whole_run} are here.")

    uniform.shrink(budget - sum(reservoir.used for reservoir in rare.values()))
    groups = _in_order([uniform, *rare.values()])
    note = f"A sample of {len(groups):,} of the {whole_run}: {len(uniform.groups):,} drawn at random"
    for kind, description in _RARE_KINDS.items():
        if rare_counts[kind]:
            note += f"; {len(rare[kind].groups):,} of the {rare_counts[kind]:,} with {description}"
    return Selection(groups, f"{note}.")


def _rare_kinds_of(group: Group, high_but_wrong: Sequence[bool]) -> Iterator[str]:
    if any(rollout.score.reward is None for rollout in group):
        yield "ungraded"
    if any(high_but_wrong):
        yield "highButWrong"


def _in_order(reservoirs: Sequence[Reservoir]) -> list[str]:
    """Return the JSON of the groups that any reservoir holds, each once, in the order of training."""
    by_number = {number: text for reservoir in reservoirs for _, number, text in reservoir.groups}
    return [by_number[number] for number in sorted(by_number)]


def _correctness_pay(run: Run, step: int, task: str | None) -> float:
    """Return what the correctness rewards pay for a right answer."""
    total = 0.0
    for entry in run.recipe["rewards"].values():
        if entry["role"] != "correctness":
            continue
        if "tasks" in entry and task not in entry["tasks"]:
            continue
        weight = entry["weight"]
        if isinstance(weight, dict):
            weight = Ramp(**weight).at(step - 1)
        total += entry["full_marks"] * weight
    return total


def _high_but_wrong(group: Group, correctness_pay: float) -> list[bool]:
    """Return for each rollout whether it is wrong, and yet has a high total.

    A total is high if it reaches that of a right answer in the group, or half of what correctness pays.
    """
    scores = scores_of(group)
    thresholds = [score.reward for score in scores if score.correct and score.reward is not None]
    if correctness_pay > 0:
        thresholds.append(correctness_pay / 2)
    high = min(thresholds, default=math.inf) - 1e-9
    return [score.correct is False and score.reward is not None and score.reward >= high for score in scores]


def _shorten(text: str, limit: int) -> str:
    """Remove secrets from a text, and leave out its middle if it has more characters than `limit`."""
    text = redact_text(text)
    if len(text) <= limit:
        return text
    head = limit // 2
    tail = limit - head
    notice = f"\n[... {len(text) - limit:,} characters are left out here, and kept in rollouts/ ...]\n"
    return text[:head] + notice + text[-tail:]


def _turn(turn: Turn, shortened: Callable[[str], str]) -> dict[str, Any]:
    """A call with one argument, such as a program, shows that as it is."""
    calls = []
    for call in turn.calls:
        values = list(call.arguments.values())
        is_text = len(values) == 1 and isinstance(values[0], str)
        calls.append([call.name, shortened(values[0] if is_text else json.dumps(call.arguments, ensure_ascii=False))])
    return {
        "role": turn.role,
        "text": shortened(turn.text),
        "calls": calls,
        "tool": turn.tool,
        "isError": turn.is_error,
    }


def _as_json(group: Group, high_but_wrong: Sequence[bool], budget: int) -> str:
    """Return a group as assets/browser.js reads it. Long texts are shortened, so that many groups fit."""
    characters_per_text = max(budget // 20 // len(group), 200)
    shortened = partial(_shorten, limit=min(characters_per_text, MOST_CHARACTERS))

    completions: list[dict[str, Any]] = []
    for rollout, is_high_but_wrong in zip(group, high_but_wrong, strict=True):
        episode = rollout.episode
        score = rollout.score
        completions.append(
            {
                "reward": score.reward,
                "advantage": rollout.advantage or 0.0,
                "correct": score.correct,
                "finished": episode.last_turn.finished,
                "tokens": episode.tokens,
                "parts": score.parts,
                "text": shortened(episode.completion.text),
                "highButWrong": is_high_but_wrong,
                "why": {name: shortened(redact_message(why)) for name, why in score.why.items()},
            }
        )
        if episode.stopped:
            in_a_turn = partial(
                _shorten, limit=max(min(characters_per_text, MOST_CHARACTERS) // len(episode.turns), 200)
            )
            completions[-1] |= {"status": episode.status, "turns": [_turn(turn, in_a_turn) for turn in episode.turns]}

    first = group[0]
    problem = first.episode.problem
    messages = problem.prompt
    if isinstance(messages, str):
        messages = [{"role": "prompt", "content": messages}]
    shown = {
        "step": first.step,
        "group": first.group,
        "row_id": problem.id,
        "task": problem.task,
        "gold": first.gold and shortened(first.gold),
        "discarded": first.advantage is None and first.step > 0,
        "prompt": [[message["role"], shortened(message_text(message))] for message in messages],
        "completions": completions,
    }
    return str(htmlsafe_json_dumps(shown, separators=(",", ":")))
