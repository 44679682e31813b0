"""Rewrite what is generated from the registry: `make reference`. A test fails when either file is out of date."""

import json
from pathlib import Path

from rewardsmith.recipe.json_schema import recipe_schema
from rewardsmith.rewards.registry import describe, reward_types
from rewardsmith.training.trl_config.keys import trl_schema

ROOT = Path(__file__).parents[1]
MARK = "<!-- `make reference` generates the rest of this page from the registry. -->\n"


def section(name, reward):
    description = describe(reward)
    role, full_marks = description.traits.role.capitalize(), description.traits.full_marks
    summary = f"{role}, with full marks of {full_marks:g}. Columns: {description.columns}."
    lines = [f"### `{name}`", "", description.score, "", summary]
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
    modules = "\n".join(section(name, reward) for name, reward in reward_types().items())
    return {
        page: f"{page.read_text(encoding='utf-8').partition(MARK)[0]}{MARK}\n{modules}",
        ROOT / "recipes/recipe.schema.json": json.dumps(recipe_schema(trl_schema()), indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
