"""Load a recipe's tools and environments, and refuse prompts that cannot hold an episode."""

from rewardsmith.data.splits import Splits
from rewardsmith.environments.environment import prepare
from rewardsmith.environments.options import Setup
from rewardsmith.environments.user_class import form_of
from rewardsmith.errors import Faults, InputError
from rewardsmith.recipe.load import Recipe
from rewardsmith.user_code.loading import check_function_file


def check_files(recipe: Recipe) -> None:
    """Refuse a missing file of a tool or an environment. Unlike `load_setups`, this runs nothing."""
    with Faults() as faults:
        for setup in recipe.rules.setups:
            for key, reference in setup.references.items():
                try:
                    check_function_file(reference)
                except InputError as error:
                    faults.add(f"{recipe.path}: {key}: {error}")


def load_setups(recipe: Recipe) -> None:
    with Faults() as faults:
        for setup in recipe.rules.setups:
            with faults.collecting():
                prepare(setup, f"{recipe.path}: ")
                _require_a_reward(recipe, setup)


def _require_a_reward(recipe: Recipe, setup: Setup) -> None:
    if not all(entry.is_environment_reward for entry in recipe.signal.entries.values()):
        return
    if setup.environment and not form_of(setup.environment).pays:
        raise InputError(
            f"{recipe.path}: environment: {form_of(setup.environment).name} returns no reward, and the recipe has no "
            "other reward. Give the class a method `get_reward` or `step`."
        )


def require_chat(recipe: Recipe, splits: Splits) -> None:
    if recipe.rules.has_several_turns and not splits.tables[0].as_chat:
        raise InputError(
            f"{recipe.path}: tools and environments need chat prompts, and these go to the model as plain text. Set "
            "prompt_format: chat, and chat_template if the model has none."
        )
