"""Divide a node's GPUs among replicas of a model, each with a tensor parallelism that vLLM accepts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rewardsmith.errors import InputError
from rewardsmith.generation.tokenizer import model_file

_DIVIDED_AMONG_GPUS = ("num_attention_heads", "intermediate_size", "linear_num_key_heads", "linear_num_value_heads")


@dataclass(frozen=True)
class Parallelism:
    tensor: int
    """The GPUs that share one copy of the model."""
    replicas: int

    @property
    def gpus(self) -> int:
        return self.tensor * self.replicas


def fill_gpus(model: str, revision: str | None, gpus: int, tensor: int | None) -> Parallelism:
    """Serve on as many of the GPUs as `tensor` allows. Its default is the largest size that leaves none idle."""
    config = _text_config(model, revision)
    sizes = [size for size in range(1, gpus + 1) if _vllm_accepts(config, size)]
    if tensor is None:
        # Where the heads are not known, only 1 is sure to be accepted.
        is_known = "num_attention_heads" in config
        tensor = max(size for size in sizes if gpus % size == 0) if is_known else 1
    elif tensor not in sizes:
        raise InputError(
            f"vllm_tensor_parallel_size is {tensor}, but vLLM cannot divide {model} in that way among {gpus} GPUs. "
            f"Use {' or '.join(map(str, sizes))}."
        )
    return Parallelism(tensor, gpus // tensor)


def _vllm_accepts(config: Mapping[str, Any], size: int) -> bool:
    """Return whether the heads and the MLP divide among `size` GPUs. Key heads may instead be replicated evenly."""
    for key in _DIVIDED_AMONG_GPUS:
        if isinstance(config.get(key), int) and config[key] % size:
            return False
    key_heads = config.get("num_key_value_heads") or size
    return key_heads % size == 0 or size % key_heads == 0


def _text_config(model: str, revision: str | None) -> Mapping[str, Any]:
    """Read the language model's part of config.json. It is empty if the file cannot be read."""
    try:
        config = json.loads(model_file(model, "config.json", revision).read_bytes())
    except Exception:  # The Hub's errors have no common base, and the server will name the cause.
        return {}
    text: dict[str, Any] = config.get("text_config") or config
    if "num_attention_heads" not in text and "model_type" in text:
        return _with_defaults(text)
    return text


def _with_defaults(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Fill in the defaults of transformers' config class, which some files, such as Gemma 3's, leave out."""
    from transformers import CONFIG_MAPPING

    if config["model_type"] not in CONFIG_MAPPING:
        return config
    defaults: dict[str, Any] = CONFIG_MAPPING[config["model_type"]]().to_dict()
    return defaults | dict(config)
