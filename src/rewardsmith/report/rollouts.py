"""Choose the groups that fit in the page, in one pass and in bounded memory."""

import heapq
import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from jinja2.utils import htmlsafe_json_dumps

from rewardsmith.answers.completion import message_text
from rewardsmith.redaction import redact_message, redact_text
from rewardsmith.report.run import Run
from rewardsmith.rewards.entries import Ramp
from rewardsmith.rollouts.records import Group, scores_of

MOST_CHARACTERS = 20_000
_RARE_KINDS = ("ungraded", "highButWrong")
_RARE_SHARE = 0.25
"""Of the space, for each rare kind. A uniform sample of a long run might hold none of them."""


@dataclass
class Pool:
    """The groups with the lowest lots that fit in so many bytes, which makes them a uniform sample."""

    room: float
    bound: float = 1.0
    groups: list[tuple[float, int, str]] = field(default_factory=list)
    """A heap of each group's negated lot, its number, and its JSON."""
    used: int = 0

    def offer(self, lot: float, number: int, text: Callable[[], str]) -> None:
        if lot < self.bound:
            heapq.heappush(self.groups, (-lot, number, written := text()))
            self.used += len(written)
            self.shrink(self.room)

    def shrink(self, room: float) -> None:
        while self.used > room:
            negated, _, text = heapq.heappop(self.groups)
            self.bound, self.used = -negated, self.used - len(text)


@dataclass(frozen=True)
class Selection:
    groups: list[str]
    """As JSON that is safe inside a script element, in the order of training."""
    note: str


def select_groups(run: Run, room: int) -> Selection:
    lots, counts = random.Random(0), Counter[str]()
    anywhere, rare = Pool(room), {kind: Pool(room * _RARE_SHARE) for kind in _RARE_KINDS}
    worth = cache(partial(_worth_of, run))
    for file in run.folder.rollout_files():
        for group in run.folder.read_groups(file, run.recipe["layout"]):
            counts.update(groups=1, rollouts=len(group))
            high = _high_but_wrong(group, worth)
            kinds = {"ungraded": any(rollout.score.reward is None for rollout in group), "highButWrong": any(high)}
            lot, text = lots.random(), partial(_as_json, group, high, room)
            anywhere.offer(lot, counts["groups"], text)
            for kind in filter(kinds.get, kinds):
                counts[kind] += 1
                rare[kind].offer(lot, counts["groups"], text)
    whole = f"{counts['groups']:,} groups ({counts['rollouts']:,} rollouts)"
    if len(anywhere.groups) == counts["groups"]:
        return Selection(_in_order([anywhere]), f"All {whole} are here.")
    anywhere.shrink(room - sum(pool.used for pool in rare.values()))
    groups = _in_order([anywhere, *rare.values()])
    note = f"A sample of {len(groups):,} of the {whole}: {len(anywhere.groups):,} drawn at random"
    for kind, words in zip(_RARE_KINDS, ("an ungraded completion", "a high total on a wrong answer"), strict=True):
        note += f"; {len(rare[kind].groups):,} of the {counts[kind]:,} with {words}" * bool(counts[kind])
    return Selection(groups, f"{note}.")


def _in_order(pools: Sequence[Pool]) -> list[str]:
    chosen = {number: text for pool in pools for _, number, text in pool.groups}
    return [chosen[number] for number in sorted(chosen)]


def _worth_of(run: Run, step: int, task: str | None) -> float:
    """What the correctness rewards pay for a right answer."""
    total = 0.0
    for entry in run.recipe["rewards"].values():
        if entry["role"] == "correctness" and task in entry.get("tasks", [task]):
            weight = entry["weight"]
            total += entry["full_marks"] * (Ramp(**weight).at(step - 1) if isinstance(weight, dict) else weight)
    return total


def _high_but_wrong(group: Group, worth: Callable[[int, str | None], float]) -> list[bool]:
    """Wrong, with a total that matches a right answer's in its group, or half of what correctness pays."""
    scores = scores_of(group)
    thresholds = [score.reward for score in scores if score.correct and score.reward is not None]
    half = worth(group[0].step, group[0].episode.problem.task) / 2
    if half > 0:
        thresholds.append(half)
    high = min(thresholds, default=math.inf) - 1e-9
    return [score.correct is False and score.reward is not None and score.reward >= high for score in scores]


def _as_json(group: Group, high: Sequence[bool], room: int) -> str:
    most = min(MOST_CHARACTERS, max(room // 20 // len(group), 200))

    def shortened(text: str) -> str:
        text = redact_text(text)
        left_out = f"\n[... {len(text) - most:,} characters are left out here, and kept in rollouts/ ...]\n"
        return text if len(text) <= most else text[: most // 2] + left_out + text[-(most - most // 2) :]

    completions = []
    for rollout, is_high in zip(group, high, strict=True):
        episode, score = rollout.episode, rollout.score
        completions.append(
            {
                "reward": score.reward,
                "advantage": rollout.advantage or 0.0,
                "correct": score.correct,
                "finished": episode.last_turn.finished,
                "tokens": episode.tokens,
                "parts": score.parts,
                "text": shortened(episode.completion.text),
                "highButWrong": is_high,
                "why": {name: shortened(redact_message(why)) for name, why in score.why.items()},
            }
        )
    first = group[0]
    problem = first.episode.problem
    turns = [{"role": "prompt", "content": problem.prompt}] if isinstance(problem.prompt, str) else problem.prompt
    shown = {
        "step": first.step,
        "group": first.group,
        "row_id": problem.id,
        "task": problem.task,
        "discarded": first.advantage is None,
        "prompt": [[turn["role"], shortened(message_text(turn))] for turn in turns],
        "completions": completions,
    }
    return str(htmlsafe_json_dumps(shown, separators=(",", ":")))
