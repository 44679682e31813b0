"""Write the report as one HTML file. It holds its scripts and data, and its security policy forbids any request."""

import json
import logging
import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rewardsmith.drafts import replacing
from rewardsmith.errors import InputError, ReportedError
from rewardsmith.recipe.document import dump_document
from rewardsmith.report.curves import MOST_POINTS, build_charts
from rewardsmith.report.rollouts import Selection, select_groups
from rewardsmith.report.run import Run
from rewardsmith.runs import eval_text
from rewardsmith.runs.files import writing_to
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.settings_diff import flatten

log = logging.getLogger(__name__)

MOST_RUNS = 10
_SCRIPTS = ("elements.js", "charts.js", "search.js", "cards.js", "browser.js")
_ROLLOUT_BYTES = 11_000_000
"""With the plotting library and the curves, the page then stays under 20 MB."""


def write_report(paths: Sequence[Path], output: Path) -> list[str]:
    """Write the page, and return for each run a note on which of its rollouts the page holds.

    Each path is a run folder, or a file from `eval --rollouts`.
    """
    named = {path.resolve(): path for path in paths}  # A run that is named twice counts once.
    eval_files = [path for path in named.values() if path.suffix.lower() == ".jsonl" and not path.is_dir()]
    folders = _with_their_parents({key: RunFolder(path) for key, path in named.items() if path not in eval_files})
    runs = [Run.read(name, folder) for name, folder in zip(_short_names(list(folders)), folders.values(), strict=True)]
    runs += [run for file in eval_files for run in Run.of_completions(file)]
    if len(runs) > MOST_RUNS:
        raise InputError(f"{len(runs)} runs are named, and a report can tell {MOST_RUNS} apart. Name fewer.")
    selections = [select_groups(run, _ROLLOUT_BYTES // len(runs)) for run in runs]
    page = _render(runs, selections)
    with writing_to(output), replacing(output) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    return [f"{run.name}: {selection.note}" for run, selection in zip(runs, selections, strict=True)]


def leave_report(folder: RunFolder) -> None:
    """Write the report at the end of training. A failure is only a warning, since the run must not depend on it."""
    try:
        write_report([folder.path], folder.report)
    except ReportedError as error:
        log.warning("warning: the run is saved, but `rewardsmith report` must make its report. %s", error)
    else:
        log.info("The run's report is %s.", folder.report)


def _with_their_parents(folders: Mapping[Path, RunFolder]) -> dict[Path, RunFolder]:
    """A fork's curves begin where it left its parent, so that is drawn too, if it is still there."""
    found = dict(folders)
    pending = list(folders.values())
    while pending and len(found) < MOST_RUNS:
        parent = pending.pop(0).require_info().get("parent")
        path = Path(parent["run"]) if parent else None
        if path and path not in found and (path / "run.json").is_file():
            found[path] = RunFolder(path)
            pending.append(found[path])
    return found


def _render(runs: Sequence[Run], selections: Sequence[Selection]) -> str:
    assets = files(__package__) / "assets"
    sources = [files("plotly") / "package_data/plotly.min.js", *(assets / name for name in _SCRIPTS)]
    scripts = [source.read_text(encoding="utf-8") for source in sources]
    environment = Environment(loader=PackageLoader(__package__, "assets"), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("page.html").render(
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


def _short_names(paths: Sequence[Path]) -> list[str]:
    """Return as much of each path as tells it from the others."""
    shared = os.path.commonpath([path.parent for path in paths] or [Path()])
    return [str(path.relative_to(shared)) for path in paths]


def _differences(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Return each recipe key that differs between the runs, with its value in each."""
    settings_by_run = []
    for run in runs:
        settings = dict(flatten(run.recipe))
        settings.pop("output_dir", None)
        settings["(contents of the data)"] = run.info.get("data_digest", "")[:8]
        settings_by_run.append(settings)

    differences = {}
    for key in dict.fromkeys(chain.from_iterable(settings_by_run)):
        values = [_value_text(settings, key) for settings in settings_by_run]
        if len(set(values)) > 1:
            differences[key] = values
    return differences


def _value_text(settings: Mapping[str, Any], key: str) -> str:
    if key not in settings:  # A recipe holds only those of TRL's keys that it set.
        return "not set"
    return json.dumps(settings[key], ensure_ascii=False, default=str)
