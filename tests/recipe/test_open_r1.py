import logging
import re
import subprocess
import sys

import pytest
import yaml
from run_folders import logged_steps, rollouts

from rewardsmith.errors import InputError
from rewardsmith.recipe.document import dump_document
from rewardsmith.recipe.load import load_recipe
from rewardsmith.training.trl_config.keys import read_trl_settings, resolved_recipe

BASE = "model_name_or_path: lab/model\noutput_dir: out\n"
SHORT = BASE + "reward_funcs: [code, format]\nreward_weights: [2, 0.5]\ntorch_dtype: bfloat16\nwarmup_ratio: 0.2\n"
UNCHANGED = """
model_revision: abc
attn_implementation: sdpa
trust_remote_code: true
bf16: true
do_eval: false
eval_strategy: "no"
gradient_accumulation_steps: 3
gradient_checkpointing: true
gradient_checkpointing_kwargs: {use_reentrant: false}
hub_model_id: lab/tuned
hub_strategy: end
learning_rate: 3.0e-06
log_completions: true
log_level: warning
logging_first_step: true
logging_steps: 2
logging_strategy: steps
lr_scheduler_kwargs: {min_lr_rate: 0.3}
lr_scheduler_type: cosine_with_min_lr
mask_truncated_completions: true
max_completion_length: 900
max_grad_norm: 0.5
max_steps: -1
num_completions_to_print: 2
num_generations: 6
num_train_epochs: 2
per_device_eval_batch_size: 6
per_device_train_batch_size: 2
push_to_hub: true
report_to: [wandb]
save_steps: 0.25
save_strategy: steps
save_total_limit: 3
seed: 7
temperature: 0.8
use_liger_kernel: true
use_vllm: true
vllm_gpu_memory_utilization: 0.6
"""
MATH = """
dataset_name: lab/sums
dataset_config: hard
dataset_train_split: easy
dataset_test_split: dev
dataset_prompt_column: question
system_prompt: Work it out.
chat_template: "{{ messages[-1].content }}"
max_prompt_length: 300
torch_dtype: bfloat16
warmup_ratio: 0.2
wandb_log_unique_prompts: true
wandb_entity: lab
wandb_project: 2025
wandb_run_group: first
scale_rewards: false
reward_funcs:
  [accuracy, format, tag_count, reasoning_steps, cosine, length, repetition_penalty, soft_overlong_punishment]
reward_weights: [1, 2, 3, 4, 5, 6, 7, 8e-1]
cosine_min_value_wrong: -0.8
cosine_max_value_wrong: -0.2
cosine_min_value_correct: 0.3
cosine_max_value_correct: 0.9
cosine_max_len: 700
repetition_n_grams: 5
repetition_max_penalty: -0.4
max_completion_len: 800
soft_punish_cache: 100
"""
CODE = """
reward_funcs: [code, binary_code, code_format, ioi_code, cf_code]
code_language: c
code_provider: e2b
ioi_provider: piston
parallel_code_exec_per_proc: 3
code_eval_scoring_mode: partial
beta: 0.0
loss_type: dr_grpo
"""
IGNORED = """
benchmarks: [quiz]
callbacks: [push_to_hub_revision]
hub_model_revision: v2
overwrite_hub_revision: true
push_to_hub_revision: true
code_eval_test_batch_size: -1
e2b_router_url: router
morph_router_url: router
overwrite_output_dir: true
vllm_device: auto
use_liger_loss: true
ignore_bias_buffers: true
gradient_checkpointing_use_reentrant: true
logging_dir: logs
save_safetensors: true
cosine_max_len: 50
code_provider: morph
"""
MIXTURE = """
dataset_mixture:
  datasets:
    - {id: lab/a, config: en, split: big, columns: [prompt, solution], weight: 0.25}
    - {id: b.jsonl}
  seed: 5
  test_split_size: 0.2
"""


