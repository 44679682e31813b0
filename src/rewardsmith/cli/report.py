"""`rewardsmith report`: write the HTML page of one run, or of several."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.errors import InputError, printable

log = logging.getLogger(__name__)


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, finished or not.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("report.html"),
) -> None:
    """Write one HTML page that explains a run, or compares several. It opens offline."""
    from rewardsmith.report.page import write_report
    from rewardsmith.runs.folder import RunFolder

    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output}: the report is a web page. Name a file that ends in .html.")
    folders = [RunFolder(run) for run in runs]
    for note in write_report(folders, output):
        log.info("%s", note)
    print(f"Wrote {printable(str(output))}.")
