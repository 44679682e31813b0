"""`rewardsmith synth`: write a verifier, as a Python file, from a table of gold answers."""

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
    min_discrimination: Annotated[float, typer.Option(help="Refuse a verifier that discriminates less.")] = 0.5,
    shape_only: Annotated[bool, typer.Option("--shape-only", help="Check only the format, not the value.")] = False,
    partial_credit: Annotated[
        bool, typer.Option("--partial-credit", help="For JSON and tool calls: score the share of right fields.")
    ] = False,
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
        options = SynthOptions.parse(given | {"partial_credit": partial_credit}, "--")
    except InputError as error:
        # The message names the options as fields, and the user wrote them as flags.
        raise InputError(str(error).replace("--min_", "--min-").removeprefix("--: ")) from None

    if plan_only:
        output = output_report = None
    elif output is None or output.suffix != ".py":
        raise InputError("name a Python file to write, as in -o reward.py, or pass --plan-only.")
    try:
        if output:
            output = _writable(output, force)
        if output_report:
            output_report = _writable(output_report, force)
    except (OSError, RuntimeError) as error:
        raise InputError(f"an output's path cannot be used: {error}") from None
    _check_files_differ(Path(references), split, [path for path in (output, output_report) if path])

    column, golds = read_references(references, dataset_config, split, field)
    synthesis = synthesize(golds, column, options)
    show_synthesis(synthesis, column, shape_only)
    if output_report:
        _write(output_report, json.dumps(synthesis.as_record(), indent=2) + "\n")
    if synthesis.refusal:
        raise RefusalError(f"{references}: {synthesis.refusal}")
    if output:
        _write(output, synthesis.source)
        typer.echo(f"Wrote {printable(str(output))}. Use it as `verifier: {{path: ...}}` under `rewards:`.", err=True)


def _writable(path: Path, force: bool) -> Path:
    """Return the path relative to the working folder, or raise an error if it is not safe to write there."""
    relative = _relative_to_working_folder(path)
    for part in (relative, *relative.parents):
        if part.is_symlink():
            raise InputError(f"{path}: {part} is a symlink, which could lead anywhere. Choose a path without one.")
    if relative.is_file():
        if not force:
            raise InputError(f"{path} exists. Pass --force to replace it.")
    elif relative.exists():
        raise InputError(f"{path} exists. Name a file.")
    return relative


def _relative_to_working_folder(path: Path) -> Path:
    """Return the part of the path below the working folder. That folder itself may be reached through a link."""
    absolute = Path(os.path.abspath(path.expanduser()))  # noqa: PTH100
    working_folder = str(Path.cwd())
    for parent in reversed(absolute.parents):
        if os.path.realpath(parent) == working_folder:
            return absolute.relative_to(parent)
    raise InputError(f"{path} is outside the working folder. Choose a path inside it.")


def _check_files_differ(references: Path, split: str, outputs: list[Path]) -> None:
    """Refuse outputs that would overwrite each other, the references, or the split's file in a folder of them."""
    split_files = references.glob(f"{glob.escape(split)}.*")
    read = {path.resolve() for path in (references, *split_files)}
    written = {path.resolve() for path in outputs}
    if read & written or len(written) < len(outputs):
        raise InputError("the references, the output and the report must be different files.")


def _write(path: Path, text: str) -> None:
    from rewardsmith.runs.files import write_atomically, writing_to

    with writing_to(path):
        write_atomically(path, text)
