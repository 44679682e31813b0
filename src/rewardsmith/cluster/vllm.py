"""Build the `vllm serve` command: for a trainer, which replaces its weights, or for `eval` and `filter`."""

import json
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from rewardsmith.cluster.access import MIDDLEWARE
from rewardsmith.cluster.parallelism import Parallelism

_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
"""The only values that vLLM takes for --max-lora-rank."""


def serve_command(trl: Mapping[str, Any], host: str, port: int, parallelism: Parallelism) -> list[str]:
    """Return the command for training, with its variables before it, as `env` takes them. `trl` has every TRL key."""
    variables = ["VLLM_SERVER_DEV_MODE=1"]  # It opens the routes that take new weights.
    command = base_command(trl, host, port, parallelism)
    command += ["--weight-transfer-config", json.dumps({"backend": "nccl"})]
    command += ["--logprobs-mode", "processed_logprobs", "--max-logprobs", "100"]
    if _vllm_is_at_least(0, 30):
        command.append("--enable-scale-out")
    # Importance sampling is biased without it, but a server that has it refuses requests with no top_k.
    if trl["vllm_importance_sampling_correction"] and trl["top_k"] > 0 and _vllm_is_at_least(0, 28):
        command.append("--return-sampling-mask")
    # TRL sends replicas merged weights, since it cannot be sure that an adapter reaches them all.
    if trl["use_peft"] and trl["lora_r"] <= max(_LORA_RANKS) and parallelism.replicas == 1:
        variables.append("VLLM_ALLOW_RUNTIME_LORA_UPDATING=1")
        command += lora_options(trl["lora_r"])
        # The async trainer's requests may name older versions of the adapter.
        command += ["--max-loras", str(2 + trl.get("max_staleness", 0))]
    return [*variables, *command]


def base_command(trl: Mapping[str, Any], host: str, port: int, parallelism: Parallelism) -> list[str]:
    """Return the command that serves the recipe's model, behind the password in the server's environment."""
    model = trl["model_name_or_path"]
    options = {
        "--host": host,
        "--port": port,
        "--middleware": MIDDLEWARE,
        "--tensor-parallel-size": parallelism.tensor,
        "--data-parallel-size": parallelism.replicas,
        "--dtype": _dtype(trl),
        "--seed": trl["seed"],
        "--model-impl": trl["vllm_model_impl"],
        "--revision": None if Path(model).exists() else trl["model_revision"],
        "--max-model-len": trl["vllm_max_model_length"],
    }
    command = ["vllm", "serve", model]
    for option, value in options.items():
        if value is not None:
            command += [option, str(value)]
    if trl["trust_remote_code"]:
        command.append("--trust-remote-code")
    return command


def lora_options(rank: int) -> list[str]:
    """Return the options that let the server take an adapter. It refuses by itself a rank that is too high."""
    supported = min((allowed for allowed in _LORA_RANKS if allowed >= rank), default=rank)
    return ["--enable-lora", "--max-lora-rank", str(supported)]


def _dtype(trl: Mapping[str, Any]) -> str:
    """Return the precision in which the trainer computes, so that the two give similar probabilities."""
    if trl["fp16"]:
        return "float16"
    if trl["bf16"]:
        return "bfloat16"
    if trl["bf16"] is False:
        return str(trl["dtype"] or "auto")
    # Unset, the trainer takes bf16 wherever the GPU has it, and so does vLLM for a model in bf16 or fp32.
    return "auto"


def _vllm_is_at_least(major: int, minor: int) -> bool:
    """Where vLLM is not installed, its version is taken to be the latest."""
    try:
        installed = version("vllm")
    except PackageNotFoundError:
        return True
    return tuple(map(int, installed.split(".")[:2])) >= (major, minor)
