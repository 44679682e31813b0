import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from rewardsmith.generation.local.attention import attend_causally


@pytest.mark.parametrize("length", [20, 128, 600])
def test_bf16_attention_is_exact_under_biases_as_large_as_qwen2s(length):
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, heads, length, 64) for heads in (6, 2, 2))
    query[..., -2:] += 60
    key[..., -2:] += 170
    rounded = [tensor.bfloat16() for tensor in (query, key, value)]
    exact = scaled_dot_product_attention(*(tensor.double() for tensor in rounded), is_causal=True, enable_gqa=True)
    with torch.autocast("cpu", torch.bfloat16):
        output = attend_causally(*rounded, None)
    assert (output - exact).norm() < 0.01 * exact.norm()
