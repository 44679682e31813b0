"""Find the base model of a LoRA adapter, without loading any weights."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rewardsmith.errors import InputError, read_text
from rewardsmith.generation.tokenizer import model_file

MERGED_BASE = "merged_base"
"""A run that starts from an adapter keeps it in this folder, merged into its base."""


class Base(NamedTuple):
    name: str
    revision: str | None
    identity: Mapping[str, str]
    """What `identify_base` found when the adapter was trained. It is empty for one that was trained elsewhere."""


def base_of(model: str, revision: str | None = None) -> Base | None:
    """Return None for a model that is no adapter."""
    file = _adapter_config(model, revision)
    if not file:
        return None
    try:
        config = json.loads(read_text(file))
        name = config["base_model_name_or_path"] or ""
    except (ValueError, LookupError, TypeError):
        name = ""
    merged_base = run_of(file.parent) / MERGED_BASE
    if Path(name).name == MERGED_BASE and merged_base.is_dir():
        name = str(merged_base.resolve())  # The run may have been moved.
    if not name or (Path(name).is_absolute() and not Path(name).is_dir()):
        raise InputError(
            f"{file}: the adapter's base model, {name!r}, is not there. Set base_model_name_or_path in it."
        )
    # A run that began from an adapter has identified that adapter, and not the merged weights.
    identity = {} if Path(name).name == MERGED_BASE else _run_info(file.parent).get("base_model", {})
    return Base(name, config.get("revision") or identity.get("commit"), identity)


def with_a_config(model: str, revision: str | None) -> tuple[str, str | None]:
    """Return the model and the revision that have the config.json. An adapter's is its base's."""
    base = base_of(model, revision)
    return (base.name, base.revision) if base else (model, revision)


def with_a_tokenizer(model: str, revision: str | None) -> tuple[str, str | None]:
    """An adapter that was saved without a tokenizer has its base's."""
    for name in ("tokenizer_config.json", "tokenizer.json"):
        if Path(model, name).is_file():
            return model, revision
    base = base_of(model, revision)
    if base and not _file_of(model, "tokenizer_config.json", revision):
        return base.name, base.revision
    return model, revision


def starting_model(keys: Mapping[str, Any]) -> str:
    """Return the whole model that a run with these TRL keys loads."""
    if base_of(keys["model_name_or_path"], keys["model_revision"]):
        return str(Path(keys["output_dir"]).expanduser().resolve() / MERGED_BASE)
    return str(keys["model_name_or_path"])


def _adapter_config(model: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # It is no Hub id.
        if not Path(model).is_dir() and isinstance(
            try_to_load_from_cache(model, "config.json", revision=revision), str
        ):
            return None
    return _file_of(model, "adapter_config.json", revision)


def _file_of(model: str, name: str, revision: str | None) -> Path | None:
    with suppress(Exception):  # The Hub's errors have no common base. Loading the model reports any that matters.
        file = model_file(model, name, revision)
        return file if file.is_file() else None
    return None


def run_of(model: Path) -> Path:
    """Return the run folder of a final model, or of a checkpoint."""
    return model.parent if model.name.startswith("checkpoint-") else model


def _run_info(adapter: Path) -> Mapping[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads((run_of(adapter) / "run.json").read_bytes()))
    return {}