@pytest.fixture(autouse=True)
def said(caplog, monkeypatch):
    """The messages so far. The command line replaces the package's handlers, so each test gets its own."""
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setattr(logging.getLogger("rewardsmith"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("rewardsmith"), "propagate", False)
    caplog.set_level(logging.INFO, "rewardsmith")
    return lambda level=0: [record.getMessage() for record in caplog.records if record.levelno >= level]


@pytest.fixture
def load(write):
    return lambda text, words="": load_recipe(write("r.yaml", text), words.split())


def trl(recipe):
    return read_trl_settings(recipe).given


def weights(recipe):
    return {name: term.weight_at(0) for name, term in recipe.signal.entries.items()}


def options(recipe):
    return {name: term.settings() for name, term in recipe.signal.entries.items()}


def test_a_math_recipe_keeps_its_meaning(load, said):
    recipe = load(BASE + UNCHANGED + MATH)
    assert trl(recipe) == yaml.safe_load(BASE + UNCHANGED) | {
        "dtype": "bfloat16",
        "warmup_steps": 0.2,
        "log_unique_prompts": True,
        "scale_rewards": "none",
        "beta": 0.04,
        "loss_type": "bnpo",
        "use_bias_correction_kl": False,
        "vllm_mode": "server",
        "vllm_importance_sampling_correction": False,
    }
    assert recipe.variables == {"WANDB_ENTITY": "lab", "WANDB_PROJECT": "2025", "WANDB_RUN_GROUP": "first"}
    assert recipe.tokenizer_options["chat_template"] == "{{ messages[-1].content }}"
    (source,) = recipe.settings.sources()
    assert (source.name, source.config, source.train_split, source.test_split) == ("lab/sums", "hard", "easy", "dev")
    assert (source.prompt_column, source.system_prompt) == ("question", "Work it out.")
    assert list(weights(recipe).values()) == [1, 2, 3, 4, 5, 6, 7, 0.8]
    expected = {
        "reasoning_steps": {"type": "reasoning_structure", "target_steps": 3},
        "cosine": {"min_value_wrong": -0.8, "max_value_wrong": -0.2, "min_value_correct": 0.3}
        | {"max_value_correct": 0.9, "max_len": 700},
        "repetition_penalty": {"ngram_size": 5, "max_penalty": -0.4},
        "soft_overlong_punishment": {"max_completion_len": 800, "soft_punish_cache": 100},
    }
    assert {name: {key: options(recipe)[name][key] for key in expected[name]} for name in expected} == expected
    assert said(logging.WARNING) == []
    for part in ("torch_dtype -> dtype", "beta is not set -> 0.04", "prompts are dropped", "rewards.cosine"):
        assert sum(part in line for line in said()) == 1


def test_a_code_recipe_keeps_its_meaning(load):
    recipe = load(BASE + CODE)
    expected = {
        "code": {"type": "code_execution", "scoring": "pass_rate", "sandbox": "e2b", "workers": 3, "weight": 1},
        "binary_code": {"type": "code_execution", "scoring": "all_or_nothing", "sandbox": "e2b"},
        "code_format": {"language": "c"},
        "ioi_code": {"type": "ioi", "sandbox": "piston"},
        "cf_code": {"type": "codeforces", "scoring": "partial", "sandbox": "auto", "language": "c"},
    }
    assert {name: {key: options(recipe)[name][key] for key in expected[name]} for name in options(recipe)} == expected
    assert (trl(recipe)["beta"], trl(recipe)["loss_type"], trl(recipe).get("vllm_mode")) == (0, "dr_grpo", None)


def test_unset_options_take_open_r1s_defaults_except_its_inverted_cosine(load):
    text = BASE + "reward_funcs: [cosine, soft_overlong_punishment, cf_code, code]\ndataset_test_split: test"
    cosine, overlong, codeforces, code = options(recipe := load(text)).values()
    assert (cosine["max_len"], cosine["min_value_wrong"], codeforces["scoring"]) == (1000, -1, "weighted_sum")
    assert (overlong["max_completion_len"], overlong["soft_punish_cache"], code["sandbox"]) == (16384, 4096, "auto")
    assert (recipe.model.max_completion_length, recipe.settings.dataset_test_split) == (256, None)
    assert options(load(text, "--max_completion_len 99"))["soft_overlong_punishment"]["soft_punish_cache"] == 99


def test_each_key_that_has_no_effect_gets_one_warning(load, said):
    recipe = load(SHORT + IGNORED)
    assert sorted(line.split()[1] for line in said(logging.WARNING)) == sorted(yaml.safe_load(IGNORED))
    assert (trl(recipe), options(recipe)) == (trl(load(SHORT)), options(load(SHORT)))


def test_a_recipe_that_names_no_rewards_gets_open_r1s_only_if_it_is_open_r1s(load):
    recipe = load(BASE + "wandb_project: p", "--rewards.format.weight 0.2")
    assert (weights(recipe), trl(recipe)["beta"]) == ({"accuracy": 1, "format": 0.2, "tag_count": 1}, 0.04)
    with pytest.raises(InputError, match="no rewards are named"):
        load(BASE)


def test_our_own_recipe_takes_old_keys_but_not_old_defaults(load):
    old = "torch_dtype: float16\nwarmup_ratio: 0.1\nno_cuda: true\nevaluation_strategy: no\nwandb_project: p\n"
    recipe = load(BASE + old + "vllm_guided_decoding_regex: a+\nuse_vllm: true\nrewards: {format: 1}")
    new = {"dtype": "float16", "warmup_steps": 0.1, "use_cpu": True, "eval_strategy": "no", "use_vllm": True}
    assert trl(recipe) == yaml.safe_load(BASE) | new | {"vllm_structured_outputs_regex": "a+"}
    assert (weights(recipe), recipe.variables) == ({"format": 1}, {"WANDB_PROJECT": "p"})


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--reward_weights 3 4", {"code": 3, "format": 4}),
        ("--reward_weights.1 4", {"code": 2, "format": 4}),
        ("--reward_funcs accuracy --reward_weights null", {"accuracy": 1}),
        ("--rewards.format.weight 0.2 --reward_weights 3 4", {"code": 3, "format": 0.2}),
        ("--rewards.code.weight 5 --rewards.format null --rewards.length 0.1", {"code": 5, "length": 0.1}),
        ("--rewards.code_execution.weight 5", {"code": 5, "format": 0.5}),
    ],
)
def test_overrides_take_both_spellings(load, words, expected):
    assert weights(load(SHORT, words)) == expected


