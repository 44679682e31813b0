"""Read how a run shards its model: from accelerate's config file or its variables, or from the recipe's own keys."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rewardsmith.errors import InputError, read_text
from rewardsmith.recipe.yaml_parser import parse_yaml

_DEEPSPEED_BUCKET = 500_000_000
_DEEPSPEED_LIVE = 1_000_000_000


@dataclass(frozen=True)
class Engine:
    """What is sharded across the training processes, and what is kept off their GPUs."""

    library: Literal["ddp", "deepspeed", "fsdp"] = "ddp"
    stage: int = 0
    """As ZeRO counts: 1 shards the optimizer, 2 the gradients too, and 3 also the weights."""
    offloads_optimizer: bool = False
    offloads_weights: bool = False
    bucket: int = 0
    """How many gradients DeepSpeed buffers before it reduces them."""
    live_parameters: int = 0
    """How many weights ZeRO-3 keeps gathered."""
    keeps_gathered: bool = False
    """Whether FSDP keeps each layer's weights from the forward pass to the backward pass."""
    checkpoints: bool = False
    """Whether FSDP checkpoints the layers itself."""

    @property
    def name(self) -> str:
        if self.library == "deepspeed":
            return f"ZeRO-{self.stage}"
        return self.library.upper()


def engine_of_file(path: Path) -> Engine:
    """Read a config file of `accelerate launch`."""
    config = _mapping(parse_yaml(read_text(path), str(path), None), str(path))
    kind = config.get("distributed_type")
    if kind == "DEEPSPEED":
        return _from_deepspeed_options(_mapping(config.get("deepspeed_config") or {}, f"{path}: deepspeed_config"))
    if kind == "FSDP":
        return _from_fsdp_options(_mapping(config.get("fsdp_config") or {}, f"{path}: fsdp_config"))
    return Engine()


def engine_of_environment(variables: Mapping[str, str]) -> Engine:
    """Read the variables through which `accelerate launch` hands its config to a process."""
    lowered = {name.lower(): value for name, value in variables.items()}
    if lowered.get("accelerate_use_deepspeed") == "true":
        options = {name.removeprefix("accelerate_deepspeed_"): value for name, value in lowered.items()}
        options["deepspeed_config_file"] = lowered.get("accelerate_deepspeed_config_file", "none")
        return _from_deepspeed_options(options)
    if lowered.get("accelerate_use_fsdp") == "true":
        return _from_fsdp_options({name: value for name, value in lowered.items() if name.startswith("fsdp_")})
    return Engine()


def engine_of_recipe(keys: Mapping[str, Any]) -> Engine | None:
    """Read the `deepspeed` and `fsdp` keys, which take the place of the launcher's engine."""
    if keys["deepspeed"]:
        return _from_deepspeed_config(read_options(keys["deepspeed"], "deepspeed"))
    if not keys["fsdp"]:
        return None
    options = read_options(keys["fsdp_config"], "fsdp_config")
    switches = str(keys["fsdp"]).lower()
    if "offload" in switches:
        options["cpu_offload"] = True
    if "shard_grad_op" in switches:
        options["reshard_after_forward"] = False
    return _from_fsdp_options(options)


def read_options(value: Any, key: str) -> dict[str, Any]:
    """Read a key that transformers takes as a mapping, as JSON text, or as the path of a JSON file."""
    if not isinstance(value, str):
        return _mapping(value or {}, key)
    if not value.startswith("{"):
        value = read_text(Path(value))
    try:
        return _mapping(json.loads(value), key)
    except json.JSONDecodeError as error:
        raise InputError(f"{key} is not valid JSON: {error}.") from None


def _from_deepspeed_options(options: Mapping[str, Any]) -> Engine:
    file = options.get("deepspeed_config_file")
    if _is_on(file):
        return _from_deepspeed_config(read_options(file, "deepspeed_config_file"))
    zero = {
        "stage": options.get("zero_stage", 2),
        "offload_optimizer": {"device": options.get("offload_optimizer_device")},
        "offload_param": {"device": options.get("offload_param_device")},
    }
    return _from_deepspeed_config({"zero_optimization": zero})


def _from_deepspeed_config(config: Mapping[str, Any]) -> Engine:
    zero = _mapping(config.get("zero_optimization") or {}, "zero_optimization")
    stage = read_count(zero.get("stage"), 0)

    def offloads(key: str) -> bool:
        return _is_on(_mapping(zero.get(key) or {}, key).get("device"))

    bucket = read_count(zero.get("reduce_bucket_size"), _DEEPSPEED_BUCKET)
    if zero.get("reduce_bucket_size") == "auto":
        bucket = 0  # It becomes the square of the hidden size, which is next to nothing.
    if stage < 3 and _is_on(zero.get("overlap_comm")):
        bucket *= 2
    return Engine(
        "deepspeed",
        stage,
        offloads_optimizer=offloads("offload_optimizer"),
        offloads_weights=stage == 3 and offloads("offload_param"),
        bucket=bucket,
        live_parameters=read_count(zero.get("stage3_max_live_parameters"), _DEEPSPEED_LIVE),
    )


def _from_fsdp_options(given: Mapping[str, Any]) -> Engine:
    options = {name.removeprefix("fsdp_"): value for name, value in given.items()}
    strategies = f"{options.get('reshard_after_forward')} {options.get('sharding_strategy')}".lower()
    if "no_shard" in strategies:
        return Engine()
    offloads = _is_on(options.get("offload_params")) or _is_on(options.get("cpu_offload"))
    return Engine(
        "fsdp",
        stage=3,
        offloads_optimizer=offloads,
        offloads_weights=offloads,
        keeps_gathered="false" in strategies or "shard_grad_op" in strategies,
        checkpoints=_is_on(options.get("activation_checkpointing")),
    )


def _is_on(value: object) -> bool:
    return str(value).lower() not in ("none", "false", "no", "0", "")


def read_count(value: Any, default: int) -> int:
    """A number may be written as 5e8, or as "auto"."""
    try:
        return int(float(value))
    except (TypeError, ValueError):
        return default


def _mapping(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{what} should be a mapping of keys to values.")
    return dict(value)
