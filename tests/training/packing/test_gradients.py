import pytest
import torch
from fixed_rollouts import build, compare, reward, save_model, train

from rewardsmith.generation.local.support import ARCHITECTURES
from rewardsmith.training.trl_overrides import PackedGRPOTrainer


def never_flat(completion_ids, **_):
    return [sum(ids) / 100 for ids in completion_ids]


TOLERANCE = 1e-5
LOSSES = ["dapo", "grpo", "dr_grpo", "bnpo"]
SETTINGS = {
    "accumulation": {},
    "one micro-batch": {"per_device_train_batch_size": 16, "gradient_accumulation_steps": 1},
    "micro-batches of one": {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 12},
    "no flat group": {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 8, "reward_funcs": never_flat},
    "lora": {"lora": True},
    "checkpointing": {"gradient_checkpointing": True},
    "beta": {"beta": 0.5, "max_steps": 3},
    "lora, beta and checkpointing": {"lora": True, "beta": 0.5, "gradient_checkpointing": True},
    "off-policy": {"steps_per_generation": 4, "num_iterations": 2, "max_steps": 4},
    "masked": {"mask_truncated_completions": True},
    "env_mask": {"env_mask": True},
}
OTHERS = {
    **{loss: {"loss_type": loss} for loss in ("cispo", "sapo", "luspo", "vespo")},
    "gspo": {"importance_sampling_level": "sequence", "loss_type": "grpo", "num_iterations": 2},
    "misaligned": {"steps_per_generation": 2, "gradient_accumulation_steps": 3, "max_steps": 5},
    "entropy bonus": {"entropy_coef": 0.3},
    "entropy mask": {"top_entropy_quantile": 0.5},
    "reentrant": {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": True}},
    "env_mask, off-policy": {"env_mask": True, "beta": 0.5, "num_iterations": 2, "mask_truncated_completions": True},
    "batch scaling": {"scale_rewards": "batch"},
    "gdpo": {"multi_objective_aggregation": "normalize_then_sum", "reward_funcs": [reward, reward]},
    "vllm's log-probabilities": {"as_if_vllm": True, "vllm_importance_sampling_mode": "token_truncate"},
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return lambda architecture, **changes: save_model(tmp_path_factory.mktemp(architecture), architecture, **changes)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "mistral"])
def test_gradients_equal_trls(saved, tmp_path, architecture, loss, setting):
    trainer, error = compare(saved(architecture), tmp_path, loss_type=loss, **SETTINGS[setting])
    assert (trainer.plan.packs, error < TOLERANCE) == (True, True), error


@pytest.mark.parametrize("setting", OTHERS)
def test_they_do_under_trls_other_options(saved, tmp_path, setting):
    trainer, error = compare(saved("llama"), tmp_path, **OTHERS[setting])
    assert (trainer.plan.packs, error < TOLERANCE) == (True, True), error


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_they_do_on_every_architecture_that_gets_the_savings(saved, tmp_path, architecture):
    trainer, error = compare(saved(architecture), tmp_path)
    assert (trainer.plan.skips, error < TOLERANCE) == (True, True), error


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_they_do_by_the_attention_that_long_completions_get(saved, tmp_path, monkeypatch, architecture):
    monkeypatch.setattr("rewardsmith.generation.local.attention._SHORT", 0)
    monkeypatch.setattr("rewardsmith.generation.local.attention._BLOCK", 3)
    monkeypatch.setattr("rewardsmith.training.packing.head._TOKENS_AT_ONCE", 7)
    monkeypatch.setattr("rewardsmith.training.packing.head._LOGITS_AT_ONCE", 90)
    assert compare(saved(architecture), tmp_path)[1] < TOLERANCE


def test_they_agree_in_bf16_as_far_as_its_rounding_allows(saved, tmp_path):
    assert compare(saved("llama", initializer_range=0.05), tmp_path, bf16=True)[1] < 0.02


def test_the_model_is_shown_each_live_token_once_and_no_other(saved, tmp_path):
    rows = {"prompt_ids": torch.tensor([[0, 5, 6, 7], [8, 9, 8, 9], [0, 5, 6, 7], [0, 5, 6, 7]])}
    rows |= {"completion_ids": torch.tensor([[11, 1, 0], [12, 13, 1], [14, 15, 1], [16, 1, 0]])}
    batch = rows | {key.replace("ids", "mask"): (ids > 0).long() for key, ids in rows.items()}
    batch |= {"advantages": torch.tensor([1.0, 0, -1, 0]), "num_items_in_batch": torch.tensor(10)}
    trainer, seen = build(PackedGRPOTrainer, saved("llama"), tmp_path, max_steps=1), []
    trainer._generate_and_score_completions = lambda _: {
        k: v.repeat(3, *[1] * (v.dim() - 1)) if v.dim() else v for k, v in batch.items()
    }
    trainer.model.get_input_embeddings().register_forward_hook(lambda _, ids, out: seen.extend(ids[0].tolist()))
    trainer.train()
    assert [sorted(tokens) for tokens in seen] == [sorted([5, 6, *[7, 11, 7, 14, 15] * 3])]
    assert trainer.state.log_history[0]["computed_rows"] == 0.5


def test_a_column_that_would_not_move_with_its_rows_is_refused(saved, tmp_path):
    trainer = build(PackedGRPOTrainer, saved("llama"), tmp_path)
    generate = trainer._generate_and_score_completions

    def with_a_new_column(inputs):
        batch = generate(inputs)
        return batch | {"token_weights": torch.ones_like(batch["completion_ids"])}

    trainer._generate_and_score_completions = with_a_new_column
    with pytest.raises(NotImplementedError, match="token_weights"):
        trainer.train()


def test_a_step_with_no_advantage_still_gives_the_optimizer_its_zeros(saved, tmp_path):
    trainer, steps = train(
        PackedGRPOTrainer, saved("llama"), tmp_path, reward_funcs=lambda prompts, **_: [1] * len(prompts)
    )
    assert ([float(step.abs().sum()) for step in steps], trainer.state.log_history[0]["entropy"]) == ([0, 0], None)


@pytest.mark.parametrize(
    ("architecture", "changes", "keys", "parts"),
    [
        ("llama", {}, {"beta": 0.1}, ["no advantage are computed too, because with beta above 0"]),
        ("llama", {}, {"entropy_coef": 0.1}, ["because the entropy terms"]),
        ("llama", {}, {"generation_kwargs": {"guidance_scale": 2.0}}, ["the generation option guidance_scale"]),
        ("mixtral", {"router_aux_loss_coef": 0.1}, {}, ["Set router_aux_loss_coef: 0"]),
        ("mixtral", {"router_aux_loss_coef": 0.1, "output_router_logits": True}, {"router_aux_loss_coef": 0.0}, []),
        ("gemma2", {}, {}, ["Rows are not packed", "Generation is TRL's own, because the architecture gemma2"]),
        ("llama", {}, {}, []),
    ],
)
def test_where_a_saving_does_not_hold_one_line_says_why(saved, tmp_path, said, architecture, changes, keys, parts):
    assert compare(saved(architecture, **changes), tmp_path, **keys)[1] < TOLERANCE
    assert [part in line for part, line in zip(parts, said(), strict=True)] == [True] * len(parts)
