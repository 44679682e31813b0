from typing import TYPE_CHECKING

if TYPE_CHECKING:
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
            default = field.get_default(call_default_factory=True)
            setting = (
                f"{name} (required)" if field.is_required() else name if default is None else f"{name} = {default}"
            )
            console.print(Padding(f"{setting}: {field.description}", (0, 0, 0, 4), expand=False))
        console.print()

    for name, reward in reward_types().items():
        description = describe(reward)
        title = f"{name} ({description.traits.role}, full marks {description.traits.full_marks:g})"
        section(title, [description.score, f"Columns: {description.columns}."], reward)
    section("Keys that every reward takes", [], EntryOptions)
