"""Models that are not packed still skip the rows with no advantage, and get stock TRL's gradients."""

from itertools import chain

import pytest
import torch
from fixed_rollouts import build, compare, save_model, train
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModelForImageTextToText, LlamaForCausalLM, MixtralForCausalLM

from rewardsmith.training.packing.balancing import owners_by_width
from rewardsmith.training.packing.padding import IGNORE_LEFT_PADDING, Trim
from rewardsmith.training.trl_overrides import PackedGRPOTrainer

TOLERANCE = 1e-5
EAGER = {"model_init_kwargs": {"attn_implementation": "eager"}}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "rope_theta": 100.0}
DYNAMIC_ROPE = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
# For each kind of model: its architecture, changes to its config, the trainer's keys, and the padding that can go.
MODELS = {
    "gemma2": ("gemma2", {}, {}, Trim.BOTH_SIDES),
    "hybrid": ("lfm2", {}, {}, Trim.BOTH_SIDES),
    "eager": ("mistral", {}, EAGER, Trim.BOTH_SIDES),
    "absolute positions": ("gpt2", {}, {}, Trim.RIGHT),
    "auxiliary loss": ("qwen3_moe", {"router_aux_loss_coef": 0.5}, {}, Trim.NOTHING),
}
ODD_MODELS = {
    "hybrid with a bias": ("lfm2", {"conv_bias": True}, {}, Trim.RIGHT),
    "positions from the mask": ("opt", {"ffn_dim": 32, "word_embed_proj_dim": 32, "dropout": 0.0}, {}, Trim.RIGHT),
    "state space": ("mamba", {"state_size": 4}, {}, Trim.RIGHT),
    "hybrid with an auxiliary loss": ("qwen3_next", {"router_aux_loss_coef": 0.5}, {}, Trim.NOTHING),
    "auxiliary loss switched off": (
        "gpt_oss",
        {"router_aux_loss_coef": 0.5, "output_router_logits": True},
        {"router_aux_loss_coef": 0.0},
        Trim.BOTH_SIDES,
    ),
    "hidden window": ("qwen2_moe", {"use_sliding_window": True, "sliding_window": 4}, {}, Trim.BOTH_SIDES),
    "longrope": ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": 18}, {}, Trim.NOTHING),
    "dynamic rope": ("llama", {"rope_parameters": DYNAMIC_ROPE, "max_position_embeddings": 12}, {}, Trim.NOTHING),
    "pad_to_multiple_of": ("gemma2", {}, {"pad_to_multiple_of": 8}, Trim.NOTHING),
}
LOSSES = ["dapo", "grpo", "dr_grpo", "bnpo", "cispo", "sapo", "luspo", "vespo"]
SETTINGS = {
    **{loss: {"loss_type": loss, "env_mask": True} for loss in LOSSES},
    "micro-batches of one": {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 12},
    "off-policy": {"steps_per_generation": 4, "num_iterations": 2, "max_steps": 4, "loss_type": "bnpo"},
    "masked": {"mask_truncated_completions": True, "gradient_checkpointing": True},
    "vllm": {"as_if_vllm": True, "vllm_importance_sampling_mode": "token_truncate"},
    "lora and beta": {"lora": True, "beta": 0.5},
    "entropy bonus": {"entropy_coef": 0.3},
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("kind", MODELS)
def test_gradients_equal_trls(tmp_path, kind, setting):
    architecture, changes, keys, trim = MODELS[kind]
    trainer, error = compare(save_model(tmp_path, architecture, **changes), tmp_path, **keys | SETTINGS[setting])
    assert (trainer.plan.packs, trainer.plan.trim, error < TOLERANCE) == (False, trim, True), error


@pytest.mark.parametrize("kind", ODD_MODELS)
def test_they_do_where_padding_or_the_width_matters(tmp_path, kind):
    architecture, changes, keys, trim = ODD_MODELS[kind]
    keys = keys | {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 6}
    trainer, error = compare(save_model(tmp_path, architecture, **changes), tmp_path, **keys)
    assert (trainer.plan.skips, trainer.plan.trim, error < TOLERANCE) == (True, trim, True), error


@pytest.mark.parametrize("architecture", IGNORE_LEFT_PADDING)
def test_they_do_on_every_architecture_that_loses_its_left_padding(tmp_path, monkeypatch, architecture):
    monkeypatch.setattr("rewardsmith.training.packing.support.why_not_packed", lambda *_: "the test says so")
    trainer, error = compare(save_model(tmp_path, architecture), tmp_path)
    assert (trainer.plan.trim, error < TOLERANCE) == (Trim.BOTH_SIDES, True), error
    assert trainer.state.log_history[0]["computed_rows"] < 1


def test_they_do_on_a_model_that_also_has_a_vision_tower(tmp_path):
    """Qwen3.5 is published in this form."""
    text = AutoConfig.from_pretrained(save_model(tmp_path, "qwen3_5_text")).to_dict()
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    config = AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision)
    AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    trainer, error = compare(str(tmp_path), tmp_path)
    assert (hasattr(trainer.model.model, "visual"), trainer.plan.trim) == (True, Trim.BOTH_SIDES)
    assert error < TOLERANCE


