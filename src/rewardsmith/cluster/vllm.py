"""The `vllm serve` command that TRL's server mode needs."""

import json
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from rewardsmith.generation.tokenizer import model_file

_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
"""The only values that vLLM takes."""


def serve_command(trl: Mapping[str, Any], host: str, port: int, gpus: int) -> list[str]:
    """`trl` holds every TRL key. The words before `vllm` are variables, for `env`."""
    # Dev mode opens the endpoints that take new weights, which is why the server binds to one address only.
    variables = ["VLLM_SERVER_DEV_MODE=1"]
    options = {
        "--host": host,
        "--port": port,
        "--tensor-parallel-size": gpus,
        "--model-impl": trl["vllm_model_impl"],
        "--revision": None if Path(trl["model_name_or_path"]).exists() else trl["model_revision"],
        "--max-model-len": trl["vllm_max_model_length"],
        "--weight-transfer-config": json.dumps({"backend": "nccl"}),
        "--logprobs-mode": "processed_logprobs",
        "--max-logprobs": 100,
    }
    switches = {
        "--trust-remote-code": trl["trust_remote_code"],
        "--enable-scale-out": _is_at_least(0, 30),
        # Importance sampling is biased without it, but a server that has it refuses requests with no top_k.
        "--return-sampling-mask": trl["vllm_importance_sampling_correction"]
        and trl["top_k"] > 0
        and _is_at_least(0, 28),
        "--enable-lora": trl["use_peft"] and trl["lora_r"] <= _LORA_RANKS[-1],
    }
    if switches["--enable-lora"]:
        variables.append("VLLM_ALLOW_RUNTIME_LORA_UPDATING=1")
        adapters = 2 + trl.get("max_staleness", 0)  # The async trainer's requests may name older versions.
        options |= {
            "--max-lora-rank": next(rank for rank in _LORA_RANKS if rank >= trl["lora_r"]),
            "--max-loras": adapters,
        }
    words = [str(word) for option in options.items() if option[1] is not None for word in option]
    return [
        *variables,
        "vllm",
        "serve",
        trl["model_name_or_path"],
        *words,
        *(name for name in switches if switches[name]),
    ]


def widest_split(trl: Mapping[str, Any], gpus: int) -> int:
    """The most GPUs among which the model's attention heads divide. 1 if its config is out of reach."""
    with suppress(Exception):  # The Hub's errors have no common base, and the server will name the cause.
        file = model_file(trl["model_name_or_path"], "config.json", trl["model_revision"])
        heads = json.loads(file.read_bytes())["num_attention_heads"]
        return max(size for size in (1, 2, 4, 8) if size <= gpus and heads % size == 0)
    return 1


def _is_at_least(*wanted: int) -> bool:
    try:
        return tuple(map(int, version("vllm").split(".")[:2])) >= wanted
    except PackageNotFoundError:
        return True
