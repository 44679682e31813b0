"""Put the page together. It holds its scripts and data, and its policy forbids any request."""

import json
import logging
import os
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rewardsmith.errors import InputError, ReportedError
from rewardsmith.recipe.document import dump_document
from rewardsmith.report.curves import MOST_POINTS, build_charts
from rewardsmith.report.rollouts import select_groups
from rewardsmith.report.run import Run
from rewardsmith.runs import eval_text
from rewardsmith.runs.files import replacing, writing_to
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.resume import flatten

log = logging.getLogger(__name__)

MOST_RUNS = 10
_ROLLOUT_BYTES = 11_000_000
"""With the plotting library and the curves, the page then stays under 20 MB."""


def write_report(folders: Sequence[RunFolder], output: Path) -> list[str]:
    """Return, for each run, which rollouts the page holds."""
    folders = list({folder.path.resolve(): folder for folder in folders}.values())
    if len(folders) > MOST_RUNS:
        raise InputError(f"{len(folders)} runs are named, and a report can tell {MOST_RUNS} apart. Name fewer.")
    runs = [Run.read(name, folder) for name, folder in zip(_names(folders), folders, strict=True)]
    selections = [select_groups(run, _ROLLOUT_BYTES // len(runs)) for run in runs]
    assets = files(__package__) / "assets"
    sources = [files("plotly") / "package_data/plotly.min.js", assets / "charts.js", assets / "browser.js"]
    scripts = [source.read_text(encoding="utf-8") for source in sources]
    environment = Environment(loader=PackageLoader(__package__, "assets"), autoescape=True, undefined=StrictUndefined)
    page = environment.get_template("page.html").render(
        runs=runs,
        selections=selections,
        charts=build_charts(runs),
        most_points=MOST_POINTS,
        differences=_differences(runs),
        scripts=scripts,
        hashes=[b64encode(sha256(script.encode()).digest()).decode() for script in scripts],
        figures=eval_text,
        as_yaml=dump_document,
    )
    with writing_to(output), replacing(output) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    return [f"{run.name}: {selection.note}" for run, selection in zip(runs, selections, strict=True)]


def leave_report(folder: RunFolder) -> None:
    """At the end of training, whose outcome must not depend on it."""
    try:
        write_report([folder], folder.report)
    except ReportedError as error:
        log.warning("warning: the run is saved, but `rewardsmith report` must make its report. %s", error)
    else:
        log.info("The run's report is %s.", folder.report)


def _names(folders: Sequence[RunFolder]) -> list[str]:
    """As much of each path as tells it from the others."""
    paths = [folder.path.resolve() for folder in folders]
    shared = os.path.commonpath([path.parent for path in paths])
    return [str(path.relative_to(shared)) for path in paths]


def _differences(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Each key that differs, with its value in each run. A recipe holds only those of TRL's keys that it set."""
    settings: list[dict[str, Any]] = [
        dict(flatten(run.recipe)) | {"(contents of the data)": run.info["data_digest"][:8]} for run in runs
    ]
    shown = {
        key: [json.dumps(own[key], ensure_ascii=False, default=str) if key in own else "not set" for own in settings]
        for key in dict.fromkeys(key for own in settings for key in own if key != "output_dir")
    }
    return {key: values for key, values in shown.items() if len(set(values)) > 1}
