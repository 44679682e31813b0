"""`rewardsmith schema`: print the JSON Schema of a recipe."""

import json


def schema() -> None:
    """Print a recipe's JSON Schema, for the installed rewards and TRL. Editors complete and check keys with it."""
    from rewardsmith.recipe.json_schema import recipe_schema
    from rewardsmith.training.trl_config.keys import trl_schema

    print(json.dumps(recipe_schema(trl_schema()), indent=1))
