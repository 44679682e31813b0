"""Show what `rewardsmith score` finds in a run folder."""

import json
import sys
from pathlib import Path

from rewardsmith.answers.completion import message_text
from rewardsmith.cli.terminal import Terminal, apart_from_results
from rewardsmith.evaluation.changes import Changes, Example, Side, as_records
from rewardsmith.evaluation.replay import Replay
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.metrics import UngradedTally
from rewardsmith.rewards.signal import Score
from rewardsmith.runs.folder import RunFolder
from rewardsmith.wording import join_with_and

_MOST_CHARACTERS = 300


def replay_run(recipe: Recipe, run: Path) -> None:
    """Where stdout is not a terminal it gets a JSON line for each rollout, and the summary goes to stderr."""
    results, tally = sys.stdout, UngradedTally()
    with apart_from_results():
        replay = Replay(recipe, RunFolder(run))
        changes = Changes(Side(replay.original), Side(replay.edited))
        for group in replay.groups():
            changes.add(group)
            tally.add(group.after, announce=False)
            if not results.isatty():
                results.writelines(json.dumps(record) + "\n" for record in as_records(group))
    terminal = Terminal(results if results.isatty() else sys.stderr)
    kinds = ", ".join(f"{changes.counts[kind]:,} {kind}" for kind in changes.KINDS if changes.counts[kind])
    changed = f"{changes.counts.total():,} of {changes.groups:,} groups change their best completion"
    terminal.say(f"{changed}: {kinds}." if kinds else f"{changed}.", "bold")
    reused = f" The stored scores of {join_with_and(replay.reused)} still hold, and were used." if replay.reused else ""
    terminal.say(f"{changes.rollouts:,} rollouts of {run} were scored.{reused}\n")
    _show_sides(terminal, changes.before, changes.after)
    for example in changes.examples:
        _show_example(terminal, example)
    tally.report()


def _show_sides(terminal: Terminal, *sides: Side) -> None:
    def share(side: Side, name: str) -> str:
        return f"{side.shares.get(name, 0):.1%}" if name in side.recipe.signal.entries else "-"

    names = dict.fromkeys(name for side in sides for name in side.recipe.signal.entries)
    terminal.table(
        ["share of the advantage", "before", "after"],
        ([name, *(share(side, name) for side in sides)] for name in names),
    )
    counts = [
        ["with equal totals", *(f"{side.flat:,}" for side in sides)],
        ["where a wrong answer ranks with the best, beside a right one", *(f"{side.wrong_on_top:,}" for side in sides)],
    ]
    terminal.table(["groups", "before", "after"], counts)


def _show_example(terminal: Terminal, example: Example) -> None:
    def total(result: Score) -> str:
        return "ungraded" if result.reward is None else f"{result.reward:.4g}"

    group = example.group
    first = group.rollouts[0]
    prompt = first.episode.problem.prompt
    terminal.say(f"Step {first.step}, group {first.group}, row {first.episode.problem.id}", "bold")
    terminal.say(f"  {_excerpt(prompt if isinstance(prompt, str) else message_text(prompt[-1]))}")
    for title, place in (("best before", example.old), ("best now", example.new)):
        before, after = group.before[place], group.after[place]
        verdict = {True: ", right", False: ", wrong", None: ""}[after.correct]
        terminal.say(
            f"  {title} ({total(before)} -> {total(after)}{verdict}): {_excerpt(group.rollouts[place].episode.completion.text)}"
        )
    terminal.say()


def _excerpt(text: str) -> str:
    half = _MOST_CHARACTERS // 2
    return repr(text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} ... {text[-half:]}")
