from rewardsmith.recipe.secrets import secrets_in, without_secrets


def test_secrets_are_found_by_their_usual_names_at_any_depth():
    names = ["hub_token", "judge_token", "apiKey", "x-api-key", "aws_secret_access_key", "Authorization", "password"]
    kept = {"eos_token": "a", "max_tokens": 3, "token_budget": 9, "sort_key": "b"}
    recipe = {"judges": [dict.fromkeys(names, "hush") | kept]}
    assert (secrets_in(recipe), without_secrets(recipe)) == (["hush"] * len(names), {"judges": [kept]})
