"""Rewrite what is generated from the registry: `make reference`. A test fails when either file is out of date."""

import json
from pathlib import Path

from rewardsmith.recipe.json_schema import recipe_schema
from rewardsmith.rewards.registry import reward_types
from rewardsmith.training.settings import trl_schema

ROOT = Path(__file__).parents[1]
MARK = "<!-- `make reference` generates the rest of this page from the registry. -->\n"


def describe(name, reward):
    summary = (
        f"{reward.__doc__.splitlines()[0]}\n\n{reward.role.capitalize()}, with full marks of {reward.full_marks:g}."
    )
    lines = [f"### `{name}`", "", f"{summary} Columns: {reward.reads}."]
    if reward.model_fields:
        lines += ["", "| Option | Default | Meaning |", "|---|---|---|"]
    for option, field in reward.model_fields.items():
        value = field.get_default(call_default_factory=True)
        default = (
            "required" if field.is_required() else "" if value is None else f"`{json.dumps(value).strip(chr(34))}`"
        )
        lines.append(f"| `{option}` | {default} | {' '.join(field.description.split()).removesuffix('.')} |")
    return "\n".join(lines) + "\n"


def generated_files():
    page = ROOT / "docs/rewards.md"
    modules = "\n".join(describe(name, reward) for name, reward in reward_types().items())
    return {
        page: f"{page.read_text(encoding='utf-8').partition(MARK)[0]}{MARK}\n{modules}",
        ROOT / "recipes/recipe.schema.json": json.dumps(recipe_schema(trl_schema()), indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
