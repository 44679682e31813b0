"""`rewardsmith rewards`: list the reward types that a recipe can use."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from rewardsmith.options import Options


def rewards() -> None:
    """List the reward modules with their options and columns."""
    from rich.padding import Padding

    from rewardsmith.cli.terminal import Terminal
    from rewardsmith.rewards.entries import EntryOptions
    from rewardsmith.rewards.registry import describe, reward_types

    console = Terminal().console

    def section(title: str, lines: list[str], options: "type[Options]") -> None:
        console.print(title, style="bold")
        for line in lines:
            console.print(Padding(line, (0, 0, 0, 2), expand=False))
        for name, field in options.model_fields.items():
            line = f"{_with_default(name, field)}: {field.description}"
            console.print(Padding(line, (0, 0, 0, 4), expand=False))
        console.print()

    for name, reward in reward_types().items():
        description = describe(reward)
        title = f"{name} ({description.traits.role}, full marks {description.traits.full_marks:g})"
        section(title, [description.score, f"Columns: {description.columns}."], reward)
    section("Keys that every reward takes", [], EntryOptions)


def _with_default(name: str, field: "FieldInfo") -> str:
    if field.is_required():
        return f"{name} (required)"
    default = field.get_default(call_default_factory=True)
    if default is None:
        return name
    return f"{name} = {default}"
