"""Generate in low precision, while the trained weights keep theirs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

_USUAL_ROWS = 32


@contextmanager
def in_bfloat16(model: nn.Module) -> Iterator[None]:
    """Within the block, the model computes with rounded copies of its fp32 weights.

    The trained weights are set aside untouched. Changing the dtype of their `data` would drop the hooks through which
    DDP averages their gradients.
    """
    with ExitStack() as undo:
        _round_weights(model, undo)
        _pack_linear_layers(model, undo)
        yield


def _round_weights(model: nn.Module, undo: ExitStack) -> None:
    rounded = {}
    for weight in model.parameters():
        if type(weight) is nn.Parameter and weight.dtype == torch.float32:  # Not a quantized weight's storage.
            rounded[weight] = nn.Parameter(weight.detach().bfloat16(), requires_grad=False)
    for layer in model.modules():
        originals = dict(layer._parameters)
        undo.callback(layer._parameters.update, originals)
        for name, original in originals.items():
            if original in rounded:
                layer._parameters[name] = rounded[original]


def _pack_linear_layers(model: nn.Module, undo: ExitStack) -> None:
    """On a CPU, oneDNN would rearrange the weights for every token, which takes as long as the product itself."""
    for layer in model.modules():
        if type(layer) is nn.Linear and "forward" not in vars(layer) and _can_be_packed(layer.weight):
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data, _USUAL_ROWS)
            vars(layer)["forward"] = partial(_linear, packed, layer.bias)
            undo.callback(delattr, layer, "forward")


def _can_be_packed(weight: Tensor) -> bool:
    is_on_onednn = weight.is_cpu and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return bool(is_on_onednn and weight.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _linear(packed: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")
    return outputs
