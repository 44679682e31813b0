"""Facts about TRL and transformers that the code relies on. A failure here names what an upgrade changed."""

import inspect
import re

import pytest
import tiny_model
import transformers
import trl.trainer.utils
from datasets import Dataset
from trl import AsyncGRPOTrainer, GRPOConfig, GRPOTrainer
from trl.generation.vllm_generation import VLLMGeneration

from rewardsmith import load_signal
from rewardsmith.generation.policy import TRL_MAX_COMPLETION_LENGTH
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.recipe.batches import BatchPlan
from rewardsmith.rewards.context import TrainerState
from rewardsmith.training.asynchronous import AsyncTrainer
from rewardsmith.training.packing.micro_batches import KNOWN_COLUMNS
from rewardsmith.training.trl_overrides import PackedGRPOTrainer

PROMPTS = [[{"role": "user", "content": f"What is {number} ?"}] for number in range(7)]


@pytest.fixture
def trainer(model, tmp_path):
    def trainer(rewards, **keys):
        defaults = {
            "use_cpu": True,
            "bf16": False,
            "num_generations": 4,
            "max_completion_length": 6,
            "save_strategy": "no",
        }
        data = Dataset.from_dict({"prompt": PROMPTS, "answer": list(range(7))})
        return GRPOTrainer(str(model), rewards, GRPOConfig(str(tmp_path), **defaults | keys), data)

    return trainer


def advantages(trainer):
    trainer.model.train()
    return trainer._generate_and_score_completions([{"prompt": PROMPTS[0]}] * 4)["advantages"].tolist()


def test_none_leaves_the_baseline_only_when_there_is_one_reward(trainer):
    def one_fails(completions, **_):
        return [None, 1.0, 1.0, 1.0]

    def constant(completions, **_):
        return [1.0] * 4

    assert advantages(trainer([one_fails])) == [0, 0, 0, 0]
    assert advantages(trainer([one_fails, constant]))[0] < -1


def test_a_stock_trainer_consumes_load_signal(trainer, write, model):
    recipe = write("r.yaml", {"model_name_or_path": str(model), "rewards": {"accuracy": 1, "tag_count": 1}})
    stock = trainer(load_signal(recipe), max_steps=1, logging_steps=1)
    stock.train()
    logged = stock.state.log_history[0]
    assert logged["rewards/tag_count/mean"] > 0
    assert logged["reward"] == pytest.approx(logged["rewards/tag_count/mean"] + logged["rewards/accuracy/mean"])


@pytest.mark.parametrize(
    "keys", [{}, {"num_iterations": 2}, {"steps_per_generation": 1}, {"generation_batch_size": 12}]
)
def test_our_batch_arithmetic_is_trls(trainer, keys):
    stock = trainer(
        lambda completions, **_: [0.0] * len(completions),
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        num_train_epochs=1.5,
        **keys,
    )
    plan = BatchPlan(per_device=4, processes=1, accumulation=2, num_generations=4, **keys)
    assert plan.completions == stock.args.generation_batch_size
    assert plan.total_steps(len(PROMPTS), 1.5, -1) == stock.train().global_step


def test_our_prompt_lengths_are_trls(trainer):
    stock, decoder = trainer(lambda **_: []), ChatTokenizer(tiny_model.build_tokenizer(), {})
    for prompts in (PROMPTS, ["What is 1 + 2 ?"]):
        assert decoder.prompt_lengths(prompts) == [len(ids) for ids in stock._tokenize_prompts(prompts)[0]]
        assert list(map(decoder.prompt_ids, prompts)) == stock._tokenize_prompts(prompts)[0]


def test_the_default_completion_length():
    assert GRPOConfig.max_completion_length == TRL_MAX_COMPLETION_LENGTH


OVERRIDES = {
    "_generate": ["prompts"],
    "_generate_and_score_completions": ["inputs"],
    "_prepare_inputs": ["generation_batch"],
    "_get_per_token_logps_and_entropies": ["model", "input_ids", "attention_mask", "logits_to_keep"],
    "_save_checkpoint": ["model", "trial"],
    "_issue_warnings_after_load": ["load_result"],
    "_run_epoch": ["model", "epoch"],
}
CALLED = {"_generate_single_turn": ["prompt_ids", "images", "num_generations"]}


@pytest.mark.parametrize(("method", "parameters"), (OVERRIDES | CALLED).items())
def test_the_private_methods_that_we_use(method, parameters):
    assert list(inspect.signature(getattr(GRPOTrainer, method)).parameters)[1 : len(parameters) + 1] == parameters


def test_we_override_no_other_private_method():
    ours = [kind for kind in PackedGRPOTrainer.__mro__ + AsyncTrainer.__mro__ if "rewardsmith" in kind.__module__]
    private = {name for kind in ours for name in vars(kind) if re.match("_[a-z]", name)}
    assert private & {*dir(GRPOTrainer), *dir(AsyncGRPOTrainer)} == set(OVERRIDES)


def test_our_trainer_state_has_every_field_of_transformers():
    assert TrainerState.__dataclass_fields__.keys() == transformers.TrainerState.__dataclass_fields__.keys()


def test_the_head_that_we_replace_on_a_cpu_takes_its_arguments_in_this_order():
    assert " ".join(inspect.signature(trl.trainer.utils._ChunkedLogProbFunction.forward).parameters) == (
        "ctx hidden weight bias targets temperature chunk_size final_logit_softcapping logit_scale outputs support_ids "
        "score_ids vocab_size"
    )


def test_rebalancing_knows_every_column_that_trl_gives_a_batch_of_text():
    source = inspect.getsource(GRPOTrainer._generate_and_score_completions).partition("output = {")[2]
    assert set(re.findall(r'"(\w+)"', source)) - {"images"} == KNOWN_COLUMNS


def test_what_we_change_to_evaluate_through_vllm_is_still_there():
    """vLLM cannot run here, so this reads the source."""
    assert "self.state.global_step != self._last_loaded_step" in inspect.getsource(GRPOTrainer._generate_single_turn)
    assert "generation_kwargs.update(self.generation_kwargs)" in inspect.getsource(VLLMGeneration)
    assert callable(VLLMGeneration.sleep)
