"""The `vllm serve` command that TRL's server mode needs."""

import json
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from rewardsmith.generation.tokenizer import model_file

_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
"""The only values that vLLM takes for --max-lora-rank."""


def serve_command(trl: Mapping[str, Any], host: str, port: int, gpus: int) -> list[str]:
    """Return the command, with its variables before it, as `env` takes them. `trl` holds every TRL key."""
    model = trl["model_name_or_path"]
    # Dev mode opens the endpoints that take new weights, which is why the server binds to one address only.
    variables = ["VLLM_SERVER_DEV_MODE=1"]
    options = {
        "--host": host,
        "--port": port,
        "--tensor-parallel-size": gpus,
        "--model-impl": trl["vllm_model_impl"],
        "--revision": None if Path(model).exists() else trl["model_revision"],
        "--max-model-len": trl["vllm_max_model_length"],
        "--weight-transfer-config": json.dumps({"backend": "nccl"}),
        "--logprobs-mode": "processed_logprobs",
        "--max-logprobs": 100,
    }
    switches = []
    if trl["trust_remote_code"]:
        switches.append("--trust-remote-code")
    if _vllm_is_at_least(0, 30):
        switches.append("--enable-scale-out")
    # Importance sampling is biased without it, but a server that has it refuses requests with no top_k.
    if trl["vllm_importance_sampling_correction"] and trl["top_k"] > 0 and _vllm_is_at_least(0, 28):
        switches.append("--return-sampling-mask")
    if trl["use_peft"] and trl["lora_r"] <= max(_LORA_RANKS):
        switches.append("--enable-lora")
        variables.append("VLLM_ALLOW_RUNTIME_LORA_UPDATING=1")
        options["--max-lora-rank"] = min(rank for rank in _LORA_RANKS if rank >= trl["lora_r"])
        # The async trainer's requests may name older versions of the adapter.
        options["--max-loras"] = 2 + trl.get("max_staleness", 0)

    command = [*variables, "vllm", "serve", model]
    for option, value in options.items():
        if value is not None:
            command += [option, str(value)]
    return command + switches


def widest_split(trl: Mapping[str, Any], gpus: int) -> int:
    """Return the most GPUs among which the model's attention heads divide, or 1 if its config cannot be read."""
    with suppress(Exception):  # The Hub's errors have no common base, and the server will name the cause.
        file = model_file(trl["model_name_or_path"], "config.json", trl["model_revision"])
        heads = json.loads(file.read_bytes())["num_attention_heads"]
        return max(size for size in (1, 2, 4, 8) if size <= gpus and heads % size == 0)
    return 1


def _vllm_is_at_least(major: int, minor: int) -> bool:
    """Where vLLM is not installed, its version is taken to be the latest."""
    try:
        installed = version("vllm")
    except PackageNotFoundError:
        return True
    return tuple(map(int, installed.split(".")[:2])) >= (major, minor)