def test_of_an_old_and_a_new_name_the_later_wins(load):
    assert trl(load(SHORT, "--warmup_steps 0"))["warmup_steps"] == 0
    assert trl(load(SHORT + "warmup_steps: 9"))["warmup_steps"] == 9
    assert trl(load(SHORT + "warmup_steps: 0"))["warmup_steps"] == 0.2
    assert trl(load(SHORT + "warmup_steps: 9", "--warmup_ratio 0.5"))["warmup_steps"] == 0.5


def test_a_recipe_can_extend_one_of_open_r1s(load, write):
    write("base.yaml", SHORT)
    text = "extends: base.yaml\ndtype: float32\ncode_provider: e2b\nrewards: {format: off, code: {timeout_s: 9}}"
    recipe = load(text, "--reward_weights 3 1")
    code = options(recipe)["code"]
    assert (weights(recipe), code["timeout_s"], code["sandbox"]) == ({"code": 3}, 9, "e2b")
    assert (trl(recipe)["dtype"], trl(recipe)["beta"]) == ("float32", 0.04)


def test_a_mixtures_weights_are_fractions_of_each_source(load, write, said):
    beside = write("b.jsonl", "{}")
    settings = load(SHORT + MIXTURE + "dataset_name: unused\ndataset_test_split: test").settings
    read = [(s.name, s.config, s.train_split, s.test_split, s.fraction, s.share) for s in settings.sources()]
    assert read == [("lab/a", "en", "big", None, 0.25, None), (str(beside), None, "train", None, 1, None)]
    assert (settings.dataset_seed, settings.dataset_test_size) == (5, 0.2)
    assert [line.split()[1] for line in said(logging.WARNING)] == ["dataset_name", "dataset_mixture:"]


def test_a_mixture_takes_overrides_in_both_spellings(load):
    words = "--datasets.1.task b --dataset_mixture.datasets.1.weight 0.5 --dataset_mixture.test_split_size 10"
    settings = load(SHORT + MIXTURE, words + " --dataset_seed 8").settings
    assert [(source.fraction, source.task) for source in settings.datasets] == [(0.25, None), (0.5, "b")]
    assert (settings.dataset_seed, settings.dataset_test_size) == (8, 5)
    assert [source.name for source in load(SHORT + MIXTURE, "--dataset_name c").settings.sources()] == ["c"]


def test_a_key_may_be_repeated_with_the_same_value(load):
    assert trl(load(SHORT + "do_eval: false\ndo_eval: false"))["do_eval"] is False


