"""`rewardsmith report`: write the HTML page of one run, or of several."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.errors import InputError, printable

log = logging.getLogger(__name__)


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Run folders, finished or not, or files from `eval --rollouts`."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("report.html"),
) -> None:
    """Write one HTML page that explains a run, or compares several. It opens offline."""
    from rewardsmith.report.page import write_report

    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output}: the report is a web page. Name a file that ends in .html.")
    for note in write_report(runs, output):
        log.info("%s", note)
    print(f"Wrote {printable(str(output))}.")
