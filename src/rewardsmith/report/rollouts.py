"""Choose the groups that fit in the page, in one pass and in bounded memory."""

import heapq
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from rewardsmith.answers.completion import message_text
from rewardsmith.redaction import redact_message, redact_text
from rewardsmith.report.run import Run
from rewardsmith.rewards.terms import Ramp

Rollout = Mapping[str, Any]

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
        for group in run.folder.read_groups(file):
            counts.update(groups=1, rollouts=len(group))
            high = _high_but_wrong(group, worth)
            kinds = {"ungraded": any(rollout["reward"] is None for rollout in group), "highButWrong": any(high)}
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


def _high_but_wrong(group: Sequence[Rollout], worth: Callable[[int, str | None], float]) -> list[bool]:
    """Wrong, with a total that matches a right answer's in its group, or half of what correctness pays."""
    right = [rollout["reward"] for rollout in group if rollout["correct"] and rollout["reward"] is not None]
    half = worth(group[0]["step"], group[0]["task"]) / 2
    high = min([*right, half if half > 0 else float("inf")]) - 1e-9
    return [each["correct"] is False and each["reward"] is not None and each["reward"] >= high for each in group]


def _as_json(group: Sequence[Rollout], high: Sequence[bool], room: int) -> str:
    most = min(MOST_CHARACTERS, max(room // 20 // len(group), 200))

    def shortened(text: str) -> str:
        text = redact_text(text)
        left_out = f"\n[... {len(text) - most:,} characters are left out here, and kept in rollouts/ ...]\n"
        return text if len(text) <= most else text[: most // 2] + left_out + text[-(most - most // 2) :]

    first, kept = group[0], ("reward", "advantage", "correct", "finished", "tokens", "parts")
    turns = [{"role": "prompt", "content": first["prompt"]}] if isinstance(first["prompt"], str) else first["prompt"]
    completions = [
        {key: rollout[key] for key in kept}
        | {"text": shortened(rollout["completion"]), "highButWrong": is_high}
        | {"why": {name: shortened(redact_message(why)) for name, why in rollout["why"].items()}}
        for rollout, is_high in zip(group, high, strict=True)
    ]
    about = {key: first.get(key) for key in ("step", "group", "row_id", "task", "discarded")}
    prompt = [[turn["role"], shortened(message_text(turn))] for turn in turns]
    return str(htmlsafe_json_dumps(about | {"prompt": prompt, "completions": completions}, separators=(",", ":")))