@pytest.mark.parametrize("text", [UNCHANGED + MATH, CODE + MIXTURE], ids=["math", "code"])
def test_the_resolved_recipe_is_in_our_own_form(load, said, text):
    recipe = load(BASE + text)
    resolved, before = resolved_recipe(recipe, trl(recipe)), said()
    again = load(dump_document(resolved))
    assert (resolved_recipe(again, trl(again)), said()) == (resolved, before)


def test_only_the_first_rank_reports_and_a_launcher_can_keep_quiet(write, said, monkeypatch):
    path = write("r.yaml", SHORT + IGNORED)
    load_recipe(path, quiet=True)
    monkeypatch.setenv("RANK", "1")
    load_recipe(path)
    assert said() == []
    monkeypatch.setenv("RANK", "0")
    load_recipe(path)
    assert len(said()) == len(set(said())) > 0


def test_translating_loads_neither_torch_nor_trl(write):
    code = "import sys; from rewardsmith.recipe.load import load_recipe as l; l(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, write("r.yaml", MATH)], text=True).split()
    assert {"torch", "trl"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (SHORT + "rewards: {format: 1}", "", "rewards and reward_funcs are both set"),
        ("rewards: {format: 1}", "--reward_funcs code", "rewards and reward_funcs are both set"),
        (SHORT, "--reward_weights 1", "reward_weights has length 1, but reward_funcs has length 2 (code, format)"),
        (SHORT, "--reward_weights 1 heavy", "reward_weights.1: should be a valid number"),
        (SHORT, "--reward_funcs code formt", "Open R1 has no reward 'formt'. Did you mean 'format'?"),
        (SHORT, "--reward_funcs code code", "names code twice"),
        (SHORT, "--reward_funcs []", "reward_funcs: List should have at least 1 item"),
        (SHORT, "--reward_func code", "Did you mean 'reward_funcs'?"),
        (SHORT, "--cosine_max_len long", "cosine_max_len: should be a valid integer"),
        (SHORT, "--code_provider cloud", "code_provider: should be 'e2b', 'local' or 'morph'"),
        (SHORT, "--warmup_ratio 1.0", "warmup_ratio is 1.0"),
        (SHORT + "seed: 1\nseed: 2", "", "duplicate key 'seed'"),
        ("rewards: {format: 1}\nseed: 1\nseed: 1", "", "duplicate key 'seed'"),
        (MIXTURE, "--dataset_mixture.datasets.0.weight 3", "dataset_mixture.datasets.0.weight: should be less than"),
        (MIXTURE, "--datasets.2.task c", "dataset_mixture has 2 data sets"),
    ],
)
def test_a_conflict_gets_one_message_that_names_the_file(load, said, text, words, message):
    with pytest.raises(InputError, match=f"r.yaml.*{re.escape(message)}"):
        load(text, words)
    assert said() == []


def test_an_open_r1_recipe_trains_and_resumes(cli, tiny_recipe, write, tmp_path):
    keys = yaml.safe_load(tiny_recipe(max_steps=2, torch_dtype="float32", warmup_ratio=0.5).read_text())
    for ours in ("rewards", "dataset_name", "dataset_test_size"):
        del keys[ours]
    keys |= {"reward_funcs": ["accuracy", "cosine"], "reward_weights": [1, 0.5], "benchmarks": ["quiz"]}
    keys |= {"dataset_mixture": {"datasets": [{"id": "sums.jsonl", "weight": 0.75}], "test_split_size": 0.25}}
    path, run = write("theirs.yaml", keys), tmp_path / "run"

    code, _, err = cli("train", "--config", path)
    assert (code, "9 rows to train on, and 3 held out" in err) == (0, True), err
    code, _, err = cli("train", "--config", path, "--max_steps", 3)
    assert (code, logged_steps(run)) == (0, [1, 2, 3]), err
    assert [err.count(part) for part in ("Resuming from", "torch_dtype", "beta is not", "benchmarks")] == [1] * 4
    for rollout in rollouts(run):
        assert rollout["reward"] == pytest.approx(rollout["parts"]["accuracy"] + 0.5 * rollout["parts"]["cosine"])
    stored = yaml.safe_load((run / "recipe.yaml").read_text())
    assert (stored["beta"], stored["rewards"]["cosine"]["weight"], stored["datasets"][0]["fraction"]) == (
        0.04,
        0.5,
        0.75,
    )
    assert {"reward_funcs", "reward_weights", "dataset_mixture", "torch_dtype", "benchmarks"}.isdisjoint(stored)