def test_a_model_that_counts_its_left_padding_would_get_other_gradients_without_it(tmp_path, monkeypatch):
    monkeypatch.setattr("rewardsmith.training.packing.padding.IGNORE_LEFT_PADDING", ["gpt2"])
    assert compare(save_model(tmp_path, "gpt2"), tmp_path)[1] > 0.1


def shown(folder, architecture, **changes):
    """Train on one batch, half of it idle. Return the rows that the model's layers saw, and the tokens of its head."""
    prompts = [[0, 5, 6], [8, 9, 8], [0, 5, 6], [0, 5, 6]]
    completions = [[11, 1, 0, 0], [12, 13, 14, 1], [14, 15, 1, 0], [16, 1, 0, 0]]
    batch = {"prompt_ids": torch.tensor(prompts), "completion_ids": torch.tensor(completions)}
    batch |= {key.replace("ids", "mask"): (ids > 0).long() for key, ids in batch.items()}
    batch |= {"advantages": torch.tensor([1.0, 0, -1, 0]), "num_items_in_batch": torch.tensor(11)}
    sizes = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 1, "max_steps": 1}
    trainer = build(PackedGRPOTrainer, save_model(folder, architecture, **changes), folder, **sizes)
    trainer._generate_and_score_completions = lambda _: batch
    rows, scored = [], []
    trainer.model.get_input_embeddings().register_forward_hook(lambda _, ids, out: rows.extend(ids[0].tolist()))
    trainer.model.register_forward_hook(lambda _, ids, out: scored.append(out.log_probs.numel()))
    trainer.train()
    return sorted(rows), sum(scored)


def test_only_the_live_rows_run_trimmed_to_their_width(tmp_path):
    assert shown(tmp_path, "lfm2") == ([[5, 6, 11, 1, 0], [5, 6, 14, 15, 1]], 5)
    assert shown(tmp_path, "gpt2") == ([[0, 5, 6, 11, 1, 0], [0, 5, 6, 14, 15, 1]], 5)


def test_under_an_auxiliary_loss_the_layers_see_every_row_and_the_head_only_the_live_ones(tmp_path):
    rows, scored = shown(tmp_path, "mixtral", router_aux_loss_coef=0.1)
    assert (len(rows), scored) == (4, 5)


def flat(prompts, **_):
    return [1] * len(prompts)


def test_a_step_with_no_advantage_still_trains_the_router(tmp_path):
    model = save_model(tmp_path, "mixtral", router_aux_loss_coef=0.1)
    assert compare(model, tmp_path, reward_funcs=flat)[1] < TOLERANCE


@pytest.mark.parametrize("architecture", ["gemma2", "qwen3_next", "gpt2"])
def test_a_step_with_no_advantage_still_gives_the_optimizer_its_zeros(tmp_path, architecture):
    _, steps = train(PackedGRPOTrainer, save_model(tmp_path, architecture), tmp_path, reward_funcs=flat)
    assert [float(step.abs().sum()) for step in steps] == [0, 0]


def test_a_model_with_code_of_its_own_keeps_its_shapes_and_with_experts_its_rows(tmp_path):
    def plan(parent, architecture):
        own_class = type("Own", (parent,), {"__module__": __name__})
        return build(PackedGRPOTrainer, own_class.from_pretrained(save_model(tmp_path, architecture)), tmp_path).plan

    dense = plan(LlamaForCausalLM, "llama")
    assert (dense.skips, dense.trim, plan(MixtralForCausalLM, "mixtral")) == (True, Trim.NOTHING, None)


@given(st.lists(st.lists(st.integers(1, 50), max_size=6), min_size=2, max_size=4), st.integers(1, 3))
def test_the_micro_batches_that_run_together_are_never_wider_than_before_the_exchange(held, size):
    def widest(shares):
        """For each micro-batch, from the widest, the width that the slowest rank has."""
        ordered = [sorted(share, reverse=True) + [0] * 6 for share in shares]
        return [max(share[start] for share in ordered) for start in range(0, 6, size)]

    widths = list(chain(*held))
    owners = owners_by_width(widths, [rank for rank, share in enumerate(held) for _ in share], len(held), size)
    shares = [[width for width, to in zip(widths, owners, strict=True) if to == rank] for rank in range(len(held))]
    assert all(after <= before for after, before in zip(widest(shares), widest(held), strict=True))
    assert max(map(len, shares)) == -(-len(widths) // len(held))
