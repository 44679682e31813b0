"""Show what edited rewards would have changed in a run, for `rewardsmith score RUN`."""

import json
import sys
from pathlib import Path

from rewardsmith.answers.completion import message_text
from rewardsmith.cli.terminal import Terminal, apart_from_results, summary_terminal
from rewardsmith.evaluation.changes import CHANGE_KINDS, Changes, Example, Side, as_records
from rewardsmith.evaluation.replay import Replay
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.metrics import UngradedTally
from rewardsmith.rewards.signal import Score
from rewardsmith.runs.folder import RunFolder
from rewardsmith.wording import join_with_and

_MOST_CHARACTERS = 300
_CORRECTNESS_NOTES = {True: ", right", False: ", wrong", None: ""}


def replay_run(recipe: Recipe, run: Path) -> None:
    """Score a run's rollouts under the recipe, and print what changes.

    Where stdout is not a terminal it gets a JSON line for each rollout, and the summary goes to stderr.
    """
    stdout = sys.stdout  # `apart_from_results` replaces sys.stdout.
    tally = UngradedTally()
    with apart_from_results():
        replay = Replay(recipe, RunFolder(run))
        changes = Changes(Side(replay.original), Side(replay.edited))
        for group in replay.groups():
            changes.add(group)
            tally.add(group.after, announce=False)
            if not stdout.isatty():
                stdout.writelines(json.dumps(record) + "\n" for record in as_records(group))

    terminal = summary_terminal()
    terminal.say(_headline(changes), "bold")
    scored = f"{changes.rollouts:,} rollouts of {run} were scored."
    if replay.reused:
        scored += f" The stored scores of {join_with_and(replay.reused)} still hold, and were used."
    terminal.say(f"{scored}\n")
    _show_sides(terminal, changes.before, changes.after)
    for example in changes.examples:
        _show_example(terminal, example)
    tally.report()


def _headline(changes: Changes) -> str:
    headline = f"{changes.counts.total():,} of {changes.groups:,} groups change their best completion"
    kinds = [f"{changes.counts[kind]:,} {kind}" for kind in CHANGE_KINDS if changes.counts[kind]]
    if kinds:
        headline += f": {', '.join(kinds)}"
    return f"{headline}."


def _show_sides(terminal: Terminal, before: Side, after: Side) -> None:
    names = before.recipe.signal.entries | after.recipe.signal.entries
    shares = [[name, _share_text(before, name), _share_text(after, name)] for name in names]
    terminal.table(["share of the advantage", "before", "after"], shares)

    counts = [
        ["with equal totals", f"{before.flat:,}", f"{after.flat:,}"],
        [
            "where a wrong answer ranks with the best, beside a right one",
            f"{before.wrong_on_top:,}",
            f"{after.wrong_on_top:,}",
        ],
    ]
    terminal.table(["groups", "before", "after"], counts)


def _share_text(side: Side, name: str) -> str:
    if name not in side.recipe.signal.entries:
        return "-"
    return f"{side.shares.get(name, 0):.1%}"


def _show_example(terminal: Terminal, example: Example) -> None:
    group = example.group
    first = group.rollouts[0]
    problem = first.episode.problem
    terminal.say(f"Step {first.step}, group {first.group}, row {problem.id}", "bold")
    question = problem.prompt if isinstance(problem.prompt, str) else message_text(problem.prompt[-1])
    terminal.say(f"  {_excerpt(question)}")
    for title, index in (("best before", example.old_best), ("best now", example.new_best)):
        before, after = group.before[index], group.after[index]
        change = f"{_total_text(before)} -> {_total_text(after)}{_CORRECTNESS_NOTES[after.correct]}"
        completion = group.rollouts[index].episode.completion.text
        terminal.say(f"  {title} ({change}): {_excerpt(completion)}")
    terminal.say()


def _total_text(score: Score) -> str:
    return "ungraded" if score.reward is None else f"{score.reward:.4g}"


def _excerpt(text: str) -> str:
    if len(text) > _MOST_CHARACTERS:
        half = _MOST_CHARACTERS // 2
        text = f"{text[:half]} ... {text[-half:]}"
    return repr(text)
