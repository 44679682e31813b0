"""`rewardsmith export`: write a plain model folder, with any adapter merged."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from rewardsmith.errors import InputError, printable
from rewardsmith.imports import importing_much


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, a checkpoint or a LoRA adapter.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder.")],
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16"] | None,
        typer.Option(help="Default: that of the saved weights, or float32 for an adapter."),
    ] = None,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Run the model's own code.")] = False,
) -> None:
    """Write a model that transformers and vLLM load as it is, with any LoRA adapter merged into its base."""
    from rewardsmith.runs.files import writing_to
    from rewardsmith.runs.folder import RunFolder, newest_weights_of

    weights = newest_weights_of(str(run))
    if not RunFolder(Path(weights)).has_model():
        raise InputError(
            f"{weights} holds no whole model's weights, and no adapter. Name a finished run, or a checkpoint."
        )
    if output.is_file() or any(output.glob("*")):
        raise InputError(f"{output} is not empty. Choose another folder.")

    with importing_much():
        from rewardsmith.training.export import export_model

    with writing_to(output):
        export_model(weights, output.resolve(), dtype, None, trust_remote_code)
    print(f"Wrote {printable(str(output))}.")
