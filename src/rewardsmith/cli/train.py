"""`rewardsmith train`: train a model in this process."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.cli.streams import unfailing_output
from rewardsmith.cluster.exit_codes import signal_exit_code
from rewardsmith.imports import ask_for_huge_pages, importing_much

log = logging.getLogger(__name__)


def train(context: typer.Context, config: Annotated[Path, typer.Option(help="The recipe.")]) -> None:
    """Train a model, or resume its run. Any recipe key can follow, as --key value."""
    from rewardsmith.recipe.load import load_recipe

    ask_for_huge_pages()
    # Before torch is imported, so that a mistake in our own keys shows at once.
    recipe = load_recipe(config, context.args, to_train=True)

    with importing_much():
        from rewardsmith.training import run
        from rewardsmith.training.stopping import Abandoned, StoppedError

    with unfailing_output():
        try:
            summary = run.train(recipe)
            if summary:
                print(summary)
        except StoppedError as stop:
            log.info("Saved and stopped. The same command resumes the run.")
            raise typer.Exit(stop.exit_code) from None
        except Abandoned as abandoned:
            signal_number = abandoned.args[0]
            raise typer.Exit(signal_exit_code(signal_number)) from None
