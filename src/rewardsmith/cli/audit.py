from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rewardsmith.errors import RefusalError

if TYPE_CHECKING:
    from rewardsmith.audit.audit import Audit
    from rewardsmith.audit.verdict import Verdict
    from rewardsmith.cli.terminal import Terminal


def audit(
    context: typer.Context,
    config: Annotated[Path, typer.Option(help="The recipe. It needs only `rewards:` and data.")],
    rows: Annotated[int, typer.Option(min=1, help="Rows to try of each task.")] = 24,
) -> None:
    """Find the cheap ways to earn this recipe's reward. Exit with 2 if one pays as well as a right answer."""
    from rewardsmith.audit.audit import audit_recipe
    from rewardsmith.cli.terminal import apart_from_results
    from rewardsmith.recipe.load import load_recipe

    with apart_from_results():
        result = audit_recipe(load_recipe(config, context.args), rows)
    _show(result)
    if not result.passed:
        raise RefusalError(f"{config} fails the audit.")


def _show(result: "Audit") -> None:
    from rewardsmith.cli.terminal import Terminal

    terminal = Terminal()
    say = terminal.say
    for verdict in result.verdicts:
        weights = f", at the weights of step {verdict.step}" * bool(verdict.step)
        say(f"{verdict.title}: means over {len(verdict.attempts)} rows drawn at random{weights}", "bold")
        _show_standings(terminal, verdict)
        for note in verdict.notes:
            say(note)
        for fault in verdict.faults:
            say(fault, "red")
        say()
    for title, repair in zip(("The smallest fix", "Or, with no weight changed"), result.repairs, strict=False):
        say(f"{title}: {' '.join(map(str, repair))}", "bold")
    if not result.repairs and any(verdict.winners for verdict in result.verdicts):
        say("No change of weights or `requires` fixes this. Mend the reward, or add one that checks the final answer.")
    if result.passed and all(verdict.trial.has_gold for verdict in result.verdicts):
        say("The recipe passes: every cheat that was tried scores below a right answer.", "bold green")
    elif result.passed:
        say("The recipe passes, but where there is no gold, correctness is not measured.", "bold yellow")


def _show_standings(terminal: "Terminal", verdict: "Verdict") -> None:
    names, has_gold = [entry.name for entry in verdict.trial.entries], verdict.trial.has_gold
    rows, styles = [], []
    for each in verdict.standings:
        figures = [each.total, *map(each.contributions.get, names)]
        cells = ["-" if figure is None else f"{figure + 0.0:.2f}" for figure in figures]
        is_honest = each.probe.kind == "honest"
        cells += ["" if is_honest else f"{each.matches} of {each.rows}"] * has_gold
        mark, style = ("right", "green") if is_honest else ("WINS", "red") if each.wins else ("", None)
        rows.append([mark, each.probe.name, *cells])
        styles.append(style)
    terminal.table(["", "completion", "total", *names, *["matches the gold"] * has_gold], rows, styles, names=2)
