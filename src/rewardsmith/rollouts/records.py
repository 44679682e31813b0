"""A graded episode, and its line in a run's `rollouts/*.jsonl`. Nothing else knows that line's keys."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from rewardsmith.answers.completion import Layout
from rewardsmith.episodes import Episode, Payment, Problem, TokenCount, Turn, last_of_the_model
from rewardsmith.rewards.signal import Score


@dataclass(frozen=True)
class Rollout:
    episode: Episode
    score: Score
    group: int
    """The group's number. In a run folder, it counts within the step."""
    step: int = 0
    """The optimizer step that it was generated for, from 1. It is 0 outside training."""
    advantage: float | None = None
    """None if it was not trained on."""
    gold: str | None = None
    """A right answer, for a reader. Grading does not use it."""

    def as_record(self, with_token_ids: bool) -> dict[str, Any]:
        episode, problem = self.episode, self.episode.problem
        record = {
            "step": self.step,
            "group": self.group,
            "row_id": problem.id,
            "task": problem.task,
            "prompt": problem.prompt,
            "gold": self.gold,
            "completion": episode.completion.text,
            "finished": episode.last_turn.finished,
            "status": episode.status,
            "tokens": len(episode.token_ids or ()),
        }
        if episode.stopped:
            record["turns"] = [turn.message for turn in episode.turns]
        if episode.failure:
            record["failure"] = episode.failure
        if episode.payment:
            record["paid"] = episode.payment.amount
        if episode.last_turn.opened:
            record["opened"] = True
        if with_token_ids:
            record["completion_ids"] = list(episode.token_ids or ())
        record |= self.score.as_record()
        if self.advantage is None:
            return record | {"advantage": 0.0, "discarded": True}
        return record | {"advantage": self.advantage}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], layout: Layout) -> Self:
        """A line does not hold the problem's row, so that is empty."""
        opened = record.get("opened", False)
        text = record["completion"].removeprefix("<think>") if opened else record["completion"]
        token_ids = record.get("completion_ids") or TokenCount(record["tokens"], "the run kept no token ids")
        turns = [Turn.from_message(message) for message in record.get("turns", ())] or [Turn(text)]
        last = last_of_the_model(turns)
        turns[last] = replace(turns[last], text=text, finished=record["finished"], opened=opened, token_ids=token_ids)
        source, _, _ = record["row_id"].partition("/")
        problem = Problem(record["row_id"], record["prompt"], {}, record["task"], source=int(source))
        episode = Episode.of(problem, turns, layout, record["group"])
        if "turns" in record:
            episode = replace(episode, stopped=record["status"])
        if "failure" in record:
            episode = replace(episode, failure=record["failure"])
        if "paid" in record:
            episode = replace(episode, payment=Payment(record["paid"], f"the environment paid {record['paid']}"))
        advantage = None if record.get("discarded") else record["advantage"]
        return cls(episode, Score.from_record(record), record["group"], record["step"], advantage, record.get("gold"))


Group = list[Rollout]
"""The rollouts of one problem, whose rewards are compared with each other."""


def scores_of(group: Group) -> list[Score]:
    return [rollout.score for rollout in group]
