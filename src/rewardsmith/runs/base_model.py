"""Notice when the model that a run started from has been replaced.

Under LoRA, and as a KL reference, a resumed run loads that model again.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import xxhash

_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin", "adapter_model.*")


def identify_base(settings: Mapping[str, Any]) -> dict[str, str]:
    """Identify the model that a run starts from. Return nothing if no checkpoint depends on it."""
    if not (settings["use_peft"] or settings["beta"]):
        return {}
    return identify(settings["model_name_or_path"], settings["model_revision"])


def identify(model: str, revision: str | None) -> dict[str, str]:
    """Return a local model's `digest`, or a Hub model's `commit`."""
    if Path(model).is_dir():
        files = sorted(file for pattern in _WEIGHT_FILES for file in Path(model).glob(pattern))
        digests = [_digest(file, file.stat().st_ctime_ns) for file in files]
        return {"digest": xxhash.xxh3_64_hexdigest(" ".join(digests).encode())}

    from huggingface_hub import try_to_load_from_cache

    # The checks have just fetched the config, so it lies in the folder of the commit that will be loaded.
    for name in ("config.json", "adapter_config.json"):
        config = try_to_load_from_cache(model, name, revision=revision)
        if isinstance(config, str):
            return {"commit": Path(config).parent.name}
    return {}


def describe_replacement(old: Mapping[str, str], new: Mapping[str, str], model: str) -> str | None:
    """Say how two results of `identify_base` differ. Return None if they are equal, or if either is empty."""
    if not old or not new or old == new:
        return None
    if "commit" in old:
        return f"the base model {model}, which has a new commit (set model_revision: {old['commit']})"
    return f"the base weights in {model}"


@cache
def _digest(file: Path, changed_at: int) -> str:
    """Hash a file. `changed_at` is only part of the cache's key, so that a changed file is read again."""
    digest = xxhash.xxh3_64()
    with file.open("rb") as weights:
        while block := weights.read(1 << 24):
            digest.update(block)
    return digest.hexdigest()
