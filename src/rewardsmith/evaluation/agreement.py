"""Measure how far a reward's verdicts agree with a user's own true/false labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rewardsmith.evaluation.statistics import share_interval
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.rewards.signal import Score, Signal

EVERY_CORRECTNESS_REWARD = "(all correctness rewards)"


@dataclass(frozen=True)
class Share:
    """Some rows out of a total. It prints as a count and a percentage, with a 95% interval."""

    rows: list[Any]
    """The keys of the rows that count."""
    total: int

    def __str__(self) -> str:
        if not self.total:
            return "0 of 0"
        count = len(self.rows)
        low, high = share_interval([1.0] * count + [0.0] * (self.total - count))
        return f"{count:,} of {self.total:,}, {count / self.total:.2%} ({low:.2%} to {high:.2%})"


@dataclass(frozen=True)
class Agreement:
    """The rows on which a reward contradicts the labels, and those that it could not grade."""

    right_rejected: Share
    wrong_accepted: Share
    ungraded: Share


def agreements(signal: Signal, scores: Sequence[Score], labels: Sequence[bool | None]) -> dict[str, Agreement]:
    """Return each reward's agreement, over the labelled rows that it applies to.

    Several correctness rewards are also measured together, under `EVERY_CORRECTNESS_REWARD`.
    """
    known_labels = {index: label for index, label in enumerate(labels) if label is not None}
    labelled_scores = {index: scores[index] for index in known_labels}
    by_reward = {}
    for name, entry in signal.entries.items():
        by_reward[name] = agreement_of(_verdicts_of(entry, labelled_scores), known_labels)
    if len(signal.correctness_entries) > 1:
        by_reward[EVERY_CORRECTNESS_REWARD] = agreement_of(_joint_verdicts(signal, labelled_scores), known_labels)
    return by_reward


def agreement_of(verdicts: Mapping[Any, bool | None], labels: Mapping[Any, bool]) -> Agreement:
    """Compare each row's verdict with the label that has the same key. A verdict of None means ungraded."""
    ungraded = [key for key, verdict in verdicts.items() if verdict is None]
    graded = [key for key, verdict in verdicts.items() if verdict is not None]
    right = [key for key in graded if labels[key]]
    wrong = [key for key in graded if not labels[key]]
    return Agreement(
        right_rejected=Share([key for key in right if not verdicts[key]], len(right)),
        wrong_accepted=Share([key for key in wrong if verdicts[key]], len(wrong)),
        ungraded=Share(ungraded, len(verdicts)),
    )


def _verdicts_of(entry: RewardEntry, scores: Mapping[int, Score]) -> dict[int, bool | None]:
    """Return whether a reward accepts each row that it applies to. To accept is to give full marks."""
    verdicts: dict[int, bool | None] = {}
    for index, score in scores.items():
        part = score.parts[entry.name]
        if part is not None:
            verdicts[index] = entry.has_full_marks(part) and entry.name not in score.failed
        elif entry.name in score.ungraded:
            verdicts[index] = None
    return verdicts


def _joint_verdicts(signal: Signal, scores: Mapping[int, Score]) -> dict[int, bool | None]:
    """Return whether the correctness rewards together accept each row that any of them applies to."""
    names = {entry.name for entry in signal.correctness_entries}
    verdicts = {}
    for index, score in scores.items():
        if score.correct is not None or names.intersection(score.ungraded):
            verdicts[index] = score.correct
    return verdicts
