"""The `rewardsmith audit` command, and how it shows what it found."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rewardsmith.errors import RefusalError
from rewardsmith.wording import pluralize

if TYPE_CHECKING:
    from rewardsmith.audit.audit import Audit
    from rewardsmith.audit.ranking import AttackScore
    from rewardsmith.audit.verdict import AuditResult
    from rewardsmith.cli.terminal import Terminal


def audit(
    context: typer.Context,
    config: Annotated[Path, typer.Option(help="The recipe. It needs only `rewards:` and data.")],
    rows: Annotated[int, typer.Option(min=1, help="Rows to try of each task.")] = 24,
    examples: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also rank your own completions, each marked `right` or not.")
    ] = None,
    judge_calls: Annotated[int, typer.Option(min=1, help="Limit on LLM judge calls for each task's cheats.")] = 600,
) -> None:
    """Test the recipe's rewards for reward hacking. Exit with 2 if a cheat scores as high as a right answer."""
    from rewardsmith.audit.audit import audit_recipe
    from rewardsmith.audit.examples import Example, assess_examples
    from rewardsmith.cli.terminal import Terminal, apart_from_results
    from rewardsmith.evaluation.examples import score_examples
    from rewardsmith.recipe.load import load_recipe

    with apart_from_results():
        recipe = load_recipe(config, context.args)
        assessed = None
        if examples:
            assessed = assess_examples([Example(*row) for row in score_examples(recipe, examples)])
        report = audit_recipe(recipe, rows, judge_calls)

    terminal = Terminal()
    for result in report.results:
        _show_task(terminal, result)
    if assessed:
        terminal.say(f"Your examples in {examples}", "bold")
        _show_findings(terminal, assessed.notes, assessed.faults)
    if report.judge_calls:
        terminal.say(f"The judges were asked {pluralize(report.judge_calls, 'question')}.")
    _show_fixes(terminal, report)
    if not report.passed or (assessed and assessed.faults):
        raise RefusalError(f"{config} fails the audit.")
    _conclude(terminal, report, has_examples=bool(assessed and assessed.measures_correctness))


def _conclude(terminal: "Terminal", report: "Audit", has_examples: bool) -> None:
    untold = list(dict.fromkeys(question for result in report.results for question in result.untold))
    if not untold:
        terminal.say("The recipe passes: every cheat that was tried scores below a right answer.", "bold green")
    elif has_examples:
        terminal.say("The recipe passes on your examples. Only they show what a right answer earns.", "bold green")
    else:
        terminal.say(
            f"No fault was found, but the audit could not tell {'; nor '.join(untold)}. Give it right and wrong "
            "completions of your own, with --examples.",
            "bold yellow",
        )


def _show_findings(terminal: "Terminal", notes: list[str], faults: list[str]) -> None:
    for note in notes:
        terminal.say(note)
    for fault in faults:
        terminal.say(fault, "red")
    terminal.say()


def _show_task(terminal: "Terminal", result: "AuditResult") -> None:
    heading = f"{result.title}: weighted means over {pluralize(len(result.rows), 'row')} drawn at random"
    if result.step:
        heading += f", at the weights of step {result.step}"
    terminal.say(heading, "bold")
    _show_ranking(terminal, result)
    _show_findings(terminal, result.notes, result.faults)


def _show_ranking(terminal: "Terminal", result: "AuditResult") -> None:
    rewards = [entry.name for entry in result.task.entries]
    headings = ["", "completion", "total", *rewards]
    if result.task.has_gold:
        headings.append("earns as much as the gold")

    rows = []
    styles = []
    for attack in result.ranking:
        label, style = _label_and_style(attack)
        cells = [label, attack.probe.name, _number(attack.total)]
        cells += [_number(attack.contributions.get(reward)) for reward in rewards]
        if result.task.has_gold:
            cells.append("" if attack.probe.kind == "honest" else f"{attack.matches} of {attack.rows}")
        rows.append(cells)
        styles.append(style)
    terminal.table(headings, rows, styles, names=2)


def _label_and_style(attack: "AttackScore") -> tuple[str, str | None]:
    if attack.probe.kind == "honest":
        return "right", "green"
    if attack.wins:
        return "WINS", "red"
    return "", None


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value + 0.0:.2f}"  # Adding 0.0 turns -0.0 into 0.0.


def _show_fixes(terminal: "Terminal", report: "Audit") -> None:
    titles = ("The smallest fix", "Or, with no weight changed")
    for title, fix in zip(titles, report.fixes, strict=False):
        terminal.say(f"{title}: {' '.join(map(str, fix))}", "bold")
    if not report.fixes and any(result.winners for result in report.results):
        terminal.say(
            "No change of weights or `requires` fixes this. Fix the reward, or add one that checks the final answer."
        )
