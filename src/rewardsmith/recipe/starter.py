"""The files that `rewardsmith init` writes: a shipped recipe, with all that it needs to run."""

from pathlib import Path

import yaml

from rewardsmith.errors import InputError, suggest
from rewardsmith.installation import shipped_folder

_SLURM_SCRIPT = Path("slurm/train.slurm")


def shipped_recipes() -> dict[str, str]:
    """Return the name of each shipped recipe, with a sentence that describes it."""
    files = sorted((shipped_folder() / "recipes").glob("*.yaml"))
    return {file.stem: _summary(file) for file in files}


def starter_files(name: str) -> dict[Path, bytes]:
    """Return the contents of a new working folder, by relative path. The named recipe becomes recipe.yaml."""
    known = shipped_recipes()
    if name not in known:
        raise InputError(f"no shipped recipe is named {name!r}. {suggest(name, known)}")
    root = shipped_folder()
    recipes = root / "recipes"
    recipe = recipes / f"{name}.yaml"

    files = {Path("recipe.yaml"): recipe.read_bytes().replace(f"recipes/{name}.yaml".encode(), b"recipe.yaml")}
    for file in (root / "train_grpo.py", root / _SLURM_SCRIPT, *sorted(recipes.glob("accelerate/*.yaml"))):
        files[file.relative_to(root)] = file.read_bytes()
    for file in (recipes / "recipe.schema.json", *_bases(recipe), *recipes.glob(f"{name}.py")):
        files[Path(file.name)] = file.read_bytes()
    for file in sorted(recipes.glob(f"data/{name}/*")):
        files[file.relative_to(recipes)] = file.read_bytes()
    files[_SLURM_SCRIPT] = files[_SLURM_SCRIPT].replace(b"RECIPE=recipes/math.yaml", b"RECIPE=recipe.yaml")
    return files


def _summary(recipe: Path) -> str:
    """Return the first sentence of a recipe's comments, after the line that points an editor to the schema."""
    lines = recipe.read_text(encoding="utf-8").splitlines()[1:]
    comments = "".join(line.removeprefix("# ") + " " for line in lines if line.startswith("# "))
    return comments.partition(". ")[0] + "."


def _bases(recipe: Path) -> list[Path]:
    """Return the shipped recipes that this one extends, nearest first."""
    name = yaml.safe_load(recipe.read_bytes()).get("extends")
    if not name:
        return []
    base = recipe.parent / name
    return [base, *_bases(base)]
