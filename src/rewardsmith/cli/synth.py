import glob
import json
import os
from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.errors import InputError, RefusalError, printable

_KINDS = "auto, numeric, json_schema, regex, tool_call, choice or math"


def synth(
    references: Annotated[str, typer.Argument(help="A table of gold answers: a file, a folder or a Hub id.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The .py file to write.")] = None,
    kind: Annotated[str, typer.Option(help=f"The family of the golds: {_KINDS}.")] = "auto",
    field: Annotated[str | None, typer.Option(help="The golds' column. Default: output, answer or solution.")] = None,
    tolerance: Annotated[str | None, typer.Option(help="For numbers: a distance (0.01) or a share (1%).")] = None,
    min_discrimination: Annotated[float, typer.Option(help="Refuse a verifier that scores below this.")] = 0.5,
    shape_only: Annotated[bool, typer.Option("--shape-only", help="Check the form, and not the gold.")] = False,
    plan_only: Annotated[bool, typer.Option("--plan-only", help="Show the result, and write nothing.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    output_report: Annotated[Path | None, typer.Option(help="Also write the result as JSON.")] = None,
    split: Annotated[str, typer.Option(help="The split of a folder or a Hub data set.")] = "train",
    dataset_config: Annotated[str | None, typer.Option(help="The subset of a Hub data set.")] = None,
) -> None:
    """Synthesize a verifier from reference answers, unless it could not tell right from wrong."""
    from rewardsmith.cli.panels import show_synthesis
    from rewardsmith.data.synth_golds import read_references
    from rewardsmith.synth.synthesis import SynthOptions, synthesize

    given = {"kind": kind, "tolerance": tolerance, "min_discrimination": min_discrimination, "shape_only": shape_only}
    try:
        options = SynthOptions.parse(given, "--")
    except InputError as error:
        raise InputError(str(error).replace("--min_", "--min-").removeprefix("--: ")) from None
    if plan_only:
        output = output_report = None
    elif output is None or output.suffix != ".py":
        raise InputError("name a Python file to write, as in -o reward.py, or pass --plan-only.")
    try:
        output, output_report = (path and _writable(path, force) for path in (output, output_report))
    except (OSError, RuntimeError) as error:
        raise InputError(f"an output's path cannot be used: {error}") from None
    read = {path.resolve() for path in (Path(references), *Path(references).glob(f"{glob.escape(split)}.*"))}
    written = [path.resolve() for path in (output, output_report) if path]
    if read.intersection(written) or len(set(written)) < len(written):
        raise InputError("the references, the output and the report must be different files.")

    column, golds = read_references(references, dataset_config, split, field)
    result = synthesize(golds, column, options)
    show_synthesis(result, column, shape_only)
    if output_report:
        _write(output_report, json.dumps(result.as_record(), indent=2) + "\n")
    if result.refusal:
        raise RefusalError(f"{references}: {result.refusal}")
    if output:
        _write(output, result.source)
        typer.echo(f"Wrote {printable(str(output))}. Use it as `verifier: {{path: ...}}` under `rewards:`.", err=True)


def _writable(path: Path, force: bool) -> Path:
    """The same path, from the working folder. That folder itself may be reached through a link."""
    whole, here = Path(os.path.abspath(path.expanduser())), Path.cwd()  # noqa: PTH100
    root = next((parent for parent in reversed(whole.parents) if os.path.realpath(parent) == str(here)), None)
    if root is None:
        raise InputError(f"{path} is outside the working folder. Choose a path inside it.")
    inside = whole.relative_to(root)
    for part in (inside, *inside.parents):
        if part.is_symlink():
            raise InputError(f"{path}: {part} is a symlink, which could lead anywhere. Choose a path without one.")
    if inside.exists() and not (force and inside.is_file()):
        raise InputError(f"{path} exists. {'Pass --force to replace it' if inside.is_file() else 'Name a file'}.")
    return inside


def _write(path: Path, text: str) -> None:
    from rewardsmith.runs.files import write_atomically, writing_to

    with writing_to(path):
        write_atomically(path, text)
