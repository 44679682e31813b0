import json

import pytest
import yaml
from jsonschema import Draft201909Validator
from launches import ROOT

SCHEMA = json.loads((ROOT / "recipes/recipe.schema.json").read_text())


def is_valid(text):
    return Draft201909Validator(SCHEMA).is_valid(yaml.safe_load(text))


def test_the_command_prints_the_shipped_schema(cli):
    Draft201909Validator.check_schema(SCHEMA)
    assert json.loads(cli("schema")[1]) == SCHEMA


@pytest.mark.parametrize("path", sorted(ROOT.glob("recipes/*.yaml")), ids=lambda path: path.stem)
def test_each_shipped_recipe_links_it_and_follows_it(path):
    assert path.read_text().startswith("# yaml-language-server: $schema=recipe.schema.json\n")
    assert is_valid(path.read_text())


@pytest.mark.parametrize(
    "text",
    [
        "{eval_strategy: no, bf16: 'no', learning_rate: 1e-6, lora_target_modules: all-linear, scale_rewards: false}",
        "rewards: {format: , length: 'off', cosine: {weight: {start: 1, end: 0, end_step: 9}, tasks: math}}",
        "rewards: {format: {type: python, function: 'a.py:f'}, inherited: {timeout_s: 3}}",
        "{reward_funcs: [accuracy], warmup_ratio: 0.1}",
    ],
)
def test_it_takes_what_the_loader_takes(text):
    assert is_valid(text)


@pytest.mark.parametrize(
    "text",
    [
        "learning_rat: 0.1",
        "learning_rate: fast",
        "loss_type: ppo",
        "eval_strategy: step",
        "guards: {windo: 3}",
        "datasets: [{name: a, shares: 1}]",
        "rewards: {format: high}",
        "rewards: {format: {ngram_size: 3}}",
        "rewards: {own: {type: acuracy}}",
        "rewards: {own: {type: repetition_penalty, ngram_size: 0}}",
    ],
)
def test_it_finds_a_mistake(text):
    assert not is_valid(text)
