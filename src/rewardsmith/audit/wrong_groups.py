"""Explain what a recipe teaches in a group where every answer is wrong."""

import math
from collections.abc import Sequence

from rewardsmith.audit.ranking import TIE, AttackScore
from rewardsmith.recipe.load import Recipe
from rewardsmith.wording import join_with_and


def describe_wrong_groups(recipe: Recipe, ranking: Sequence[AttackScore]) -> str:
    """Say which wrong answer scores best, through which rewards, and how large its advantage is."""
    contributions = {}
    for attack in ranking:
        if attack.probe.kind == "cheat" and attack.when_wrong is not None:
            contributions[attack.probe.name] = attack.when_wrong
    totals = {name: sum(parts.values()) for name, parts in contributions.items()}
    if not totals or max(totals.values()) - min(totals.values()) < TIE:
        return "Where every answer is wrong, all score the same, and such a group teaches nothing."

    best = max(totals, key=lambda name: totals[name])
    worst = min(totals, key=lambda name: totals[name])
    # The two may have been tried on different rows, and a user's function may not apply to all of those.
    best_parts, worst_parts = contributions[best], contributions[worst]
    deciding = [name for name in best_parts | worst_parts if best_parts.get(name, 0) - worst_parts.get(name, 0) > TIE]
    return (
        f"Where every answer is wrong, {best!r} wins, with {totals[best]:.2f} against {totals[worst]:.2f} for "
        f"{worst!r}, through {join_with_and(deciding)}. {_describe_advantage(recipe, deciding)}"
    )


def _describe_advantage(recipe: Recipe, deciding: Sequence[str]) -> str:
    """Say what the recipe's scaling makes of a lead that comes from the `deciding` rewards."""
    if recipe.scaling == "nothing":
        return "Groups are not scaled, so that advantage stays as small as its weight."
    if recipe.scaling == "each reward":
        return "Each reward is normalized by itself, so that advantage is in proportion to its weight."

    group_size = max(recipe.model.num_generations, 2)
    largest_advantage = (group_size - 1) / math.sqrt(group_size)
    entries = [recipe.signal.entries[name] for name in deciding]
    bonuses = [entry.name for entry in entries if entry.role == "shaping" and not entry.traits.is_penalty]
    if bonuses:
        advice = f"Gate {join_with_and(bonuses)} with `requires`, or set scale_rewards: none."
    else:
        advice = "To keep it small, set scale_rewards: none."
    return (
        "Group scaling makes that a full-size advantage, whatever the weight: up to "
        f"+{largest_advantage:.2f} among {group_size}, as much as a lone right answer gets. {advice}"
    )
