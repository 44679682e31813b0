"""Measure a model from its config alone, by building it on the meta device, where a weight takes no memory."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from peft import get_peft_model
from peft.tuners.lora import LoraLayer
from torch import nn
from transformers import AutoModelForCausalLM
from transformers.pytorch_utils import Conv1D
from trl import ModelConfig, get_peft_config

from rewardsmith.preflight.memory.shape import Adapter, ModelShape

_LORA_KEYS = ("lora_r", "lora_target_modules", "lora_target_parameters", "lora_modules_to_save", "use_dora")


def empty_model(config: Any, trust_remote_code: bool) -> Any:
    """Build the class that TRL would load, which for a model with a `text_config` has its other towers too."""
    config = copy.deepcopy(config)
    names = config.architectures or [""]
    architecture = getattr(transformers, names[0], None)
    with torch.device("meta"):
        if architecture:
            return architecture(config)
        return AutoModelForCausalLM.from_config(config, trust_remote_code=trust_remote_code)


def measure_shape(model: Any, keys: Mapping[str, Any]) -> ModelShape:
    """Measure an empty model, which gets an adapter on the way. `keys` holds every TRL key."""
    config = model.config.get_text_config()
    head = model.get_output_embeddings()
    embeddings = model.get_input_embeddings()
    hidden = config.hidden_size
    heads = config.num_attention_heads
    layers = _decoder_layers(model, config.num_hidden_layers)
    layer = max(layers, key=_count)
    matrices = _matrices(layer)
    norms = [name for name, module in layer.named_modules() if "Norm" in type(module).__name__]
    mlp_inputs = [inputs for name, (inputs, outputs) in matrices.items() if outputs == hidden and not _attends(name)]
    # The experts of a layer are stacked in weights of three dimensions, and each expert has three matrices.
    active_experts = getattr(config, "num_experts_per_tok", None) or 0
    stacks = [weight for name, weight in layer.named_parameters() if weight.dim() == 3 and "expert" in name]
    linear_parameters = sum(inputs * outputs for inputs, outputs in _matrices(model).values()) - head.weight.numel()
    return ModelShape(
        parameters=_count(model),
        linear_parameters=linear_parameters,
        layer_parameters=_count(layer),
        layers=len(layers),
        hidden=hidden,
        heads=heads,
        key_heads=getattr(config, "num_key_value_heads", None) or heads,
        head_width=getattr(config, "head_dim", None) or hidden // heads,
        vocabulary=len(head.weight),
        is_tied=head.weight is embeddings.weight,
        norms=sum("." not in name for name in norms),
        normalizes_heads=any(name.endswith("q_norm") for name in norms),
        linear_inputs=sum(inputs for inputs, _ in matrices.values()),
        mlp_width=sum(mlp_inputs),
        active_experts=active_experts,
        expert_width=sum(stack[0].numel() for stack in stacks) // (3 * hidden),
        window=_window(config),
        windowed_layers=_windowed_layers(config),
        positions=getattr(config, "max_position_embeddings", None),
        stored_bytes=(model.config.dtype or torch.float32).itemsize,
        stored_bits=_stored_bits(model.config),
        adapter=_measure_adapter(model, layer, keys),
    )


def _count(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _decoder_layers(model: Any, count: int) -> nn.ModuleList:
    lists = [module for module in model.get_decoder().modules() if isinstance(module, nn.ModuleList)]
    return max((layers for layers in lists if len(layers) == count), key=_count)


def _matrices(module: nn.Module) -> dict[str, tuple[int, int]]:
    """Return the input and output widths of each linear layer, by its name."""
    matrices = {}
    for name, child in module.named_modules():
        if isinstance(child, nn.Linear):
            matrices[name] = (child.in_features, child.out_features)
        elif isinstance(child, Conv1D):
            matrices[name] = (child.nx, child.nf)
    return matrices


def _attends(name: str) -> bool:
    return "attn" in name or "attention" in name


def _window(config: Any) -> int | None:
    kinds = getattr(config, "layer_types", None)
    if kinds and "sliding_attention" not in kinds:
        return None
    return getattr(config, "sliding_window", None) or None


def _windowed_layers(config: Any) -> int:
    if not _window(config):
        return 0
    kinds = getattr(config, "layer_types", None)
    return int(kinds.count("sliding_attention") if kinds else config.num_hidden_layers)


def _stored_bits(config: Any) -> int | None:
    """TRL dequantizes a checkpoint in FP8 or MXFP4, and those name no bits."""
    quantization = config.to_dict().get("quantization_config") or {}
    if quantization.get("load_in_4bit"):
        return 4
    if quantization.get("load_in_8bit"):
        return 8
    return quantization.get("bits")


def _measure_adapter(model: Any, layer: nn.Module, keys: Mapping[str, Any]) -> Adapter | None:
    """Let PEFT choose the adapted matrices, as it will in training."""
    options = {key: keys[key] for key in _LORA_KEYS}
    if not keys["use_peft"]:
        options["lora_target_modules"] = "all-linear"
    try:
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):
            get_peft_model(model, get_peft_config(ModelConfig(use_peft=True, **options)))
    except (ValueError, TypeError, NotImplementedError):
        if keys["use_peft"]:
            raise
        return None
    adapted = [module for module in layer.modules() if isinstance(module, LoraLayer)]
    ends = [*model.get_input_embeddings().parameters(), *model.get_output_embeddings().parameters()]
    vocabulary_size = model.get_input_embeddings().weight.numel()
    return Adapter(
        parameters=sum(weight.numel() for weight in model.parameters() if weight.requires_grad),
        inputs=sum(module.in_features or 0 for module in adapted),
        widest_output=max((module.out_features or 0 for module in adapted), default=0),
        trains_embeddings=any(weight.requires_grad and weight.numel() == vocabulary_size for weight in ends),
    )
