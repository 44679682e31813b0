"""Show how far each reward agrees with a user's labels, for `rewardsmith score --labels`."""

from collections.abc import Sequence

from rewardsmith.cli.terminal import Terminal
from rewardsmith.data.tables import Table
from rewardsmith.evaluation.agreement import agreements
from rewardsmith.rewards.signal import Score, Signal
from rewardsmith.wording import pluralize

_MOST_EXAMPLES = 5


def show_agreement(
    terminal: Terminal, signal: Signal, table: Table, scores: Sequence[Score], labels: Sequence[bool | None]
) -> None:
    """Print each reward's error rates, and then a few of the rows on which a reward and a label disagree."""
    by_reward = agreements(signal, scores, labels)
    unlabelled = labels.count(None)
    title = f"Agreement with the labels of {pluralize(len(labels) - unlabelled, 'row')}, with 95% intervals."
    if unlabelled:
        title += f" {pluralize(unlabelled, 'row')} without a label left out."
    terminal.say(title)

    rows = [
        [name, str(agreement.right_rejected), str(agreement.wrong_accepted), str(agreement.ungraded)]
        for name, agreement in by_reward.items()
    ]
    terminal.table(["reward", "right rejected", "wrong accepted", "ungraded"], rows)

    for entry in signal.correctness_entries or signal.entries.values():
        name = entry.name
        agreement = by_reward[name]
        for label, mistakes in (("right", agreement.right_rejected), ("wrong", agreement.wrong_accepted)):
            for index in mistakes.rows[:_MOST_EXAMPLES]:
                terminal.say(f"{table.place(index)} is labelled {label}. {name}: {scores[index].why[name]}")
