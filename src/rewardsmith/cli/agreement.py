"""Show what `rewardsmith score --labels` finds."""

from collections.abc import Sequence

from rewardsmith.cli.terminal import Terminal
from rewardsmith.data.tables import Table
from rewardsmith.evaluation.agreement import agreements
from rewardsmith.rewards.signal import Score, Signal
from rewardsmith.wording import pluralize

_EXAMPLES = 5


def show_agreement(
    terminal: Terminal, signal: Signal, table: Table, results: Sequence[Score], labels: Sequence[bool | None]
) -> None:
    found, blank = agreements(signal, results, labels), labels.count(None)
    left_out = f" {pluralize(blank, 'row')} without a label left out." if blank else ""
    terminal.say(f"Agreement with the labels of {pluralize(len(labels) - blank, 'row')}, with 95% intervals.{left_out}")
    terminal.table(
        ["reward", "right rejected", "wrong accepted", "ungraded"],
        (
            [name, str(each.right_rejected), str(each.wrong_accepted), str(each.ungraded)]
            for name, each in found.items()
        ),
    )
    judges = [name for name, entry in signal.entries.items() if entry.role == "correctness"]
    for name in judges or signal.entries:
        for label, share in (("right", found[name].right_rejected), ("wrong", found[name].wrong_accepted)):
            for index in share.rows[:_EXAMPLES]:
                terminal.say(f"{table.place(index)} is labelled {label}. {name}: {results[index].why[name]}")
