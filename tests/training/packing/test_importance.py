"""The metrics of vLLM's importance weights, with log-probabilities that stand for an engine which disagrees."""

import pytest
from fixed_rollouts import save_model, train
from trl import GRPOTrainer

from rewardsmith.training.trl_overrides import PackedGRPOTrainer


def one_group_differs(completion_ids, **_):
    return [float(place == 0) for place in range(len(completion_ids))]


def no_group_differs(completion_ids, **_):
    return [0.0] * len(completion_ids)


def logged(kind, model, folder, **keys):
    trainer, _ = train(kind, model, folder, as_if_vllm=True, max_steps=1, **keys)
    return {name: value for name, value in trainer.state.log_history[0].items() if name.startswith("sampling/")}


@pytest.mark.parametrize("mode", ["token_truncate", "token_mask", "sequence_truncate", "sequence_mask"])
def test_they_are_trls_when_every_row_is_computed(tmp_path, mode):
    def never_flat(completion_ids, **_):
        return [place**2 for place in range(len(completion_ids))]

    keys = {"vllm_importance_sampling_mode": mode, "vllm_importance_sampling_clip_max": 1.1, "reward_funcs": never_flat}
    keys |= {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1}
    model = save_model(tmp_path / "model", "llama")
    stock = logged(GRPOTrainer, model, tmp_path, **keys)
    assert len(stock) >= 9
    assert logged(PackedGRPOTrainer, model, tmp_path, **keys) == pytest.approx(stock, abs=1e-4)


@pytest.mark.parametrize("mode", ["token_mask", "sequence_mask"])
def test_filler_rows_are_left_out(tmp_path, mode):
    """Only a ratio of 1 survives, which no completion has and every filler row would."""
    keys = {"vllm_importance_sampling_clip_min": 0.999999, "vllm_importance_sampling_clip_max": 1.000001}
    keys |= {"vllm_importance_sampling_mode": mode, "reward_funcs": one_group_differs}
    ours = logged(PackedGRPOTrainer, save_model(tmp_path / "model", "llama"), tmp_path, **keys)
    assert ours["sampling/importance_sampling_ratio/mean"] == 0
    assert ours["sampling/frac_modified_importance_sampling_ratio"] == 1


def test_an_empty_micro_batch_is_left_out(tmp_path):
    keys = {"vllm_importance_sampling_mode": "token_truncate", "reward_funcs": no_group_differs}
    ours = logged(PackedGRPOTrainer, save_model(tmp_path / "model", "llama"), tmp_path, **keys)
    assert ours["sampling/importance_sampling_ratio/mean"] is None
