"""Generate in low precision, while the trained weights keep theirs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

_USUAL_ROWS = 32


@contextmanager
def in_bfloat16(model: nn.Module) -> Iterator[None]:
    """Within it, the model computes with rounded copies of its fp32 weights."""
    with ExitStack() as undo:
        for weight in model.parameters():
            if type(weight) is nn.Parameter and weight.dtype == torch.float32:  # Not a quantized weight's storage.
                undo.callback(setattr, weight, "data", weight.data)
                weight.data = weight.data.bfloat16()
        for layer in model.modules():
            if type(layer) is nn.Linear and "forward" not in vars(layer) and _can_be_packed(layer.weight):
                # oneDNN would rearrange the weights for every token, which takes as long as the product itself.
                packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data, _USUAL_ROWS)
                vars(layer)["forward"] = partial(_linear, packed, layer.bias)
                undo.callback(delattr, layer, "forward")
        yield


def _can_be_packed(weight: Tensor) -> bool:
    is_on_onednn = weight.is_cpu and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return bool(is_on_onednn and weight.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _linear(packed: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")
    return outputs
