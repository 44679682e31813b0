"""A shipped recipe with all that it needs, as the files of a new working folder."""

from pathlib import Path

import yaml

from rewardsmith.errors import InputError, suggest
from rewardsmith.installation import shipped_folder


def shipped_recipes() -> dict[str, str]:
    """Each name, with the first sentence of the recipe's opening comment."""
    found = {}
    for file in sorted((shipped_folder() / "recipes").glob("*.yaml")):
        comments = [line[2:] for line in file.read_text(encoding="utf-8").splitlines()[1:] if line.startswith("# ")]
        found[file.stem] = " ".join([*comments, ""]).partition(". ")[0] + "."
    return found


def starter_files(name: str) -> dict[Path, bytes]:
    root, known = shipped_folder(), shipped_recipes()
    if name not in known:
        raise InputError(f"no shipped recipe is named {name!r}. {suggest(name, known)}")
    recipes = root / "recipes"
    launchers = [root / "train_grpo.py", root / "slurm/train.slurm", *sorted(recipes.glob("accelerate/*.yaml"))]
    sources = {file.relative_to(root): file for file in launchers}
    sources[Path("recipe.schema.json")] = recipes / "recipe.schema.json"
    chain = [recipes / f"{name}.yaml"]
    while base := yaml.safe_load(chain[-1].read_bytes()).get("extends"):
        chain.append(recipes / base)
    sources |= {Path(file.name): file for file in chain[1:]}
    sources |= {file.relative_to(recipes): file for file in sorted(recipes.glob(f"data/{name}/*"))}
    files = {path: source.read_bytes() for path, source in sources.items()}
    script = Path("slurm/train.slurm")
    files[script] = files[script].replace(b"RECIPE=recipes/math.yaml", b"RECIPE=recipe.yaml")
    return {Path("recipe.yaml"): chain[0].read_bytes().replace(f"recipes/{name}.yaml".encode(), b"recipe.yaml")} | files
