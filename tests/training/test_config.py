from dataclasses import fields
from pathlib import Path

import pytest
from trl import GRPOConfig, ModelConfig

from rewardsmith.recipe.document import dump_document
from rewardsmith.recipe.load import load_recipe
from rewardsmith.training.trl_config.build import build_configs
from rewardsmith.training.trl_config.keys import read_trl_settings, resolved_recipe

RECIPES = sorted((Path(__file__).parents[2] / "recipes").glob("*.yaml"))
BASE = "model_name_or_path: m\noutput_dir: o\nrewards: {format: 1}\n"


def test_trls_types_decide_what_a_value_means(write):
    text = "learning_rate: 1e-6\neval_strategy: no\nbf16: no\nmodel_revision: 1234e56\n"
    text += "scale_rewards: false\nmax_steps: 1e3\n"
    text += "gradient_checkpointing_kwargs: {use_reentrant: no}\nlora_target_modules: all-linear\nreport_to: []"
    recipe = load_recipe(write("r.yaml", BASE + text), ["--use_peft"])
    args, model = build_configs(recipe, read_trl_settings(recipe))
    assert (args.learning_rate, args.eval_strategy, args.bf16, args.scale_rewards) == (1e-6, "no", False, "none")
    assert (args.gradient_checkpointing_kwargs, args.max_steps) == ({"use_reentrant": False}, 1000)
    assert (model.model_revision, model.lora_target_modules, model.use_peft) == ("1234e56", "all-linear", True)


def test_the_resolved_recipe_reads_back_the_same_and_holds_no_token(write):
    text = (
        "hub_token: secret\nrun_name: '1e5'\nchat_template_kwargs: {a: 'no', b: '1e5'}\ndatasets: [{name: a, task: no}]"
    )
    recipe = load_recipe(write("r.yaml", BASE + text), ["--rewards.format.weight", "{start: 1, end: 0, end_step: 5}"])
    resolved = resolved_recipe(recipe, read_trl_settings(recipe).given)
    again = load_recipe(write("again.yaml", dump_document(resolved)))
    assert resolved_recipe(again, read_trl_settings(again).given) == resolved
    assert "secret" not in dump_document(resolved)


def test_every_key_of_trls_passes_through_at_its_default(write):
    recipe = load_recipe(write("r.yaml", BASE))
    complete = read_trl_settings(recipe).complete
    assert set(complete) == {field.name for config in (GRPOConfig, ModelConfig) for field in fields(config)}
    spelled_out = load_recipe(write("all.yaml", dump_document(complete | {"rewards": {"format": 1}})))
    assert read_trl_settings(spelled_out).complete == complete


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.name)
def test_every_shipped_recipe_loads(path):
    recipe = load_recipe(path)
    args, _ = build_configs(recipe, read_trl_settings(recipe))
    assert args.output_dir == f"runs/{path.stem}"
    assert not args.use_vllm or "# Hardware: " in path.read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--lerning_rate 1", "unknown key 'lerning_rate'. Did you mean 'learning_rate'?"),
        ("--sytem_prompt x", "Did you mean 'system_prompt'?"),
        ("--learning_rate fast", "learning_rate: should be a valid number"),
        ("--learning_rate .nan", "finite"),
        ("--num_generations 5", "does not divide the 16 completions"),
        ("--num_generations 1", "Use 2 or more"),
        ("--per_device_train_batch_size 0", "greater than 0"),
        ("--max_steps 0", "nothing to train"),
        ("--loss_type dappo", "Did you mean 'dapo'?"),
        ("--lr_scheduler_type cosin", "cosin"),
        ("--multi_objective_aggregation normalise_then_sum", "Did you mean 'normalize_then_sum'?"),
        ("--reward_weights 1 2", "one summed signal"),
        ("--remove_unused_columns true", "would lose the row"),
        ("--use_vllm true", "pip install"),
        ("--report_to wandb", "wandb"),
        ("--lr_scheduler_type cosine_with_min_lr", "min_lr"),
        ("--lora_r 4", "use_peft"),
        ("--top_p 1.5", "probability"),
        ("--chat_template {%if", "cannot render a prompt"),
        ("--dataset_train_split train[:4]", "needs a folder or a Hub data set"),
        ("--output_dir null", "output_dir is not set"),
        ("--dataset_name gone.csv", "no such file"),
        ("--dataset_prompt_column question", "no column 'question'"),
        ("--dataset_test_size 14", "needs 4 prompts, but the training data has 2"),
        ("--rewards.sevens.function gone.py:f", "gone.py is neither beside the recipe"),
        ("--model_name_or_path ./gone/model", "cannot load a tokenizer"),
    ],
)
def test_a_bad_recipe_gets_one_message_before_the_run_starts(cli, tiny_recipe, tmp_path, words, message):
    code, out, err = cli("train", "--config", tiny_recipe(), *words.split())
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not (tmp_path / "run").exists()
