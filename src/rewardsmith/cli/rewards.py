from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rewardsmith.options import Options


def rewards() -> None:
    """List the reward modules with their options and columns."""
    from rich.padding import Padding

    from rewardsmith.cli.terminal import Terminal
    from rewardsmith.rewards.registry import reward_types
    from rewardsmith.rewards.terms import Placement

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
        title = f"{name} ({reward.role}, full marks {reward.full_marks:g})"
        section(title, [(reward.__doc__ or "").splitlines()[0], f"Columns: {reward.reads}."], reward)
    section("Keys that every reward takes", [], Placement)
