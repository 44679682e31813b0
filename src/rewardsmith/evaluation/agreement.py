"""How far a reward's verdicts agree with a user's own true/false labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rewardsmith.evaluation.statistics import share_interval
from rewardsmith.rewards.signal import Score, Signal

EVERY_CORRECTNESS_REWARD = "(all correctness rewards)"


@dataclass(frozen=True)
class Share:
    rows: list[Any]
    """The keys of those that count."""
    total: int

    def __str__(self) -> str:
        if not self.total:
            return "0 of 0"
        low, high = share_interval([1.0] * len(self.rows) + [0.0] * (self.total - len(self.rows)))
        return f"{len(self.rows):,} of {self.total:,}, {len(self.rows) / self.total:.2%} ({low:.2%} to {high:.2%})"


@dataclass(frozen=True)
class Agreement:
    right_rejected: Share
    wrong_accepted: Share
    ungraded: Share


def agreements(signal: Signal, results: Sequence[Score], labels: Sequence[bool | None]) -> dict[str, Agreement]:
    """For each reward, over the labelled rows that it applies to. To accept is to give full marks."""
    labelled = {index: label for index, label in enumerate(labels) if label is not None}
    found = {}
    for name, entry in signal.entries.items():
        verdicts: dict[int, bool | None] = {}
        for index in labelled:
            result = results[index]
            if (score := result.parts[name]) is not None:
                verdicts[index] = entry.has_full_marks(score) and name not in result.failed
            elif name in result.ungraded:
                verdicts[index] = None
        found[name] = agreement_of(verdicts, labelled)
    judges = {name for name, entry in signal.entries.items() if entry.role == "correctness"}
    if len(judges) > 1:
        judged = [
            index for index in labelled if results[index].correct is not None or judges & {*results[index].ungraded}
        ]
        found[EVERY_CORRECTNESS_REWARD] = agreement_of({index: results[index].correct for index in judged}, labelled)
    return found


def agreement_of(verdicts: Mapping[Any, bool | None], labels: Mapping[Any, bool]) -> Agreement:
    """Both have the same keys, one for each row."""
    right = [index for index, verdict in verdicts.items() if verdict is not None and labels[index]]
    wrong = [index for index, verdict in verdicts.items() if verdict is not None and not labels[index]]
    return Agreement(
        Share([index for index in right if not verdicts[index]], len(right)),
        Share([index for index in wrong if verdicts[index]], len(wrong)),
        Share([index for index, verdict in verdicts.items() if verdict is None], len(verdicts)),
    )
