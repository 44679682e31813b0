import os

import pytest

from rewardsmith.recipe.load import load_recipe
from rewardsmith.training.recipe_checks import validate_with_trl
from rewardsmith.training.trl_config.keys import read_trl_settings


@pytest.mark.parametrize("keys", [{"hub_token": "hush-1"}, {"model_init_kwargs": {"token": "hush-1"}}])
def test_the_hub_token_is_passed_on_even_when_trls_verdict_is_cached(tiny_recipe, monkeypatch, keys):
    recipe = load_recipe(tiny_recipe(**keys))
    for _ in range(2):
        monkeypatch.setenv("HF_TOKEN", "")
        validate_with_trl(recipe, read_trl_settings(recipe), with_extras=False)
        assert os.environ["HF_TOKEN"] == "hush-1"
