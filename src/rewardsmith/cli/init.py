"""`rewardsmith init`: start a project from one of the shipped recipes."""

from typing import Annotated

import typer

from rewardsmith.errors import InputError


def _recipe_names() -> list[str]:
    from rewardsmith.recipe.starter import shipped_recipes

    return list(shipped_recipes())


def init(
    name: Annotated[str | None, typer.Argument(help="A shipped recipe.", autocompletion=_recipe_names)] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Copy a shipped recipe here as recipe.yaml, with the launch files. With no name, list the recipes."""
    from rewardsmith.drafts import replacing
    from rewardsmith.recipe.starter import shipped_recipes, starter_files
    from rewardsmith.runs.files import writing_to

    if name is None:
        for recipe_name, summary in shipped_recipes().items():
            print(f"{recipe_name:<17}{summary}")
        return
    files = starter_files(name.removesuffix(".yaml"))
    edited = [str(path) for path, content in files.items() if path.is_file() and path.read_bytes() != content]
    if edited and not force:
        raise InputError(f"this would replace {', '.join(edited)}. Use an empty folder, or pass --force.")
    for path, content in files.items():
        with writing_to(path), replacing(path) as draft:
            draft.write_bytes(content)
        print(path)
    typer.echo("Next: rewardsmith train --config recipe.yaml", err=True)
