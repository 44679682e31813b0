"""The attention that a GPU gets. FlashAttention cannot run here, so a reference with its rules takes its place.

All the rest is real: the trainer, our indices, and transformers' code that calls the kernel which a recipe names.
"""

import inspect
from itertools import pairwise

import pytest
import torch
from fixed_rollouts import build, compare, save_model
from torch.nn.attention import varlen
from transformers import modeling_flash_attention_utils as flash
from transformers.integrations.flash_attention import flash_attention_forward

from rewardsmith.generation.local.support import ARCHITECTURES
from rewardsmith.training.packing import plan, support
from rewardsmith.training.packing.forward import Rows, score_completions
from rewardsmith.training.packing.varlen import Kernel, VarlenAttention
from rewardsmith.training.trl_overrides import PackedGRPOTrainer

TOLERANCE = 1e-5
REAL_SIGNATURE = inspect.signature(varlen.varlen_attn)


def reference(query, key, value, query_starts, key_starts, most_queries, most_keys, scale, left, from_the_end=True):
    """A query sees the key at its own distance from the end, and the `left` keys before it, or all if that is -1."""
    assert query.dtype == key.dtype == value.dtype
    assert query_starts.dtype == key_starts.dtype == torch.int32
    assert (query_starts[-1], key_starts[-1]) == (len(query), len(key))
    assert (query_starts.diff().max(), key_starts.diff().max()) == (most_queries, most_keys)
    assert query_starts.diff().min() > 0 and most_queries > 1
    key, value = (tensor.repeat_interleave(query.size(1) // key.size(1), dim=1) for tensor in (key, value))
    outputs = []
    for (first, end), (first_key, key_end) in zip(pairwise(query_starts), pairwise(key_starts), strict=True):
        own_key = torch.arange(end - first) + from_the_end * ((key_end - first_key) - (end - first))
        distance = own_key[:, None] - torch.arange(key_end - first_key)
        is_hidden = (distance < 0) | ((distance > left) & (left >= 0))
        scores = torch.einsum("qhc,khc->hqk", query[first:end], key[first_key:key_end]) * scale
        weights = scores.masked_fill(is_hidden, -torch.inf).softmax(dim=2)
        outputs.append(torch.einsum("hqk,khc->qhc", weights, value[first_key:key_end]))
    return torch.cat(outputs)


def torch_2_13(*arguments, scale=None, window_size=(-1, -1), enable_gqa=False):
    REAL_SIGNATURE.bind(*arguments, scale=scale, window_size=window_size)
    query, key = arguments[:2]
    assert window_size[1] == 0 and (enable_gqa or query.size(1) == key.size(1))
    return reference(*arguments, scale, window_size[0])


def torch_2_11(*arguments, scale=None, window_size=(-1, -1)):
    return torch_2_13(*arguments, scale=scale, window_size=window_size)


def flash_attn_varlen_func(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, softmax_scale, causal, window_size=(-1, -1)
):
    assert causal
    return reference(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, softmax_scale, window_size[0])


@pytest.fixture
def as_if_on_a_gpu(monkeypatch):
    """Give the trainer this function as PyTorch's kernel. Return a list that gets the layer of each call."""

    def as_if_on_a_gpu(function, dtype=torch.float32, implementation="sdpa"):
        calls = []

        def kernel_for(args, model):
            model.config._attn_implementation = implementation
            return Kernel(model.config, dtype, args.device)

        class Counting(VarlenAttention):
            def __call__(self, layer, *others, **options):
                calls.append(layer)
                return super().__call__(layer, *others, **options)

        monkeypatch.setattr(varlen, "varlen_attn", function)
        monkeypatch.setattr(plan, "_kernel_for", kernel_for)
        monkeypatch.setattr(support, "_KERNEL_DTYPES", (dtype,))
        monkeypatch.setattr("rewardsmith.training.packing.forward.VarlenAttention", Counting)
        return calls

    return as_if_on_a_gpu


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_gradients_equal_trls_with_one_call_a_layer(tmp_path, as_if_on_a_gpu, architecture):
    calls = as_if_on_a_gpu(torch_2_13)
    trainer, error = compare(save_model(tmp_path, architecture), tmp_path)
    assert (trainer.plan.packs, error < TOLERANCE) == (True, True), error
    assert calls and calls == [0, 1] * (len(calls) // 2)


@pytest.mark.parametrize("keys", [{"env_mask": True}, {"lora": True, "beta": 0.5, "gradient_checkpointing": True}])
def test_they_do_with_the_kernel_of_torch_2_11(tmp_path, as_if_on_a_gpu, keys):
    calls = as_if_on_a_gpu(torch_2_11)
    assert compare(save_model(tmp_path, "gemma3_text"), tmp_path, **keys)[1] < TOLERANCE
    assert calls


def test_they_agree_in_bf16_as_far_as_its_rounding_allows(tmp_path, as_if_on_a_gpu):
    calls = as_if_on_a_gpu(torch_2_13, torch.bfloat16)
    assert compare(save_model(tmp_path, "qwen2", initializer_range=0.05), tmp_path, bf16=True)[1] < 0.02
    assert calls


@pytest.mark.parametrize("implementation", ["flash_attention_2", "flash_attention_3"])
def test_the_kernel_that_the_recipe_names_is_the_one_that_runs(tmp_path, monkeypatch, as_if_on_a_gpu, implementation):
    loaded = []

    def load(name, *_, **__):
        loaded.append(name)
        return None, flash_attn_varlen_func, None, None, None

    for name in ("_loaded_implementation", "_flash_fn", "_flash_varlen_fn", "_process_flash_kwargs_fn"):
        monkeypatch.setattr(flash, name, None)
    monkeypatch.setattr(flash, "_lazy_imports", load)
    # transformers would round fp32 to the dtype of a layer's weights.
    monkeypatch.setitem(flash_attention_forward.__globals__, "get_target_dtype", lambda *_: None)
    calls = as_if_on_a_gpu(None, implementation=implementation)
    assert compare(save_model(tmp_path, "gemma3_text"), tmp_path)[1] < TOLERANCE
    assert (loaded, bool(calls)) == ([implementation], True)


def from_the_start(*arguments, scale, window_size):
    return reference(*arguments, scale, window_size[0], from_the_end=False)


def with_a_wider_window(*arguments, scale, window_size):
    return reference(*arguments, scale, window_size[0] + (window_size[0] > 0))


def with_a_wrong_gradient(query, key, *others, **options):
    return torch_2_11(query, 2 * key - key.detach(), *others, **options)


@pytest.mark.parametrize(
    ("function", "changes", "why"),
    [
        (varlen.varlen_attn, {}, "kernel does not run here (Could not run 'aten::_flash_attention_forward'"),
        (from_the_start, {}, "does not agree with plain attention"),
        (with_a_wider_window, {}, "does not agree with plain attention"),
        (with_a_wrong_gradient, {}, "does not agree with plain attention"),
        (torch_2_13, {"attention_dropout": 1e-12}, "the model has attention dropout"),
    ],
)
def test_a_kernel_that_does_not_surely_apply_is_not_used(tmp_path, as_if_on_a_gpu, said, function, changes, why):
    calls = as_if_on_a_gpu(function)
    trainer, error = compare(save_model(tmp_path, "mistral", **changes), tmp_path)
    assert (trainer.plan.packs, trainer.plan.skips, calls, error < TOLERANCE) == (False, True, [], True), error
    assert [line.startswith("Rows are not packed") and why in line for line in said()] == [True]


@pytest.mark.parametrize(
    ("dtype", "implementation", "why"),
    [
        (torch.float32, "sdpa", "the variable-length attention kernel needs bf16 or fp16"),
        (torch.bfloat16, "flex_attention", "attn_implementation is flex_attention"),
        (torch.bfloat16, "kernels-community/flash-attn3", None),
        (torch.float16, "sdpa", None),
    ],
)
def test_only_half_precision_and_flash_attention_qualify(tmp_path, dtype, implementation, why):
    trainer = build(PackedGRPOTrainer, save_model(tmp_path, "llama"), tmp_path)
    trainer.model.config._attn_implementation = implementation
    kernel = Kernel(trainer.model.config, dtype, trainer.args.device)
    assert support.why_not_packed(trainer.args, trainer.model, kernel) == why


@pytest.mark.parametrize(
    ("architecture", "prompt", "lengths", "is_packed"),
    [
        ("llama", 4, [20], False),
        ("llama", 4, [20, 20], False),
        ("llama", 4, [20, 19], True),
        ("llama", 40, [5, 5, 5], True),
        ("mistral", 4, [20], True),
        ("llama", 1, [1, 1], False),
    ],
)
def test_rows_that_need_no_mask_keep_sdpas_own_kernel_unless_they_share_much(
    tmp_path, as_if_on_a_gpu, architecture, prompt, lengths, is_packed
):
    calls = as_if_on_a_gpu(torch_2_13)
    trainer = build(PackedGRPOTrainer, save_model(tmp_path, architecture), tmp_path)
    mask = torch.arange(prompt + max(lengths)) < prompt + torch.tensor(lengths)[:, None]
    rows = Rows(mask * 5, mask.long(), mask[:, prompt:])
    score_completions(trainer.model, trainer.model, rows, trainer.plan, with_auxiliary_loss=False)
    assert bool(calls) == is_packed
